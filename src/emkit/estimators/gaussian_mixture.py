"""The Gaussian mixture estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.containers import as_table
from emkit.data.rows import Rows
from emkit.data.schema import Schema, Source
from emkit.engine.loop import MAX_ITER
from emkit.engine.search import STARTS, SearchBudget
from emkit.errors import InputError
from emkit.estimators import factor_shapes, settings
from emkit.estimators import gaussian_shapes as shapes
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.mixture_base import MixtureEstimator
from emkit.estimators.mixture_fitting import join_noise, split_noise
from emkit.estimators.observations import Observations
from emkit.estimators.specification import Layout
from emkit.families.factors import Factors
from emkit.families.family import Family
from emkit.families.gaussian import Gaussian, Structure
from emkit.families.gaussian.moments import matrices
from emkit.families.gaussian.redundancy import Redundancy
from emkit.models.gaussian import distribution
from emkit.models.gaussian.pearson import moment_solutions
from emkit.parameters.space import as_numbers


class GaussianMixture(MixtureEstimator):
    """A mixture of Gaussians. It takes the place of scikit-learn's by a change of import.

    Parameters
    ----------
    n_components : int
    covariance_type : "full", "tied", "diag", "spherical", or an mclust code such as "VEV"
        For wide data, each component can be a factor analyser with `n_factors` factors: "factor", "factor_tied" if
        all share their noise, or "ppca" if each has one noise variance.
    n_init : "auto" or int
        "auto" races many starts and then moves components about, for as long as the problem seems to need.
    max_iter : int
        The most iterations of any one run. Zero evaluates the start.
    tol : "auto" or float
        "auto" stops when the gain and the change that are projected to remain are both negligible.
        A number is scikit-learn's rule: a bound on the last gain per row.
    accelerate : bool
        With False, each iteration is one textbook EM step.
    start : dict of some or all parameters, a label for each row, or "moments"
    fixed : dict shaped like `params_`, with NaN for a free entry
    prior : True for the default conjugate prior, or a dict with any of shrinkage, mean, dof and scale
    noise : bool
        Adds a component that is uniform over the data's bounding box.
    assignment : "soft", or "hard" for classification EM
    weight_type : "auto", "frequency" or "sampling"
        What `sample_weight` means. "auto" takes whole numbers as frequencies, and does not guess at others.
    reg_covar : "auto" or float
        A number is added to every variance at every step, as in scikit-learn. "auto" adds nothing.
    init_params, weights_init, means_init, precisions_init, warm_start, random_state, verbose, verbose_interval
        As in scikit-learn.
    n_jobs : int or None
        Threads. None uses every core. The result does not depend on it.
    device : None, "cpu" or "cuda"
        With "cuda", an array in memory is copied to the GPU for the fit. A CuPy or PyTorch array is fitted where it is.

    Examples
    --------
    >>> import emkit as em
    >>> model = em.GaussianMixture(2).fit([[1.0], [1.2], [0.9], [1.3], [5.1], [4.8], [5.3], [4.9]])
    >>> model.means_.round(2).tolist()
    [[1.1], [5.03]]
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        n_factors: int | None = None,
        n_init: int | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float | str = "auto",
        accelerate: bool = True,
        start: Any = None,
        fixed: Mapping[str, Any] | None = None,
        prior: Any = None,
        noise: bool = False,
        assignment: str = "soft",
        weight_type: str = "auto",
        reg_covar: float | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        verbose_interval: int = 10,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.n_factors = n_factors
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.accelerate = accelerate
        self.start = start
        self.fixed = fixed
        self.prior = prior
        self.noise = noise
        self.assignment = assignment
        self.weight_type = weight_type
        self.reg_covar = reg_covar
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.device = device

    def _effort(self, budget: SearchBudget) -> SearchBudget:
        method = settings.choice("init_params", self.init_params, ("auto", *STARTS))
        return replace(super()._effort(budget), method=None if method == "auto" else method)

    def _specify(self, observed: Observations) -> tuple[FittedComponents, Rows]:
        ridge = settings.amount_or_auto("reg_covar", self.reg_covar) or 0.0
        if (noise := factor_shapes.NOISE_OF_STRUCTURE.get(str(self.covariance_type))) is None:
            Structure.named(self.covariance_type)
            family: Family = Gaussian(self.covariance_type, ridge=ridge)
        elif ridge or self.n_factors is None:
            raise InputError(f"covariance_type={self.covariance_type!r} needs n_factors, and takes no reg_covar.")
        else:
            family = Factors(self.n_factors, noise)
        return self._specified([(family, [Source(j) for j in range(len(observed.table.keys))])], observed)

    def _internal(self, given: Any, family: Family, layout: Layout, setting: str) -> Params:
        if not isinstance(family, Gaussian):
            return factor_shapes.internal(given, layout.redundancy, setting)
        return shapes.internal(given, family, layout.redundancy, setting)

    def _given_start(self, fitted: FittedComponents, rows: Rows) -> Params:
        if settings.switch("warm_start", self.warm_start) and self.__sklearn_is_fitted__():
            if (earlier := self._fitted.names) and fitted.names not in (None, earlier):
                raise InputError(f"warm_start continues a fit to the columns {earlier}, but these are {fitted.names}.")
            return self._read_params(fitted, self.params_, "the earlier fit, which warm_start continues")
        if isinstance(self.start, str):
            settings.choice("start, as a word,", self.start, ("moments",))
            if (self.n_components, rows.values.shape[1]) != (2, 1):
                raise InputError("start='moments' is for two components of one column.")
            known = rows[~np.isnan(rows.points[:, 0])]
            solution = moment_solutions(known.points[:, 0], known.weight_of_each)[0]
            return self._read_params(fitted, solution, "start", project=True)
        inits = {"weights": self.weights_init, "means": self.means_init, "precisions": self.precisions_init}
        given = {name: value for name, value in inits.items() if value is not None}
        if given and self.start is not None:
            raise InputError(f"Give either start or {next(iter(given))}_init, not both.")
        setting = " or ".join(f"{name}_init" for name in given) or "start"
        start = self._read_params(fitted, self.start if isinstance(self.start, Mapping) else given, setting)
        return fitted.model.completed(start, rows) if "means" in start else start

    def _read_params(
        self, fitted: FittedComponents, given: Mapping[str, Any], setting: str, project: bool = False
    ) -> Params:
        model = fitted.model
        family = fitted.model.family
        params = self._internal(given, family, fitted.layout, setting)
        if "covariances" in params and isinstance(family, Gaussian):
            params["covariances"] = shapes.in_structure(params["covariances"], family, setting, project)
        return model.space.read_valid(join_noise(params, model.n_components, model.noisy, setting), setting)

    @classmethod
    def from_params(cls, params: Mapping[str, Any], columns: Sequence[str] | None = None) -> Self:
        """A model with these weights, means (k x d) and covariances (k x d x d), ready to predict and sample."""
        if set(params) != {"weights", "means", "covariances"}:
            raise InputError(f"params must have weights, means and covariances, but has {list(params)}.")
        k = as_numbers(params["weights"], "weights").size
        d = as_numbers(params["means"], "means").size // max(k, 1)
        model = cls(k)
        if d == 0 or (columns is not None and len(columns) != d):
            raise InputError(f"means must have a row for each of {k} weights, and an entry for each column.")
        names = None if columns is None else list(columns)
        schema = Schema([Source(j) for j in range(d)])
        described = [Column(name) for name in names or range(d)]
        fitted = model._assemble(names, d, Layout(schema, Redundancy.none(d), described, Gaussian("full")), None)
        fitted.params = fitted.model.space.impose(model._read_params(fitted, params, "params"))
        model._state = fitted
        return model

    def _title(self) -> str:
        fitted = self._fitted
        k = fitted.model.n_components
        noise = " and noise" * fitted.model.noisy
        return f"Gaussian mixture: {k} component{'s' * (k > 1)}{noise}, {fitted.settings['covariance_type']} covariance"

    def _public(self, params: Params) -> Params:
        redundancy = self._fitted.layout.redundancy
        if "loadings" in params:
            return split_noise(factor_shapes.public(params, redundancy), self._fitted.model.noisy)
        means = redundancy.restore(params["means"])
        covariances = redundancy.restore_covariances(params["covariances"])
        return split_noise(
            params | {"means": means.copy(), "covariances": covariances.copy()}, self._fitted.model.noisy
        )

    def _shaped(self, values: Params) -> Params:
        if "loadings" in values:
            return split_noise(factor_shapes.shaped(values, self._fitted.layout.redundancy), self._fitted.model.noisy)
        placed = self._fitted.layout.redundancy.placed
        covariances = shapes.on_diagonal(values["covariances"])
        shaped = {"means": placed(values["means"], np.nan), "covariances": placed(covariances, np.nan)}
        return split_noise(values | shaped, self._fitted.model.noisy)

    @property
    def means_(self) -> Array:
        """Components x columns."""
        return self._fitted.layout.redundancy.restore(self._fitted.params["means"]).copy()

    @property
    def _covariances(self) -> Array:
        params = self._fitted.params
        return factor_shapes.covariances(params) if "loadings" in params else params["covariances"]

    @property
    def covariances_(self) -> Array:
        """In scikit-learn's shape for its four structures, and k x d x d for the codes."""
        covariances = self._covariances
        name = self._fitted.settings["covariance_type"]
        if name != "spherical" and self.columns_left_out_:
            covariances = self._fitted.layout.redundancy.restore_covariances(covariances)
        return shapes.as_scikit(covariances, name)

    @property
    def precisions_cholesky_(self) -> Array:
        """As in scikit-learn: U, such that U @ U.T is a precision."""
        return self._as_scikit(shapes.precision_roots(self._covariances))

    @property
    def precisions_(self) -> Array:
        """The inverse covariances, shaped like `covariances_`."""
        roots = shapes.precision_roots(self._covariances)
        return self._as_scikit(roots @ roots.mT if roots.ndim == 3 else roots**2)

    def _as_scikit(self, values: Array) -> Array:
        name = self._fitted.settings["covariance_type"]
        return shapes.as_scikit(
            values if name == "spherical" else self._fitted.layout.redundancy.placed(values, 0.0), name
        )

    @property
    def lower_bounds_(self) -> Array:
        """As in scikit-learn: the objective per row before each iteration."""
        return self._record.history[:-1] / self._record.n

    @property
    def lower_bound_(self) -> float:
        """As in scikit-learn: the objective per row before the last iteration."""
        return float(self._record.history[-2:][0] / self._record.n)

    def _distribution(self) -> tuple[Params, list[Any]]:
        """The parameters, with covariance matrices, and the columns that they are for."""
        fitted = self._fitted
        if fitted.model.noisy:
            raise InputError("With noise=True the model is not a mixture of Gaussians alone, which this needs.")
        params = {"weights": self.weights_, "means": fitted.params["means"], "covariances": matrices(self._covariances)}
        return params, [c.name for c in fitted.model.family.columns]

    def _of_columns(self, params: Params, keys: list[Any], positions: Array) -> Self:
        return self.from_params(params, [keys[j] for j in positions] if self._fitted.names else None)

    def marginal(self, columns: Any) -> Self:
        """The mixture of some of the columns, given by name or position."""
        params, keys = self._distribution()
        wanted = self._positions(columns if np.ndim(columns) else [columns], keys)
        return self._of_columns(distribution.marginal(params, wanted), keys, wanted)

    def conditional(self, given: Mapping[Any, float]) -> Self:
        """The mixture of the other columns, given these values by name or position."""
        params, keys = self._distribution()
        if not hasattr(given, "keys"):
            raise InputError(f"given must be a dict from columns to their values, but is {given!r}.")
        given = dict(given)
        known = self._positions(given, keys)
        values = as_numbers(list(given.values()), "given")
        rest = np.delete(np.arange(len(keys)), known)
        if not len(rest) or values.ndim != 1 or not np.isfinite(values).all():
            raise InputError("given must have one finite number for each of some, but not all, of the columns.")
        return self._of_columns(distribution.conditional(params, known, values, rest), keys, rest)

    def _positions(self, columns: Any, keys: list[Any]) -> Array:
        names = self._fitted.names
        wanted = [names[c] if names and isinstance(c, int | np.integer) and 0 <= c < len(names) else c for c in columns]
        if not wanted or len(set(wanted)) < len(wanted) or not set(wanted) <= set(keys):
            raise InputError(f"The columns must be some of {keys}, each once, but are {list(columns)}.")
        return np.array([keys.index(key) for key in wanted])

    def _univariate(self) -> Params:
        params, keys = self._distribution()
        if len(keys) != 1:
            raise InputError(f"This needs a model of one column, and this one has {len(keys)}. Take a marginal first.")
        return params

    def cdf(self, x: Any) -> Any:
        """For one column: the probability of a value up to x."""
        return distribution.cdf(self._univariate(), as_numbers(x, "x"))[()]

    def quantile(self, probabilities: Any) -> Any:
        """For one column: the inverse of `cdf`."""
        levels = as_numbers(probabilities, "probabilities")
        if not ((levels >= 0) & (levels <= 1)).all():
            raise InputError("probabilities must lie between 0 and 1.")
        return distribution.quantile(self._univariate(), levels)[()]


def pearson_moments(x: Any, sample_weight: Any = None) -> Params:
    """Two Gaussians with the first five moments of x (Pearson, 1894). Of several solutions, the most likely."""
    table = as_table(np.reshape(x, (-1, 1)) if np.ndim(x) == 1 else x).complete_numbers()
    rows = Observations.read(table, sample_weight, None, 2, "frequency").rows
    if rows.values.shape[1] != 1:
        raise InputError(f"The method of moments is for one column, but the data have {rows.values.shape[1]}.")
    return moment_solutions(rows.numbers[:, 0], rows.weight_of_each)[0]
