"""The Bayesian Gaussian mixture estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.cells.missing import MissingSetting
from emkit.encoding import Encoded, FamilyEncoding, Observations, by_one_family
from emkit.engine import MAX_ITER, Model, SearchBudget
from emkit.errors import InputError
from emkit.estimator import AnyFitted, ModelSpec, refusing
from emkit.estimator.assignment import Derived
from emkit.families import Family
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.prior import mean_and_covariance
from emkit.inference.verdict import NO_LIKELIHOOD
from emkit.models.bayesian.model import Priors, VariationalMixture
from emkit.models.components import estimation
from emkit.models.components.selection import ComponentSelection
from emkit.models.gaussian import attributes, shapes, starts
from emkit.models.gaussian.view import GaussianView
from emkit.models.mixture import assembly
from emkit.models.mixture.base import MixtureEstimator
from emkit.parameters import Positive, PositiveDefinite, Real, Simplex, Space
from emkit.presentation.groups import Groups
from emkit.wording import counted

STRUCTURES = ("full", "tied", "diag", "spherical")
_NEED_LIKELIHOOD = (
    "information",
    "standard_errors",
    "conf_int",
    "wald_test",
    "aic",
    "bic",
    "icl",
    "bound",
    "step_gain",
)
_NOTHING_FIXED = (
    "BayesianGaussianMixture has a distribution for each parameter, so none can be fixed. "
    "Use a strong prior, or GaussianMixture(fixed=...)."
)


class _View(GaussianView):
    def title(self) -> str:
        used = f"{np.sum(self.params['counts'] >= 1)} of {self.model.n_components} components used"
        return f"Bayesian Gaussian mixture: {used}, with {self.structure({})}"

    def _used(self) -> list[int]:
        return np.flatnonzero(self.params["counts"] >= min(1, self.params["counts"].max())).tolist()

    def division(self) -> str:
        return f"{counted(len(self._used()), 'component')}, and leaves any others empty"

    def _has_joined_components(self) -> bool:
        return super()._has_joined_components() and len(set(self.clusters[self._used()])) < len(self._used())

    def groups(self) -> Groups | None:
        groups = super().groups()
        return groups and groups.of(self._used())

    def weights(self) -> Array:
        return self.model.weights.means(self.params)

    def public(self, params: Params) -> Params:
        return super().public({"weights": self.model.weights.means(params)} | params)

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        if self.params["counts"][index[0]] < 1 and not (name == "covariances" and self.model.tied):
            return None
        return super().entry_label("weights" if name == "counts" else name, index)


def _read_start(fitted: AnyFitted, given: Mapping[str, Any], setting: str, project: bool = False) -> Params:
    given = dict(given)
    if (weights := given.pop("weights", None)) is not None and "counts" not in given:
        weights = Space({"weights": Simplex(fitted.model.n_components)}).read_valid({"weights": weights}, setting)
        given["counts"] = fitted.encoding.extras["n"] * weights["weights"]
    params = starts.read(fitted, given, setting, project)
    if np.any(params.get("counts", 0) < 0):
        raise InputError(f"In {setting}, counts must be at least 0.")
    return params


@refusing(fixed=_NOTHING_FIXED)
@dataclass(eq=False, repr=False)
class BayesianGaussianMixture(MixtureEstimator):
    """A Gaussian mixture with conjugate priors, by variational EM. It takes the place of scikit-learn's.

    `n_components` is an upper limit: those that are not needed empty out. `lower_bound_` is the whole bound on the log
    evidence, with every constant, and so fits can be compared by it. There is no log-likelihood, and no standard error.

    Parameters
    ----------
    n_components : int
    covariance_type : "full", "tied", "diag" or "spherical"
    weight_concentration_prior_type : "dirichlet_process" or "dirichlet_distribution"
    weight_concentration_prior, mean_precision_prior, mean_prior, degrees_of_freedom_prior, covariance_prior
        As in scikit-learn. They default to 1 / n_components, 1, the data's mean, d, and the data's covariance.
    start : a label for each row, or a dict of means, covariances, and weights or counts
    n_init, max_iter, tol, accelerate, reg_covar, init_params, warm_start, missing_values, random_state, n_jobs, verbose
        As in GaussianMixture. `sample_weight` is always a frequency.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_
        Posterior means, as in scikit-learn.
    weight_concentration_, mean_precision_, degrees_of_freedom_
        The posterior's other parameters.
    lower_bound_ : float

    References
    ----------
    Attias, H. (2000). A variational Bayesian framework for graphical models. Advances in Neural Information Processing
    Systems, 12, 209-215.

    Blei, D. M. and Jordan, M. I. (2006). Variational inference for Dirichlet process mixtures. Bayesian Analysis, 1,
    121-143.

    Examples
    --------
    >>> import numpy as np, emkit as em
    >>> X = np.random.default_rng(0).normal(size=(600, 2)) + np.repeat([[0, 0], [8, 0], [0, 8]], 200, axis=0)
    >>> int(np.sum(em.BayesianGaussianMixture(8, random_state=0).fit(X).weights_ > 0.01))
    3
    """

    n_components: int = 1
    _: KW_ONLY
    covariance_type: str = "full"
    weight_concentration_prior_type: str = "dirichlet_process"
    weight_concentration_prior: float | None = None
    mean_precision_prior: float | None = None
    mean_prior: Any = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: Any = None
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Any = None
    reg_covar: float | str = "auto"
    init_params: str = "auto"
    warm_start: bool = False
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0
    verbose_interval: int = 10

    spec = ModelSpec(
        name="BayesianGaussianMixture",
        objective="bound",
        takes=("sample_weight", "labels"),
        refusals={"groups": "BayesianGaussianMixture takes no groups. GaussianMixture does."},
        lacks=dict.fromkeys(_NEED_LIKELIHOOD, NO_LIKELIHOOD),
        view=_View,
        selection=ComponentSelection,
        scikit_tags=("allow_nan",),
        flags=("covariance",),
        usual_sizes="10",
        structures=STRUCTURES,
    )

    means_ = Derived(attributes.means)
    covariances_ = Derived(attributes.covariances)
    precisions_ = Derived(attributes.precisions)
    precisions_cholesky_ = Derived(attributes.precisions_cholesky)
    marginal = attributes.marginal
    conditional = attributes.conditional
    cdf = attributes.cdf
    quantile = attributes.quantile

    def _budget(self, budget: SearchBudget) -> SearchBudget:
        return starts.by_method(budget, self.init_params)

    def _encode(self, observed: Observations) -> Encoded:
        settings.choice("covariance_type", self.covariance_type, STRUCTURES)
        family = Gaussian(self.covariance_type, ridge=settings.amount_or_auto("reg_covar", self.reg_covar))
        encoding, rows = by_one_family(family, observed, estimation.size(self.n_components), self.get_params())
        return replace(encoding, extras=asdict(self._priors(encoding, rows)) | {"n": rows.n}), rows

    def _priors(self, encoding: FamilyEncoding, rows: Rows) -> Priors:
        """For the columns that are kept."""
        mean, covariance = mean_and_covariance(rows)
        d = encoding.redundancy.n_columns
        spherical = self.covariance_type == "spherical"
        correlated = self.covariance_type in ("full", "tied")
        space = Space({
            "weight_concentration_prior": Positive(), "mean_precision_prior": Positive(), "mean_prior": Real(d),
            "degrees_of_freedom_prior": Positive(),
            "covariance_prior": PositiveDefinite(d) if correlated else Positive(() if spherical else d),
        })  # fmt: skip
        given = {name: value for name in space.constraints if (value := getattr(self, name)) is not None}
        given = space.read_valid(given, "the priors")
        if zero := [name for name, value in given.items() if space.constraints[name].on_edge(value).any()]:
            raise InputError(f"{zero[0]} must be above 0.")
        given = {
            name: encoding.redundancy.reduced(own[None])[0] if np.ndim(own) else own for name, own in given.items()
        }
        variances = covariance.diagonal().mean() if spherical else covariance.diagonal()
        scale = given.get("covariance_prior", covariance if correlated else variances)
        dof = float(given.get("degrees_of_freedom_prior", len(mean)))
        if correlated and dof <= len(mean) - 1:
            raise InputError(f"degrees_of_freedom_prior must be above {len(mean) - 1}, but is {dof:g}.")
        kinds = ("dirichlet_process", "dirichlet_distribution")
        return Priors(
            float(given.get("weight_concentration_prior", 1 / self.n_components)),
            settings.choice("weight_concentration_prior_type", self.weight_concentration_prior_type, kinds) == kinds[0],
            float(given.get("mean_precision_prior", 1)),
            given.get("mean_prior", mean),
            dof,
            scale if correlated and len(mean) > 1 else np.broadcast_to(np.ravel(scale), len(mean)).copy(),
        )

    def _build(self, encoding: FamilyEncoding) -> Model:
        settings.choice("covariance_type", self.covariance_type, STRUCTURES)
        family = encoding.bound(estimation.size(self.n_components), self.get_params())
        d = len(encoding.columns)
        given = encoding.extras
        assert isinstance(family, Gaussian)
        priors = Priors(
            float(given["concentration"]),
            bool(given["stick_breaking"]),
            float(given["shrinkage"]),
            np.array(given["mean"], float).reshape(d),
            float(given["dof"]),
            np.array(given["scale"], float).reshape(family.parameters["covariances"].shape[1:]),
        )
        tied = self.covariance_type == "tied"
        spherical = self.covariance_type == "spherical"
        return VariationalMixture(family, priors, tied=tied, spherical=spherical, n_jobs=settings.jobs(self.n_jobs))

    def _start(self, fitted: AnyFitted, data: Rows, observed: Observations, rng: np.random.Generator) -> Params:
        return starts.start(self, fitted, data, observed, {}, _read_start)

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        encoding = estimation.restored_encoding(saved, own, self.n_components)
        return assembly.with_shares(self._rebuilt(encoding, saved["params"]))

    @property
    def lower_bound_(self) -> float:
        """On the log evidence of all the rows, with every constant."""
        self._result.require_whole_pass()
        return float(self._result.history[-1])

    @property
    def lower_bounds_(self) -> Array:
        """The bound after each iteration."""
        return self._result.history[1:].copy()

    @Derived
    def weight_concentration_(self) -> Any:
        """The parameters of the weights' posterior, as in scikit-learn."""
        posterior = self._fitted.model.weights.posterior(self._fitted.params["counts"])
        return tuple(posterior.T) if posterior.ndim == 2 else posterior

    @Derived
    def mean_precision_(self) -> Array:
        """The number of rows that each mean's posterior is worth."""
        return self._fitted.model.shrinkages(self._fitted.params)

    @Derived
    def degrees_of_freedom_(self) -> Any:
        """Of the precisions' posterior."""
        dof = self._fitted.model.dof(self._fitted.params)
        return float(dof[0]) if self._fitted.model.tied else dof

    @property
    def weight_concentration_prior_(self) -> float:
        """As it was given, or else its default."""
        return self._fitted.model.priors.concentration

    @property
    def mean_precision_prior_(self) -> float:
        """As it was given, or else its default."""
        return self._fitted.model.priors.shrinkage

    @property
    def mean_prior_(self) -> Array:
        """As it was given, or else the data's mean."""
        return self._fitted.encoding.redundancy.restore(self._fitted.model.priors.mean[None])[0].copy()

    @property
    def degrees_of_freedom_prior_(self) -> float:
        """As it was given, or else the number of columns."""
        return self._fitted.model.priors.dof

    @property
    def covariance_prior_(self) -> Any:
        """As it was given, or else the data's covariance."""
        name = self._fitted.settings["covariance_type"]
        scale = self._fitted.model.priors.scale
        if name == "spherical":
            return scale[0]
        scales = self._fitted.encoding.redundancy.restore_covariances(scale[None])
        return shapes.as_scikit(scales, "diag" if name == "diag" else "full")[0]
