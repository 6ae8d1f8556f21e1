"""The work of `emkit fit`."""

from typing import Any

from emkit.cli.choices import kind_of
from emkit.cli.reading import Chosen, listed
from emkit.cli.terminal import Terminal
from emkit.engine.loop import Iteration
from emkit.estimators import settings
from emkit.estimators.component_base import ComponentEstimator
from emkit.estimators.experts import MixtureOfExperts
from emkit.estimators.gaussian_mixture import GaussianMixture
from emkit.estimators.hmm import HMM
from emkit.estimators.mixture import Mixture
from emkit.estimators.selection import CRITERIA, Selection, select
from emkit.families.gaussian import STRUCTURES


def fit(
    kind: str, chosen: Chosen, grid: dict[str, Any], options: dict[str, Any], criterion: str, terminal: Terminal
) -> tuple[ComponentEstimator, Selection | None]:
    def iterating(iteration: Iteration) -> None:
        terminal.progress(f"Iteration {iteration.iteration}, log-likelihood {iteration.log_likelihood:,.3f}")

    def comparing(n_done: int, total: int) -> None:
        terminal.progress(
            f"Candidate {n_done} of {total}" if n_done < total else "Refining the best", n_done, total + 1
        )

    settings.choice("--criterion", criterion, CRITERIA)
    terminal.progress("Searching")
    table, family, options = chosen.table, chosen.family, options | {"weight_type": "frequency"}
    if grid.get("covariance_type") == STRUCTURES and (len(table.keys) == 1 or table.upper is not None):
        grid = grid | {
            "covariance_type": ["E", "V"] if len(table.keys) == 1 else [s for s in STRUCTURES if s[2] == "I"]
        }
    given: dict[str, Any] = {"sample_weight": chosen.frequencies, "groups": chosen.groups}
    model: Any
    if kind_of(kind, options) != "mixture":
        model = (HMM if kind == "hmm" else MixtureOfExperts)(family=family, **options)
    elif family == "gaussian" and not options.keys() & {"truncation", "gate", "ridge"}:
        model = GaussianMixture(**options)
    else:
        model = Mixture(family=family, **options)
    selection = None
    if all(len(values) == 1 for values in grid.values()):
        model = model._with(**{name: values[0] for name, values in grid.items()})
        model.fit(table, callback=iterating, **given)
    else:
        selection = select(model, table, criterion=criterion, progress=comparing, **given, **grid)
        model = selection.best_estimator_
    model._fitted.group = chosen.group
    if family == "auto" and model._fitted.chosen:
        terminal.say(f"Families: {listed([f'{name}={own}' for name, own in model._fitted.chosen.items()])}")
    return model, selection


def is_usable(model: ComponentEstimator) -> bool:
    finding = model._record.finding
    return finding is None or finding.verdict != "degenerate"
