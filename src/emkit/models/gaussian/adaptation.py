"""MAP adaptation of a background mixture's means (Reynolds, Quatieri and Dunn, 2000)."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from emkit import settings
from emkit.arrays import Params
from emkit.data import Rows
from emkit.encoding import Encoded, Observations
from emkit.engine import Problem, State
from emkit.errors import InputError
from emkit.estimator.reading import matched
from emkit.families.gaussian import Gaussian, Structure
from emkit.families.gaussian.adapted import AdaptedGaussian
from emkit.fitting import Place
from emkit.inference.verdict import Diagnosis
from emkit.models.components.estimation import FittedComponents
from emkit.models.mixture.model import Mixture


class Adaptation(Mixture):
    """The background sets every weight and spread, so no component can collapse, or be bent by a few rows."""

    def __init__(self, family: AdaptedGaussian, fixed: Params, known: Mapping[str, Any]) -> None:
        held = {name: family.background[name] for name in ("weights", "covariances")}
        hard = settings.choice("assignment", known["assignment"], ("soft", "hard")) == "hard"
        super().__init__(family, fixed=fixed | held, hard=hard, n_jobs=settings.jobs(known["n_jobs"]))
        self.background = self.space.read_valid(family.background, "prior")

    def collapse(self, params: Params, stats: Any, data: Rows) -> str | None:
        return None

    def stray_finding(
        self, problem: Problem, state: State, place: Place, collapse: Diagnosis | None, takes_noise: bool = False
    ) -> Diagnosis | None:
        return collapse

    def cautions(self, problem: Problem, state: State) -> Iterator[str]:
        return iter(())


def require_like(background: FittedComponents, known: Mapping[str, Any]) -> None:
    model = background.model
    if not isinstance(model.family, Gaussian) or model.noisy or known["noise"]:
        raise InputError("A mixture can be adapted only if it has neither factors nor noise.")
    theirs = background.settings["covariance_type"]
    is_alike = Structure.named(known["covariance_type"]) == Structure.named(theirs)
    if known["n_components"] != model.n_components or not is_alike:
        raise InputError(
            f"To adapt this prior, give its own n_components={model.n_components} and covariance_type={theirs!r}."
        )


def encoded(background: FittedComponents, observed: Observations, known: Mapping[str, Any]) -> Encoded:
    """The rows are read as the background reads them, so that nothing is learned from so few."""
    require_like(background, known)
    if observed.rows.sequence_starts is not None:
        raise InputError("A mixture is adapted to independent rows, and so takes no groups.")
    if (relevance := settings.amount("relevance", known["relevance"])) == 0:
        raise InputError("relevance must be above 0.")
    family = AdaptedGaussian(known["covariance_type"], background.params, relevance)
    own = background.encoding
    encoding = replace(own, family=family, grouped=False, group=None, label_names=observed.label_names)
    table = matched(observed.table, own.names, own.n_features, "the prior")
    return encoding, encoding.rows(background.model, table, observed.rows)
