"""The k-means estimator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import fields
from emkit.data.annotations import read_weights
from emkit.data.containers import as_table
from emkit.data.out_of_core import is_streamed
from emkit.data.rows import Rows
from emkit.data.schema import without_gaps
from emkit.data.table import Table
from emkit.data.threads import serial_blas
from emkit.engine.loop import MAX_ITER, Iteration
from emkit.engine.problem import Problem
from emkit.engine.search import SearchBudget, search
from emkit.engine.stopping import LastShiftRule
from emkit.errors import InputError, NoFitError
from emkit.estimators import limits, settings
from emkit.estimators.elsewhere import is_elsewhere, observe, row_by_row
from emkit.estimators.estimator import Estimator, FilePath, Fitted
from emkit.estimators.observations import Observations, start_labels
from emkit.estimators.record import Record
from emkit.estimators.refusals import refusing
from emkit.inference.analysis import quick_finding
from emkit.inference.verdict import Diagnosis, degenerate
from emkit.models.kmeans.model import Lloyd

_INITS = {"auto": None, "k-means++": "kmeans", "random": "random_from_data"}
_LIKE_K_MEANS = "Use GaussianMixture(covariance_type='EII')"
_NO_ERRORS = f"k-means maximises no likelihood, so it has no information or standard errors. {_LIKE_K_MEANS}."
_NO_LABELS = f"k-means puts every row at its nearest centre, so it takes no labels. {_LIKE_K_MEANS}, or start=labels."


@dataclass
class _Fitted(Fitted):
    inertia: float = np.nan
    labels: Array | None = None

    def rows(self, table: Table, annotated: Rows) -> Rows:
        return annotated.with_cells(_complete(as_table(table, self.names)).values)

    def problem(self, observed: Observations) -> Problem:
        return Problem(self.model, observed.rows, self.model.space, observed.whole and observed.whole.bound(self))


class KMeans(Estimator):
    """k-means by Lloyd's steps. It takes the place of scikit-learn's, for dense data, by a change of import.

    Parameters
    ----------
    n_clusters : int
        Also known as `n_components`, which counts only while this is left at 8.
    n_init : "auto" or int
        "auto" races many starts and then moves centres about, for as long as the problem seems to need.
    max_iter : int
    tol : "auto" or float
        "auto" goes on until no row changes cluster. A number is scikit-learn's rule: a bound on the
        centres' squared shift, relative to the mean variance of the columns.
    init : "auto", "k-means++", "random", the centres, or a function as in scikit-learn
    start : {"means": the centres}, or a label for each row
    fixed : {"means": the centres, with NaN for a free entry}
    algorithm, copy_x
        Accepted as in scikit-learn. They change nothing: both algorithms take the same steps, and X is only read.
    random_state, n_jobs, verbose, device
        As in GaussianMixture.

    Examples
    --------
    >>> import emkit as em
    >>> em.KMeans(2).fit([[0.0], [1.0], [10.0], [12.0]]).cluster_centers_.tolist()
    [[0.5], [11.0]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_components: int | None = None,
        n_init: int | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float | str = "auto",
        init: Any = "auto",
        start: Any = None,
        fixed: Mapping[str, Any] | None = None,
        algorithm: str = "lloyd",
        copy_x: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_components = n_components
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.init = init
        self.start = start
        self.fixed = fixed
        self.algorithm = algorithm
        self.copy_x = copy_x
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def _model(self, d: int) -> Lloyd:
        name = "n_clusters" if self.n_components is None or self.n_clusters != 8 else "n_components"
        k = settings.whole(name, getattr(self, name), 1, settings.MOST_COMPONENTS)
        limits.require_columns(d)
        limits.require_cells("Components x columns", k * d)
        return Lloyd(k, d, self.fixed, settings.jobs(self.n_jobs))

    @refusing(labels=_NO_LABELS)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        callback: Callable[[Iteration], object] | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """Cluster an array, a data frame, a `scan` or a Dask collection. `y` is ignored."""
        settings.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        observed = observe(self, X, {"sample_weight": sample_weight})
        table = observed.table
        rows = observed.rows
        model = self._model(table.values.shape[1])
        if len(rows) < (k := model.n_components):
            raise InputError(f"n_samples={len(rows)} is too few for n_clusters={k}.")
        fitted = _Fitted(model, {}, table.names, model.d, self.get_params(deep=False))
        rules = self._loop_settings(False, callback)
        rules, rng = self._resumable(rules, checkpoint, rows=observed.n_rows, columns=table.keys)
        shift = rules.tol * _mean_variance(rows) if rules.tol else 0.0
        method = _INITS[settings.choice("init", self.init, _INITS)] if isinstance(self.init, str) else None
        problem = fitted.problem(observed)
        given = self._given_start(model, observed, rng)
        budget = SearchBudget(settings.starts(self.n_init), method)
        with serial_blas(rows.values.size):
            result = search(problem, replace(rules, tol=None, own_rule=LastShiftRule(shift)), budget, given, rng)

        params = result.state.params
        if not given and self.fixed is None:
            params = {"means": params["means"][np.lexsort(params["means"].T[::-1])]}
        labels = None if observed.whole else model.nearest(params, rows)
        unit = observed.weight_unit
        finding = quick_finding(problem, result)
        if (distinct := rows.count_distinct(k)) < k:
            finding = degenerate(f"The data have {distinct} different rows for {k} clusters.", "Use fewer clusters.")
        record = Record.of(problem, result, finding, problem.n_passes)
        history = -unit * model.inertia(record.history, problem.n)
        record = replace(
            record,
            log_likelihood=np.nan,
            history=history,
            n=unit * problem.n,
            analysis=None,
            refusal=_NO_ERRORS,
            observed=observed,
        )
        record.diagnosis = finding or Diagnosis("maximum", "No row is nearer to another centre.")
        inertia = unit * result.state.stats.inertia
        self._state = replace(fitted, params=params, record=record, inertia=inertia, labels=labels)
        if observed.whole and not is_streamed(X):
            self._state.labels = self.predict(X)
        record.warn(rules.stops_on_purpose(result.stop_reason))
        return self

    def _observe(self, X: Any, sample_weight: Any) -> Observations:
        return Observations.read(_complete(as_table(X)), sample_weight, None, 1, "auto")

    def _given_start(self, model: Lloyd, observed: Observations, rng: np.random.Generator) -> Params:
        start = self.start
        rows = observed.rows
        if not isinstance(self.init, str):
            if start is not None:
                raise InputError("Give either start or init, not both.")
            legacy = np.random.RandomState(rng.integers(2**32))
            start = {
                "means": self.init(rows.values.copy(), model.n_components, legacy) if callable(self.init) else self.init
            }
        if isinstance(start, Mapping | None):
            return model.space.read_valid(start or {}, "start" if isinstance(self.init, str) else "init")
        observed.require_held("A start from labels")
        return model.from_partition(rows, start_labels(start, observed.table, model.n_components))

    def _observe_again(self, X: Any, sample_weight: Any) -> Observations:
        return Observations.read(self._table(X), sample_weight, None, 1, "frequency")

    def _new_rows(self, X: Any) -> Rows:
        return Rows(_complete(self._table(X)).values)

    @row_by_row
    def predict(self, X: Any) -> Array:
        """Each row's nearest centre."""
        table = self._table(X).numeric()
        labels = self._fitted.model.nearest(self._fitted.params, Rows(table.values))
        if labels is None or table.upper is not None:
            _complete(table)
        return labels

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        self.fit(X, y, sample_weight)
        return self.predict(X) if is_streamed(X) else self.labels_

    @row_by_row
    def transform(self, X: Any) -> Array:
        """The distance of each row from each centre."""
        distances = self._fitted.model.distances(self._fitted.params, self._new_rows(X))
        return np.sqrt(distances, out=distances)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        return self.fit(X, y, sample_weight).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia."""
        if is_elsewhere(X):
            observed = observe(self, X, {"sample_weight": sample_weight}, again=True)
            return -float(self._fitted.problem(observed).evaluate(self._fitted.params).stats.inertia)
        table = self._table(X)
        rows = self._new_rows(table).weighted(read_weights(sample_weight, table))
        self._fitted.model.nearest(self._fitted.params, rows, distances := np.empty(len(rows)))
        return -float(rows.weight_of_each @ distances)

    @property
    def cluster_centers_(self) -> Array:
        """Clusters x columns."""
        return self._fitted.params["means"].copy()

    @property
    def inertia_(self) -> float:
        """The weighted sum of squared distances from the nearest centre. `history_` holds minus this."""
        return float(self._fitted.inertia)

    @property
    def labels_(self) -> Array:
        """The cluster of each row of the fit."""
        if self._fitted.labels is None:
            raise NoFitError("A saved or streamed fit does not hold the labels of its data. Use predict.")
        return self._fitted.labels

    @property
    def log_likelihood_(self) -> NoReturn:
        raise NoFitError("k-means has an inertia_ and no likelihood. GaussianMixture(covariance_type='EII') has both.")

    def _title(self) -> str:
        return f"k-means: {self._fitted.model.n_components} clusters, inertia {self.inertia_:.8g}"

    def _entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        return f"{index[0]}, {self._fitted.names[index[1]] if self._fitted.names else index[1]}"

    def _describe(self) -> dict[str, Any]:
        fitted = self._fitted
        known = fitted.settings | ({"init": "auto"} if callable(fitted.settings["init"]) else {})
        return {"settings": known, "names": fitted.names, "params": fitted.params, "inertia": fitted.inertia}

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Any]) -> _Fitted:
        model = self._model(len(saved["params"]["means"][0]))
        names = fields.names(saved["names"], model.d)
        params = model.space.read_valid({"means": saved["params"]["means"]}, "params")
        return _Fitted(model, params, names, model.d, self.get_params(deep=False), None, float(saved["inertia"]))


def _complete(table: Table) -> Table:
    return without_gaps(table, f"{_LIKE_K_MEANS}, which takes missing values.")


def _mean_variance(rows: Rows) -> float:
    """Of the columns, without regard to weights, as scikit-learn has it."""
    one = Lloyd(1, rows.values.shape[1])
    plain = Rows(rows.values)
    start = {"means": rows[:1].numbers.copy()}
    return one.e_step(one.m_step(start, one.e_step(start, plain)[0]), plain)[0].inertia / rows.values.size
