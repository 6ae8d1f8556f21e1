"""The Bayesian Gaussian mixture estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NoReturn

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.engine.loop import MAX_ITER
from emkit.errors import InputError
from emkit.estimators import gaussian_shapes as shapes
from emkit.estimators import settings
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.gaussian_mixture import GaussianMixture
from emkit.estimators.mixture_fitting import FittedMixture
from emkit.estimators.observations import Observations
from emkit.estimators.refusals import refusing
from emkit.estimators.specification import Layout
from emkit.families.family import Family
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.prior import mean_and_covariance
from emkit.inference.verdict import NO_LIKELIHOOD
from emkit.models.bayesian.model import Priors, VariationalMixture
from emkit.parameters import Positive, PositiveDefinite, Real, Simplex, Space

STRUCTURES = ("full", "tied", "diag", "spherical")
_NOTHING_FIXED = (
    "BayesianGaussianMixture has a distribution for each parameter, so none can be fixed. "
    "Use a strong prior, or GaussianMixture(fixed=...)."
)


class BayesianGaussianMixture(GaussianMixture):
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
    n_init, max_iter, tol, accelerate, reg_covar, init_params, warm_start, random_state, n_jobs, verbose
        As in GaussianMixture. `sample_weight` is always a frequency.

    Examples
    --------
    >>> import numpy as np, emkit as em
    >>> X = np.random.default_rng(0).normal(size=(600, 2)) + np.repeat([[0, 0], [8, 0], [0, 8]], 200, axis=0)
    >>> int(np.sum(em.BayesianGaussianMixture(8, random_state=0).fit(X).weights_ > 0.01))
    3
    """

    fixed = prior = weights_init = means_init = precisions_init = n_factors = None
    noise = False
    assignment = "soft"
    weight_type = "frequency"
    _plain: type[GaussianMixture] = GaussianMixture
    """The class of its marginals and conditionals."""

    @refusing(fixed=_NOTHING_FIXED)
    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        n_init: int | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float | str = "auto",
        accelerate: bool = True,
        start: Any = None,
        reg_covar: float | str = "auto",
        init_params: str = "auto",
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.accelerate = accelerate
        self.start = start
        self.reg_covar = reg_covar
        self.init_params = init_params
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    def _specify(self, observed: Observations) -> tuple[FittedComponents, Rows]:
        settings.choice("covariance_type", self.covariance_type, STRUCTURES)
        if observed.rows.sequence_starts is not None:
            raise InputError("BayesianGaussianMixture takes no groups. GaussianMixture does.")
        return super()._specify(observed)

    def _adapted(self, layout: Layout, rows: Rows) -> Layout:
        """With the priors, for the columns that are kept."""
        mean, covariance = mean_and_covariance(rows)
        d = layout.redundancy.n_columns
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
        given = {name: layout.redundancy.reduced(own[None])[0] if np.ndim(own) else own for name, own in given.items()}
        variances = covariance.diagonal().mean() if spherical else covariance.diagonal()
        scale = given.get("covariance_prior", covariance if correlated else variances)
        dof = float(given.get("degrees_of_freedom_prior", len(mean)))
        if correlated and dof <= len(mean) - 1:
            raise InputError(f"degrees_of_freedom_prior must be above {len(mean) - 1}, but is {dof:g}.")
        kinds = ("dirichlet_process", "dirichlet_distribution")
        priors = Priors(
            float(given.get("weight_concentration_prior", 1 / self._k)),
            settings.choice("weight_concentration_prior_type", self.weight_concentration_prior_type, kinds) == kinds[0],
            float(given.get("mean_precision_prior", 1)),
            given.get("mean_prior", mean),
            dof,
            scale if correlated and len(mean) > 1 else np.broadcast_to(np.ravel(scale), len(mean)).copy(),
        )
        return replace(layout, extras=asdict(priors) | {"n": rows.n})

    def _assemble(self, names: list[str] | None, n_features: int, layout: Layout, box: Any) -> FittedMixture:
        family = self._bound(layout)
        d = len(layout.columns)
        given = layout.extras
        assert isinstance(family, Gaussian)
        priors = Priors(
            float(given["concentration"]),
            bool(given["stick_breaking"]),
            float(given["shrinkage"]),
            np.array(given["mean"], float).reshape(d),
            float(given["dof"]),
            np.array(given["scale"], float).reshape(family.parameters["covariances"].shape[1:]),
        )
        tied, spherical = (self.covariance_type == name for name in ("tied", "spherical"))
        model = VariationalMixture(family, priors, tied=tied, spherical=spherical, n_jobs=settings.jobs(self.n_jobs))
        known = self.get_params(deep=False)
        return FittedMixture(params={}, names=names, n_features=n_features, settings=known, model=model, layout=layout)

    def _require_enough(self, fitted: FittedComponents, rows: Rows) -> None:
        """The prior makes up for too few rows."""

    def _read_params(
        self, fitted: FittedComponents, given: Mapping[str, Any], setting: str, project: bool = False
    ) -> Params:
        given = dict(given)
        if (weights := given.pop("weights", None)) is not None and "counts" not in given:
            shares = Space({"weights": Simplex(self._k)}).read_valid({"weights": weights}, setting)["weights"]
            given["counts"] = fitted.layout.extras["n"] * shares
        params = super()._read_params(fitted, given, setting, project)
        if np.any(params.get("counts", 0) < 0):
            raise InputError(f"In {setting}, counts must be at least 0.")
        return params

    @classmethod
    def from_params(cls, params: Mapping[str, Any], columns: Sequence[str] | None = None) -> NoReturn:
        raise InputError("A posterior comes only from a fit. Use GaussianMixture.from_params.")

    def _public(self, params: Params) -> Params:
        return super()._public({"weights": self._fitted.model.weights.means(params)} | params)

    def _title(self) -> str:
        used = int(np.sum(self._fitted.params["counts"] >= 1))
        return (
            f"Bayesian Gaussian mixture: {used} of {self._k} components used, "
            f"{self._fitted.settings['covariance_type']} covariance"
        )

    def _entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        if self._fitted.params["counts"][index[0]] < 1 and not (name == "covariances" and self._fitted.model.tied):
            return None
        return super()._entry_label("weights" if name == "counts" else name, index)

    @property
    def weights_(self) -> Array:
        """The posterior means."""
        return self._fitted.model.weights.means(self._fitted.params)

    @property
    def lower_bound_(self) -> float:
        """On the log evidence of all the rows, with every constant."""
        self._record.require_whole_pass()
        return float(self._record.history[-1])

    @property
    def lower_bounds_(self) -> Array:
        return self._record.history[1:].copy()

    @property
    def weight_concentration_(self) -> Any:
        """The parameters of the weights' posterior, as in scikit-learn."""
        posterior = self._fitted.model.weights.posterior(self._fitted.params["counts"])
        return tuple(posterior.T) if posterior.ndim == 2 else posterior

    @property
    def mean_precision_(self) -> Array:
        """The number of rows that each mean's posterior is worth."""
        return self._fitted.model.shrinkages(self._fitted.params)

    @property
    def degrees_of_freedom_(self) -> Any:
        """Of the precisions' posterior."""
        dof = self._fitted.model.dof(self._fitted.params)
        return float(dof[0]) if self._fitted.model.tied else dof

    @property
    def weight_concentration_prior_(self) -> float:
        return self._fitted.model.priors.concentration

    @property
    def mean_precision_prior_(self) -> float:
        return self._fitted.model.priors.shrinkage

    @property
    def mean_prior_(self) -> Array:
        return self._fitted.layout.redundancy.restore(self._fitted.model.priors.mean[None])[0].copy()

    @property
    def degrees_of_freedom_prior_(self) -> float:
        return self._fitted.model.priors.dof

    @property
    def covariance_prior_(self) -> Any:
        name = self._fitted.settings["covariance_type"]
        scale = self._fitted.layout.redundancy.restore_covariances(self._fitted.model.priors.scale[None])
        return (
            self._fitted.model.priors.scale[0]
            if name == "spherical"
            else shapes.as_scikit(scale, "diag" if name == "diag" else "full")[0]
        )

    def _checked_rows(self, X: Any, sample_weight: Any) -> NoReturn:
        raise InputError(NO_LIKELIHOOD)

    def _of_columns(self, params: Params, keys: list[Any], positions: Array) -> Any:
        return self._plain.from_params(params, [keys[j] for j in positions] if self._fitted.names else None)

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> FittedComponents:
        settings.choice("covariance_type", self.covariance_type, STRUCTURES)
        return super()._restore(saved, own)
