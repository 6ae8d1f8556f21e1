"""The estimator for factor analysis and probabilistic PCA."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.data.schema import Source
from emkit.data.table import Table
from emkit.engine.loop import MAX_ITER, Result, Settings, begin, finish
from emkit.engine.problem import Problem
from emkit.engine.search import SearchBudget
from emkit.errors import InputError
from emkit.estimators import factor_shapes, limits, settings
from emkit.estimators.component_base import Callback
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.elsewhere import row_by_row
from emkit.estimators.estimator import FilePath
from emkit.estimators.mixture_core import MixtureCore
from emkit.estimators.mixture_fitting import FittedMixture
from emkit.estimators.observations import Observations
from emkit.estimators.refusals import refusing
from emkit.estimators.specification import Layout
from emkit.families.factors.family import MOST_FACTORS, Factors, most_factors
from emkit.families.family import Family
from emkit.inference.examination import ascent_from
from emkit.inference.verdict import Diagnosis, degenerate, not_identified
from emkit.models.components.imputation import impute
from emkit.models.factors.model import FactorModel

_QUICK = 20  # Iterations.
_NO_COMPONENTS = (
    "Factor analysis has no components, and so takes neither groups nor labels. "
    "Use GaussianMixture(covariance_type='factor', n_factors=...)."
)


@dataclass(kw_only=True)
class _Fitted(FittedMixture):
    model: FactorModel

    def _search(
        self, problem: Problem, rules: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        """Other optima come with too many factors, and so with a slow first run or a Heywood case."""

        def run(start: Params) -> Result:
            return finish(begin(problem, problem.space.impose(start | given)), rules)

        results = [first := run(self.model.spectral_start(problem.data))]
        doubtful = len(first.history) > _QUICK or self.model.family.heywood_cases(first.state.params).any()
        n_starts = budget.n_init or (
            int(np.clip(3e7 / self.model.work_per_pass(problem.data), 1, 8))
            if doubtful and not problem.full_data
            else 1
        )
        if first.converged and not given and self.model.family.noise != "isotropic":
            rules = replace(rules, callback=None, max_iter=min(rules.max_iter, max(2 * len(first.history), 500)))
            results += [run(self.model.spectral_start(problem.data, rng)) for _ in range(n_starts - 1)]
        # With gaps, a few rows can make columns seem to repeat each other. Without, they do, and the verdict says so.
        sound = [
            own
            for own in results
            if own.converged and not (problem.data.gaps and self.model.spurious(*own.state[:2], problem.data))
        ] or [first]
        best = [own for own in sound if own.state.objective > max(other.state.objective for other in sound) - 1e-5]
        return replace(best[0], n_starts=len(results), n_best=len(best))

    def _finding(self, problem: Problem, result: Result, table: Table) -> Diagnosis | None:
        family = self.model.family
        d = len(family.columns)
        q = family.n_factors
        if q > (most := most_factors(d, family.noise)) and family.parameters["noise_variances"].fixed is None:
            finding = not_identified(
                f"{d} {'column identifies' if d == 1 else 'columns identify'} at most {most} "
                f"factor{'s' * (most != 1)}, and the model has {q}."
            )
            return replace(
                finding, advice="The covariance that it implies is usable, but not its loadings. Use fewer factors."
            )
        if collapse := self.model.collapse(*result.state[:2], problem.data):
            advice = "Use fewer factors, or leave out a column that repeats others."
            return degenerate(collapse.replace("Component 0", "The model", 1), advice)
        return self._idle_factor(problem, result) or FittedComponents._finding(self, problem, result, table)

    def _idle_factor(self, problem: Problem, result: Result) -> Diagnosis | None:
        """EM never raises the rank of the loadings, so a start of too low a rank ends at a saddle."""
        params = result.state.params
        family = self.model.family
        loadings = params["loadings"][0] / family.units[:, None]
        if not result.converged or np.linalg.matrix_rank(loadings, 1e-6) == family.n_factors:
            return None
        nudged = params | {"loadings": params["loadings"] + self.model.spectral_start(problem.data)["loadings"] / 10}
        ascent = ascent_from(problem, result.state, "A factor has no loadings of its own.", [nudged])
        return ascent.diagnosis() if ascent else None


class FactorAnalysis(MixtureCore):
    """Factor analysis by maximum likelihood, or probabilistic PCA. Cells may be missing.

    It takes the place of scikit-learn's by a change of import.

    Parameters
    ----------
    n_components : int, or None for as many factors as the columns identify
    noise : "diagonal", or "isotropic" for probabilistic PCA
    rotation : None for principal axes, "varimax" or "quartimax", both with Kaiser's normalisation
    start : dict of some or all of means, loadings (columns x factors) and noise_variances
    fixed : {"noise_variances": with NaN for a free entry}
    tol : "auto" or float
        A number is scikit-learn's rule: a bound on the last gain in the total log-likelihood.
    noise_variance_init, copy, svd_method, iterated_power
        Accepted as in scikit-learn. Only the first changes anything.
    n_init, max_iter, accelerate, weight_type, random_state, n_jobs, verbose
        As in GaussianMixture.

    Examples
    --------
    >>> import numpy as np, emkit as em
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(5000, 1)) * [3, 2, 1, 0] + rng.normal(size=(5000, 4))
    >>> em.FactorAnalysis(1).fit(X).loadings_.round().ravel() + 0
    array([3., 2., 1., 0.])
    """

    prior = None

    def __init__(
        self,
        n_components: int | None = None,
        *,
        noise: str = "diagonal",
        rotation: str | None = None,
        n_init: int | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float | str = "auto",
        accelerate: bool = True,
        start: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        weight_type: str = "auto",
        noise_variance_init: Any = None,
        copy: bool = True,
        svd_method: str = "randomized",
        iterated_power: int = 3,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.rotation = rotation
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.accelerate = accelerate
        self.start = start
        self.fixed = fixed
        self.weight_type = weight_type
        self.noise_variance_init = noise_variance_init
        self.copy = copy
        self.svd_method = svd_method
        self.iterated_power = iterated_power
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    _branching = (1,)

    @refusing(labels=_NO_COMPONENTS, groups=_NO_COMPONENTS)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """Fit an array, a data frame, a `scan` or a Dask collection. `y` is ignored."""
        return self._fit_anywhere(X, callback, checkpoint, sample_weight=sample_weight, labels=None)

    def _annotated(self, table: Table, sample_weight: Any, labels: Any, known: Mapping[str, Any]) -> Observations:
        return super()._annotated(table, sample_weight, labels, {**known, "n_components": 1})

    def _loop_settings(self, accelerate: bool, callback: Callback | None, interval: int = 10) -> Settings:
        rules = super()._loop_settings(accelerate, callback, interval)
        return replace(rules, own_rule=lambda run: run.plain_gain < (rules.tol or 0)) if rules.tol else rules

    def _specify(self, observed: Observations) -> tuple[FittedComponents, Rows]:
        if observed.rows.sequence_starts is not None or observed.rows.labels is not None:
            raise InputError(_NO_COMPONENTS)
        noise = settings.choice("noise", self.noise, ("diagonal", "isotropic"))
        family = Factors(
            1 if self.n_components is None else settings.whole("n_components", self.n_components, 1, MOST_FACTORS),
            noise,
            self.rotation,
        )
        return self._specified([(family, [Source(j) for j in range(len(observed.table.keys))])], observed)

    def _adapted(self, layout: Layout, rows: Rows) -> Layout:
        if self.n_components is not None:
            return layout
        most = min(
            most_factors(len(layout.columns), self.noise),
            rows.count_distinct(len(layout.columns) + 2) - 2,
            MOST_FACTORS,
        )
        return replace(layout, family=Factors(max(most, 1), self.noise, self.rotation))

    def _assemble(self, names: list[str] | None, n_features: int, layout: Layout, box: Any) -> _Fitted:
        family = self._bound(layout)
        known = self.get_params(deep=False)
        model = FactorModel(
            family, fixed=self._internal(self.fixed, family, layout, "fixed"), n_jobs=settings.jobs(self.n_jobs)
        )
        return _Fitted(params={}, names=names, n_features=n_features, settings=known, model=model, layout=layout)

    def _internal(self, given: Any, family: Family, layout: Layout, setting: str) -> Params:
        params = factor_shapes.numbers(given, setting)
        for name, constraint in family.parameters.items():  # Here, as users do not see the axis of the one component.
            shape = (layout.redundancy.n_columns, *constraint.shape[2:])
            if name in params and params[name].shape != shape:
                raise InputError(f"{setting}[{name!r}] must have shape {shape}, but has shape {params[name].shape}.")
        return factor_shapes.internal({name: own[None] for name, own in params.items()}, layout.redundancy, setting)

    def _given_start(self, fitted: FittedComponents, rows: Rows) -> Params:
        start = self._internal(self.start, fitted.model.family, fitted.layout, "start")
        if self.noise_variance_init is not None:
            start |= self._internal(
                {"noise_variances": self.noise_variance_init}, fitted.model.family, fitted.layout, "noise_variance_init"
            )
        return fitted.model.space.read_valid(start, "start")

    def _public(self, params: Params) -> Params:
        return {
            name: value[0]
            for name, value in factor_shapes.public(params, self._fitted.layout.redundancy).items()
            if name != "weights"
        }

    def _shaped(self, values: Params) -> Params:
        return {
            name: value[0]
            for name, value in factor_shapes.shaped(values, self._fitted.layout.redundancy).items()
            if name != "weights"
        }

    def _entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        return None if name == "weights" else str(super()._entry_label(name, index)).partition(", ")[2]

    def _title(self) -> str:
        family = self._fitted.model.family
        kind = "Probabilistic PCA" if family.noise == "isotropic" else "Factor analysis"
        return f"{kind}: {family.n_factors} factor{'s' * (family.n_factors > 1)}, {family.rotation or 'principal'} axes"

    @row_by_row
    def transform(self, X: Any) -> Array:
        """Rows x factors: the factors' means, given the cells that are observed."""
        return self._fitted.model.scores(self._fitted.params, self._fitted.rows(self._table(X)))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        return self.fit(X, y, sample_weight).transform(X)

    @row_by_row
    def score_samples(self, X: Any) -> Array:
        """The log-density of each row."""
        return self._log_densities(X, self._table(X), None)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood per row."""
        return self._mean_log_density(X, sample_weight, None)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """New rows. Without its own seed, each call gives fresh ones."""
        fitted = self._fitted
        n_rows = limits.count("n_samples", n_samples, self.n_features_in_)
        return self._as_data(fitted.model.sample(fitted.params, n_rows, self._generator(random_state)))

    def impute(self, X: Any, *, draw: bool = False, random_state: Any = None) -> Any:
        """A copy of X with each missing value replaced by its mean given the rest of its row, or by a draw."""
        fitted = self._fitted
        table = self._table(X)
        rng = self._generator(random_state) if settings.switch("draw", draw) else None
        filled = impute(
            fitted.model.family, fitted.params, fitted.rows(table), lambda at: np.ones((len(at), 1)), None, rng
        )
        return self._filled(X, table, filled)

    def profile(self) -> Any:
        """A pandas frame with a row for each column: its standardised loadings, and its share of noise."""
        import pandas as pd

        params = self._fitted.params
        family = self._fitted.model.family
        variances = family.variances(params)[0]
        table = pd.DataFrame(
            params["loadings"][0] / np.sqrt(variances)[:, None], [column.name for column in family.columns]
        )
        return table.add_prefix("factor ").assign(uniqueness=params["noise_variances"][0] / variances)

    def get_covariance(self) -> Array:
        """The covariance of the columns that the model implies."""
        return factor_shapes.covariances(self.params_)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`."""
        kept = factor_shapes.covariances(self._fitted.params)
        return self._fitted.layout.redundancy.placed(np.linalg.inv(kept), 0.0)[0]

    @property
    def loadings_(self) -> Array:
        """Columns x factors."""
        return self.params_["loadings"]

    @property
    def components_(self) -> Array:
        """Factors x columns: the loadings, as scikit-learn has them."""
        return self.loadings_.T

    @property
    def noise_variance_(self) -> Array:
        """Each column's variance that the factors leave unexplained."""
        return self.params_["noise_variances"]

    @property
    def mean_(self) -> Array:
        return self.params_["means"]

    @property
    def loglike_(self) -> list[float]:
        """As in scikit-learn: the log-likelihood along the final run."""
        return self.history_[1:].tolist()
