"""The estimator for factor analysis and probabilistic PCA."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self, cast

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array, Params
from emkit.data import Rows, Table, as_table
from emkit.data.cells.missing import MissingSetting
from emkit.data.cells.reading import cells_of
from emkit.data.matrices.covariances import as_covariance, rows_with, without_row_names
from emkit.encoding import Encoded, FamilyEncoding, Observations, by_one_family
from emkit.engine import MAX_ITER, Model, Settings
from emkit.errors import InputError
from emkit.estimator import AnyFitted, Estimator, ModelSpec, a_number, row_by_row
from emkit.estimator.assignment import Assigned, Derived, Parameter, Record
from emkit.families import Family
from emkit.families.factors.family import MOST_FACTORS, Factors, most_factors
from emkit.models.components import estimation
from emkit.models.components.imputation import impute
from emkit.models.factors import shapes
from emkit.models.factors.model import FactorModel
from emkit.models.factors.view import FactorView
from emkit.models.mixture import predicting

_NO_COMPONENTS = (
    "Factor analysis has no components, and so takes neither groups nor labels. "
    "Use GaussianMixture(covariance_type='factor', n_factors=...)."
)
_ONLY_A_MATRIX = "This needs the rows, and the model was fitted to their covariance matrix. Fit it to the rows."
_NO_MEAN = (
    "The model was fitted to a matrix, which does not say where the rows are centred. Give fit_covariance their mean. "
    "For a matrix of correlations, give mean=0, and standardise the rows."
)


def _by_factor(estimator: Any, asked: Mapping[str, Any]) -> Array:
    return np.empty((0, estimator._n_features_out))


@dataclass(eq=False, repr=False)
class FactorAnalysis(Estimator):
    """Factor analysis by maximum likelihood, or probabilistic PCA. Cells may be missing.

    It takes the place of scikit-learn's by a change of import.

    Parameters
    ----------
    n_components : int, or None for as many factors as the columns identify
    noise : "diagonal", or "isotropic" for probabilistic PCA
    rotation : str, optional
        None for principal axes, "varimax" or "quartimax", or for correlated factors "oblimin", "promax" or "geomin".
    start : dict of some or all of means, loadings (columns x factors), factor_correlations and noise_variances
    fixed : {"noise_variances": with NaN for a free entry}
    tol : "auto" or float
        A number is scikit-learn's rule: a bound on the last gain in the total log-likelihood.
    noise_variance_init, copy, svd_method, iterated_power
        Accepted as in scikit-learn. Only the first changes anything.
    n_init, max_iter, accelerate, weight_type, warm_start, missing_values, random_state, n_jobs, verbose
        As in GaussianMixture.

    Attributes
    ----------
    params_ : dict
        means, loadings and noise_variances, and under an oblique rotation factor_correlations.
    loadings_ : array, columns x factors
    factor_correlations_ : array, factors x factors
    components_, noise_variance_, mean_, loglike_
        As in scikit-learn.
    log_likelihood_, n_parameters_, converged_, history_
        As for every model.

    References
    ----------
    Rubin, D. B. and Thayer, D. T. (1982). EM algorithms for ML factor analysis. Psychometrika, 47, 69-76.

    Tipping, M. E. and Bishop, C. M. (1999). Probabilistic principal component analysis. Journal of the Royal
    Statistical Society B, 61, 611-622.

    Examples
    --------
    >>> import numpy as np, emkit as em
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(5000, 1)) * [3, 2, 1, 0] + rng.normal(size=(5000, 4))
    >>> em.FactorAnalysis(1).fit(X).loadings_.round().ravel() + 0
    array([3., 2., 1., 0.])
    """

    n_components: int | None = None
    _: KW_ONLY
    noise: str = "diagonal"
    rotation: str | None = None
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Mapping[str, Any] | None = None
    fixed: Mapping[str, Any] | None = None
    weight_type: str = "auto"
    noise_variance_init: Any = None
    copy: bool = True
    svd_method: str = "randomized"
    iterated_power: int = 3
    warm_start: bool = False
    missing_values: MissingSetting = None
    random_state: Any = 0
    n_jobs: int | None = None
    verbose: int = 0

    spec = ModelSpec(
        name="FactorAnalysis",
        takes=("sample_weight",),
        refusals=dict.fromkeys(("labels", "groups"), _NO_COMPONENTS),
        view=FactorView,
        scikit_role="transformer",
        scikit_tags=("allow_nan",),
        flags=("method", "rotation"),
        methods={"fa": {"noise": "diagonal"}, "ppca": {"noise": "isotropic"}},
        usual_sizes="1-5",
    )

    def _encode(self, observed: Observations) -> Encoded:
        noise = settings.choice("noise", self.noise, ("diagonal", "isotropic"))
        q = 1 if self.n_components is None else settings.whole("n_components", self.n_components, 0, MOST_FACTORS)
        encoding, rows = by_one_family(Factors(q, noise, self.rotation), observed, 1, self.get_params())
        if self.n_components is not None:
            return encoding, rows
        d = len(encoding.columns)
        q = min(most_factors(d, noise), rows.count_distinct(d + 2) - 2, MOST_FACTORS)
        return replace(encoding, family=Factors(max(q, 1), noise, self.rotation)), rows

    def _build(self, encoding: FamilyEncoding) -> Model:
        family = cast(Factors, encoding.bound(1, {}))
        fixed = shapes.of_one_analyser(self.fixed, family, encoding.redundancy, "fixed")
        return FactorModel(family, fixed=fixed, n_jobs=settings.jobs(self.n_jobs))

    def _check(self, fitted: AnyFitted, data: Rows, observed: Observations) -> None:
        estimation.check(fitted, data, observed)

    def _rules(self, rules: Settings, model: Any, data: Any) -> Settings:
        tol = rules.tol
        return replace(rules, own_rule=lambda run: run.plain_gain < tol) if tol else rules

    def _start(self, fitted: AnyFitted, data: Rows, observed: Observations, rng: np.random.Generator) -> Params:
        family = fitted.model.family
        redundancy = fitted.encoding.redundancy
        start = shapes.of_one_analyser(self.start, family, redundancy, "start")
        if self.noise_variance_init is not None:
            noise = {"noise_variances": self.noise_variance_init}
            start |= shapes.of_one_analyser(noise, family, redundancy, "noise_variance_init")
        return fitted.space.read_valid(start, "start")

    def _from_assigned(self, assigned: Assigned) -> AnyFitted:
        components, means, noise = map(assigned.required, ("components_", "mean_", "noise_variance_"))
        if components.ndim != 2:
            raise InputError(f"components_ must be factors x columns, but has shape {components.shape}.")
        q, d = components.shape
        base = assigned.base
        family = Factors(q, self.noise, self.rotation)
        encoding = FamilyEncoding.bare(family, d)
        if base and base.encoding.n_features == d:
            encoding = replace(base.encoding, family=family)
        twin = self._with(n_components=q, start=None, fixed=None)
        fitted = twin._assemble(encoding, twin._build(encoding))
        given = {"means": means, "loadings": components.T, "noise_variances": noise}
        if base and base.model.family.is_oblique and base.model.family.n_factors == q:
            given["factor_correlations"] = base.params["factor_correlations"][0]
        params = shapes.of_one_analyser(given, fitted.model.family, encoding.redundancy, "the assignment")
        return replace(fitted, params=fitted.space.read_valid(params | {"weights": [1.0]}, "the assignment"))

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        fitted = self._rebuilt(FamilyEncoding.restored(saved, own), saved["params"])
        return replace(fitted, facts={"lacks_mean": True} if saved.get("lacks_mean") else {})

    @property
    def _n_features_out(self) -> int:
        return self._fitted.model.family.n_factors

    def fit_covariance(self, covariance: Any, n_rows: int, mean: Any = None) -> Self:
        """Fit the model to a covariance or correlation matrix, which holds all that complete rows would tell it.

        Parameters
        ----------
        covariance : array or data frame, columns x columns
            With the divisor n_rows - 1, as from `np.cov` or a frame's `cov`. One triangle may be NaN or 0.
        n_rows : int
            The number of rows that it was computed from.
        mean : array or number, optional
            Of each column. Calls on rows, such as `transform`, need it.

        Returns
        -------
        self
        """
        table = without_row_names(as_table(covariance))
        if table.levels or (matrix := as_covariance(table.values)) is None:
            raise InputError("covariance must be a square, symmetric matrix of numbers, with a positive diagonal.")
        d = len(matrix)
        n = settings.whole("n_rows", n_rows, d + 1)
        if table.names and set(getattr(mean, "keys", tuple)()) >= set(table.names):
            mean = [mean[name] for name in table.names]
        means = np.full(d, mean or 0) if np.ndim(mean) == 0 else cells_of(mean)
        centre = as_table(means.reshape(-1, 1)).complete_numbers().values
        if centre.size != d:
            raise InputError(f"mean must have a value for each of the {d} columns, but has {centre.size}.")
        m = min(n, 2 * d + 200)
        stand_ins = Table(centre.ravel() + rows_with(matrix * (n - 1) / n, m), table.names)
        reader = self._with(weight_type="frequency", missing_values=[])
        self._fit_as_asked(reader._observe(stand_ins, {"sample_weight": np.full(m, n / m)}), None, None)
        self._result.infer_if_cheap(math.inf)
        result = self._result.detached()
        inference = replace(result.inference, refusal=_ONLY_A_MATRIX)
        facts = {"lacks_mean": True} if mean is None else {}
        self._state = replace(self._fitted, result=replace(result, inference=inference), observed=None, facts=facts)
        return self

    def _table(self, X: Any) -> Table:
        if self._fitted.facts.get("lacks_mean"):
            raise InputError(_NO_MEAN)
        return super()._table(X)

    @row_by_row(_by_factor)
    def transform(self, X: Any) -> Array:
        """Compute the factor scores: the factors' means, given the cells that are observed.

        Parameters
        ----------
        X
            As in `fit`.

        Returns
        -------
        array, rows x factors
        """
        return self._fitted.model.scores(self._fitted.params, self._fitted.rows(self._table(X)))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the model, and compute the factor scores.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        array, rows x factors
        """
        return self.fit(X, y, sample_weight).transform(X)

    @row_by_row(a_number)
    def score_samples(self, X: Any) -> Array:
        """Compute the log-density of each row.

        Parameters
        ----------
        X
            As in `fit`.

        Returns
        -------
        array
        """
        return predicting.log_densities(self, self._sequenced(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the mean log-likelihood per row.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        return predicting.mean_log_density(self, X, sample_weight, None)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw new rows.

        Parameters
        ----------
        n_samples : int
        random_state : int or generator, optional
            Without it, each call gives fresh rows.

        Returns
        -------
        array
        """
        fitted = self._fitted
        n_rows = limits.count("n_samples", n_samples, self.n_features_in_)
        return fitted.encoding.as_data(fitted.model.sample(fitted.params, n_rows, self._generator(random_state)))

    def impute(self, X: Any, *, draw: bool = False, random_state: Any = None) -> Any:
        """Replace each missing value, given the rest of its row.

        Parameters
        ----------
        X : array or data frame
        draw : bool
            Whether to draw at random, rather than take the mean. Each call then draws the parameters too.
        random_state : int or generator, optional

        Returns
        -------
        A copy of X, of the same type
        """
        table = self._table(X)
        rng = self._generator(random_state) if settings.switch("draw", draw) else None
        fitted = self._at_drawn_parameters(rng)._fitted
        rows = fitted.rows(table)
        filled = impute(fitted.model.family, fitted.params, rows, lambda at: np.ones((len(at), 1)), None, rng)
        return fitted.encoding.filled(X, table, filled)

    def profile(self) -> Any:
        """Tabulate each column's standardised loadings, and its share of noise.

        Returns
        -------
        pandas.DataFrame
        """
        return FactorView(self).profile()

    def get_covariance(self) -> Array:
        """Compute the covariance of the columns that the model implies.

        Returns
        -------
        array, columns x columns
        """
        return shapes.covariances(shapes.public(self._fitted.params, self._fitted.encoding.redundancy))[0]

    def get_precision(self) -> Array:
        """Invert `get_covariance()`.

        Returns
        -------
        array, columns x columns
        """
        kept = shapes.covariances(self._fitted.params)
        return self._fitted.encoding.redundancy.placed(np.linalg.inv(kept), 0.0)[0]

    n_iter_ = Record(Estimator.n_iter_)
    n_features_in_ = Record(Estimator.n_features_in_)

    @Derived
    def loadings_(self) -> Array:
        """Columns x factors: the coefficients of the factors, which under an oblique rotation are the pattern."""
        return self.params_["loadings"]

    @Derived
    def factor_correlations_(self) -> Array:
        """Factors x factors. It is the identity unless the rotation is oblique."""
        return self.params_.get("factor_correlations", np.eye(self._n_features_out))

    @Parameter
    def components_(self) -> Array:
        """Factors x columns: the loadings, as scikit-learn has them."""
        return self.params_["loadings"].T

    @Parameter
    def noise_variance_(self) -> Array:
        """Each column's variance that the factors leave unexplained."""
        return self.params_["noise_variances"]

    @Parameter
    def mean_(self) -> Array:
        """Of each column."""
        return self.params_["means"]

    @Record
    def loglike_(self) -> list[float]:
        """As in scikit-learn: the log-likelihood along the final run."""
        return self.history_[1:].tolist()
