"""The Gaussian mixture estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from emkit import settings
from emkit.arrays import Array, Params
from emkit.data import Rows, as_table
from emkit.data.cells.missing import MissingSetting
from emkit.encoding import Encoded, Encoding, FamilyEncoding, Observations, Sequenced, by_one_family
from emkit.engine import MAX_ITER, Model, SearchBudget
from emkit.errors import InputError
from emkit.estimator import AnyFitted, Estimator, ModelSpec
from emkit.estimator.assignment import Assigned, Parameter, Record
from emkit.families import Family
from emkit.families.factors import Factors
from emkit.families.gaussian import Gaussian, Structure
from emkit.families.gaussian.adapted import AdaptedGaussian
from emkit.models.components import estimation
from emkit.models.components.selection import ComponentSelection
from emkit.models.factors.shapes import NOISE_OF_STRUCTURE
from emkit.models.gaussian import adaptation, attributes, shapes, starts
from emkit.models.gaussian.pearson import moment_solutions
from emkit.models.gaussian.view import GaussianView
from emkit.models.mixture import assembly
from emkit.models.mixture.base import MixtureEstimator
from emkit.models.survival import curves
from emkit.parameters import as_numbers


@dataclass(eq=False, repr=False)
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
        Or a fitted GaussianMixture, or its `params_`. Its means are then adapted to the rows, and the rest is kept.
    relevance : float
        In adaptation, the number of rows that each of the prior's means is worth.
    noise : bool
        Adds a component that is uniform over the data's bounding box.
    assignment : "soft", or "hard" for classification EM
    weight_type : "auto", "frequency" or "sampling"
        What `sample_weight` means. "auto" takes whole numbers as frequencies, and does not guess at others.
    reg_covar : "auto" or float
        A number is added to every variance at every step, as in scikit-learn. "auto" adds nothing.
    warm_start : bool
        Whether `fit` goes on from the last fit, with the components in the same order. On new data a short search
        also runs, unless `n_init` is a number, and so finds a use again for a component that had lost its own.
    init_params, weights_init, means_init, precisions_init, random_state, verbose, verbose_interval
        As in scikit-learn.
    missing_values : list or dict, optional
        Codes that stand for a gap, such as ``[-999, "*"]``, here and in new data. A dict gives them by column, with
        "*" for the others. Without it, a fit stops at a value that looks like one. [] says that all values are real.
    n_jobs : int or None
        Threads. None uses every core. The result does not depend on it.
    device : None, "cpu" or "cuda"
        With "cuda", an array in memory is copied to the GPU for the fit. A CuPy or PyTorch array is fitted where it is.

    Attributes
    ----------
    params_ : dict
        The weights, means and covariances (components x columns x columns), or the factors' loadings and noise.
    weights_, means_, covariances_, precisions_, precisions_cholesky_, lower_bound_
        As in scikit-learn. They can be assigned, but not edited in place.
    log_likelihood_, n_parameters_, converged_, history_
        As for every model.

    References
    ----------
    Dempster, A. P., Laird, N. M. and Rubin, D. B. (1977). Maximum likelihood from incomplete data via the EM algorithm.
    Journal of the Royal Statistical Society B, 39, 1-38.

    Celeux, G. and Govaert, G. (1995). Gaussian parsimonious clustering models. Pattern Recognition, 28, 781-793.

    Examples
    --------
    >>> import emkit as em
    >>> model = em.GaussianMixture(2).fit([[1.0], [1.2], [0.9], [1.3], [5.1], [4.8], [5.3], [4.9]])
    >>> model.means_.round(2).tolist()
    [[1.1], [5.03]]
    """

    n_components: int = 1
    _: KW_ONLY
    covariance_type: str = "full"
    n_factors: int | None = None
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Any = None
    fixed: Mapping[str, Any] | None = None
    prior: Any = None
    relevance: float = 16.0
    noise: bool = False
    assignment: str = "soft"
    weight_type: str = "auto"
    reg_covar: float | str = "auto"
    init_params: str = "auto"
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    warm_start: bool = False
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0
    verbose_interval: int = 10
    device: str | None = None

    spec = ModelSpec(
        name="GaussianMixture",
        takes=("sample_weight", "labels", "groups"),
        view=GaussianView,
        selection=ComponentSelection,
        device="emkit.models.gaussian.device",
        scikit_tags=("allow_nan",),
        flags=("interval", "covariance", "group", "noise", "prior", "factors"),
        usual_sizes="1-9",
    )

    weights_ = Parameter(MixtureEstimator.weights_)
    means_ = Parameter(attributes.means)
    covariances_ = Parameter(attributes.covariances)
    precisions_ = Parameter(attributes.precisions)
    precisions_cholesky_ = Parameter(attributes.precisions_cholesky)
    converged_ = Record(MixtureEstimator.converged_)
    n_iter_ = Record(MixtureEstimator.n_iter_)
    n_features_in_ = Record(MixtureEstimator.n_features_in_)
    marginal = attributes.marginal
    conditional = attributes.conditional
    cdf = attributes.cdf
    quantile = attributes.quantile
    survival = curves.survival

    def _budget(self, budget: SearchBudget) -> SearchBudget:
        return starts.by_method(budget, self.init_params)

    def _background(self) -> AnyFitted | None:
        """The mixture that `prior` gives, if it gives one."""
        if isinstance(self.prior, Mapping) and "means" in self.prior:
            # A loaded model has only the background's numbers, which are in the order of its own columns.
            is_own = self._state is not None and self._state.settings["prior"] is self.prior
            names = self._fitted.encoding.names if is_own else None
            return self.from_params(self.prior, names, covariance_type=self.covariance_type)._fitted
        if not isinstance(self.prior, Estimator):
            return None
        if not (isinstance(self.prior, GaussianMixture) and self.prior._state):
            raise InputError(f"As a model, prior must be a GaussianMixture that is fitted, but is {self.prior!r}.")
        return self.prior._state

    def _inherited(self) -> dict[str, Any]:
        """Rows to adapt to have the background's codes for missing, unless they have their own."""
        background = self._background() if isinstance(self.prior, Estimator) and self.missing_values is None else None
        codes = background.settings.get("missing_values") if background else None
        return {} if codes is None else {"missing_values": codes}

    def _observe(self, X: Any, given: Mapping[str, Any], again: bool = False) -> Observations:
        if not again and (inherited := self._inherited()):
            return self._with(**inherited)._observe(X, given)
        return super()._observe(X, given, again)

    def _read(self, X: Any, given: Mapping[str, Any]) -> Observations:
        return self._with(**own)._read(X, given) if (own := self._inherited()) else super()._read(X, given)

    def _assemble(self, encoding: Encoding, model: Model) -> AnyFitted:
        fitted = super()._assemble(encoding, model)
        return replace(fitted, settings={**fitted.settings, **self._inherited()})

    def _as_prior(self) -> Params:
        return {
            "weights": self._fitted.params["weights"],
            "means": attributes.means(self),
            "covariances": attributes.covariances(self),
        }

    def _columns_wanted(self, names: list[str]) -> list[str] | None:
        background = self._background() if names else None
        return background.encoding.names if background else None

    def _encode(self, observed: Observations) -> Encoded:
        if background := self._background():
            return adaptation.encoded(background, observed, self.get_params())
        ridge = settings.amount_or_auto("reg_covar", self.reg_covar)
        if (noise := NOISE_OF_STRUCTURE.get(str(self.covariance_type))) is None:
            Structure.named(self.covariance_type)
            family: Family = Gaussian(self.covariance_type, ridge=ridge)
        elif ridge or self.n_factors is None:
            raise InputError(f"covariance_type={self.covariance_type!r} needs n_factors, and takes no reg_covar.")
        else:
            family = Factors(self.n_factors, noise)
        encoding, rows = by_one_family(family, observed, estimation.size(self.n_components), self.get_params())
        return assembly.with_noise(encoding, rows, self.noise)

    def _build(self, encoding: FamilyEncoding) -> Model:
        known = self.get_params()
        family = encoding.bound(estimation.size(self.n_components), known)
        fixed = starts.internal(self.fixed, family, encoding, "fixed")
        if isinstance(family, AdaptedGaussian):
            return adaptation.Adaptation(family, fixed, known)
        return assembly.build(encoding, family, fixed, known)

    def _start(self, fitted: AnyFitted, data: Rows, observed: Observations, rng: np.random.Generator) -> Params:
        inits = {"weights": self.weights_init, "means": self.means_init, "precisions": self.precisions_init}
        inits = {name: value for name, value in inits.items() if value is not None}
        start = starts.start(self, fitted, data, observed, inits)
        return fitted.model.background | start if isinstance(fitted.model, adaptation.Adaptation) else start

    def _from_assigned(self, assigned: Assigned) -> AnyFitted:
        base = assigned.base
        structure = (base.settings if base else self.get_params())["covariance_type"]
        if base and all(own.shape == assigned.before[name].shape for name, own in assigned.given.items()):
            changes = starts.read(base, shapes.from_attributes(assigned.given, structure), "the assignment")
            return replace(base, params=base.params | changes)
        whole = {name: assigned.required(name) for name in ("weights_", "means_")}
        if not any(name in assigned.given for name in shapes.SPREADS):
            whole["covariances_"] = assigned.required("covariances_")
        params = shapes.from_attributes(whole | dict(assigned.given), structure)
        return self._made(params, base.encoding.names if base else None, structure, "the assignment")._fitted

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        encoding = estimation.restored_encoding(saved, own, self.n_components)
        return assembly.with_shares(self._rebuilt(encoding, saved["params"]))

    @classmethod
    def from_params(
        cls, params: Mapping[str, Any], columns: Sequence[str] | None = None, *, covariance_type: str | None = None
    ) -> Self:
        """Make a model from its parameters, ready to predict and sample.

        Parameters
        ----------
        params : dict
            The weights, means (components x columns) and covariances (components x columns x columns, or in
            scikit-learn's shape for the structure).
        columns : list of str, optional
            Their names.
        covariance_type : str, optional
            By default the simplest of "spherical", "diag", "tied" and "full" that the covariances have.

        Returns
        -------
        GaussianMixture
        """
        if set(params) != {"weights", "means", "covariances"}:
            raise InputError(f"params must have weights, means and covariances, but has {list(params)}.")
        return cls._made(params, columns, covariance_type, "params")

    @classmethod
    def _made(cls, params: Mapping[str, Any], columns: Sequence[str] | None, structure: str | None, what: str) -> Self:
        k = as_numbers(params["weights"], "weights").size
        d = as_numbers(params["means"], "means").size // max(k, 1)
        if d == 0 or (columns is not None and len(columns) != d):
            raise InputError(f"means must have a row for each of {k} weights, and an entry for each column.")
        if structure is None:
            structure = shapes.structure_of(as_numbers(params["covariances"], "covariances"), k, d)
        Structure.named(structure)
        encoding = FamilyEncoding.bare(Gaussian(structure), d, None if columns is None else list(columns))
        model = cls(k, covariance_type=structure)
        fitted = assembly.with_shares(model._assemble(encoding, model._build(encoding)))
        model._state = replace(fitted, params=fitted.space.impose(starts.read(fitted, params, what)))
        return model

    @Record
    def lower_bounds_(self) -> Array:
        """As in scikit-learn: the objective per row before each iteration."""
        return self._result.history[:-1] / self._result.n

    @Record
    def lower_bound_(self) -> float:
        """As in scikit-learn: the objective per row before the last iteration."""
        return float(self._result.history[-2:][0] / self._result.n)


def pearson_moments(x: Any, sample_weight: Any = None) -> Params:
    """Find two Gaussians with the first five moments of x (Pearson, 1894). Of several solutions, the most likely.

    Parameters
    ----------
    x : array
        One column.
    sample_weight : array, optional
        Frequencies.

    Returns
    -------
    dict
        The weights, means and covariances.
    """
    table = as_table(np.reshape(x, (-1, 1)) if np.ndim(x) == 1 else x).complete_numbers()
    rows = Observations.read(Sequenced(table), {"sample_weight": sample_weight}, {}).rows
    if rows.values.shape[1] != 1:
        raise InputError(f"The method of moments is for one column, but the data have {rows.values.shape[1]}.")
    return moment_solutions(rows.numbers[:, 0], rows.weight_of_each)[0]
