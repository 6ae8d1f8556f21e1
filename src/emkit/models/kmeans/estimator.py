"""The k-means estimator."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self, cast

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array, Params
from emkit.data import Rows, as_table, fields, read_weights
from emkit.data.cells.missing import MissingSetting, missing_in
from emkit.data.out_of_core import is_elsewhere, is_streamed
from emkit.data.schema import without_gaps
from emkit.encoding import Encoding, Observations, Sequenced
from emkit.engine import MAX_ITER, Iteration, SearchBudget, Settings
from emkit.engine.stopping import LastShiftRule
from emkit.errors import InputError, NoFitError
from emkit.estimator import AnyFitted, Estimator, ModelSpec, a_label, by_component, row_by_row
from emkit.estimator.assignment import Assigned, Parameter, Record
from emkit.families import Family
from emkit.models.codebook.effort import SmallGainRule, is_large
from emkit.models.kmeans.model import Lloyd, LloydStats
from emkit.models.kmeans.online import RunningMeans
from emkit.models.kmeans.view import CentresView

_LEAST_GAIN = 1e-5  # The share of the inertia that a step of a large job must gain.
_INITS = {"auto": None, "k-means++": "kmeans", "random": "random_from_data"}
_LIKE_K_MEANS = "Use GaussianMixture(covariance_type='EII')"
_NO_ERRORS = f"k-means maximises no likelihood, so it has no information or standard errors. {_LIKE_K_MEANS}."
_NO_LIKELIHOOD = "k-means has an inertia_ and no likelihood. GaussianMixture(covariance_type='EII') has both."
_REFUSALS = {
    "labels": f"k-means puts every row at its nearest centre, so it takes no labels. {_LIKE_K_MEANS}, or start=labels.",
    "select": "select ranks models by their likelihood, and KMeans has none to offer. "
    f"{_LIKE_K_MEANS}, which has the same round clusters.",
}


class _Encoding(Encoding):
    advice_on_gaps = f"{_LIKE_K_MEANS}, which takes missing values."


@dataclass(eq=False, repr=False)
class KMeans(Estimator):
    """k-means by Lloyd's steps. It takes the place of scikit-learn's by a change of import.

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
    warm_start, missing_values, random_state, n_jobs, verbose, device
        As in GaussianMixture.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_
        As in scikit-learn. The centres can be assigned, but not edited in place.

    References
    ----------
    Lloyd, S. P. (1982). Least squares quantization in PCM. IEEE Transactions on Information Theory, 28, 129-137.

    Examples
    --------
    >>> import emkit as em
    >>> em.KMeans(2).fit([[0.0], [1.0], [10.0], [12.0]]).cluster_centers_.tolist()
    [[0.5], [11.0]]
    """

    n_clusters: int = 8
    _: KW_ONLY
    n_components: int | None = None
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    init: Any = "auto"
    start: Any = None
    fixed: Mapping[str, Any] | None = None
    algorithm: str = "lloyd"
    copy_x: bool = True
    warm_start: bool = False
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0
    device: str | None = None

    spec = ModelSpec(
        name="KMeans",
        objective="inertia",
        takes=("sample_weight",),
        refusals=_REFUSALS,
        lacks=dict.fromkeys(("information", "standard_errors", "conf_int", "wald_test", "attach"), _NO_ERRORS)
        | dict.fromkeys(("aic", "bic", "log_likelihood_"), _NO_LIKELIHOOD),
        view=CentresView,
        device="emkit.models.kmeans.device",
        scikit_role="clusterer",
        scikit_tags=("sparse",),
        usual_sizes="8",
    )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **others: Any) -> Self:
        """Cluster the rows.

        Parameters
        ----------
        X : array, sparse matrix, data frame, `scan` or Dask collection
        y : ignored
        sample_weight : array, optional
        **others
            `callback` and `checkpoint`, as in GaussianMixture.

        Returns
        -------
        self
        """
        settings.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        super().fit(X, y, sample_weight, **others)
        if self._fitted.per_row is None and not is_streamed(X):  # On a device.
            self._state = replace(self._fitted, per_row=self.predict(X))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows. The batches should come in random order.

        The first 20,000 rows are kept, and searched whenever they have doubled. Otherwise each centre moves to the mean
        of all the rows that it has been given, and `labels_` and `inertia_` are those of the batch.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        self
        """
        RunningMeans(self).partial_fit(X, {"sample_weight": sample_weight})
        return self

    def _read(self, X: Any, given: Mapping[str, Any]) -> Observations:
        known = self.get_params()
        table = without_gaps(missing_in(known).applied(as_table(self._readable(X, known))), _Encoding.advice_on_gaps)
        return Observations.read(Sequenced(table), given, {"weight_type": "auto"})

    def _encode(self, observed: Observations) -> tuple[Encoding, Rows]:
        return _Encoding.of(observed), observed.rows

    def _build(self, encoding: Encoding) -> Lloyd:
        name = "n_clusters" if self.n_components is None or self.n_clusters != 8 else "n_components"
        k = settings.whole(name, getattr(self, name), 1, settings.MOST_COMPONENTS)
        limits.require_cells("Components x columns", k * encoding.n_features)
        return Lloyd(k, encoding.n_features, self.fixed, settings.jobs(self.n_jobs))

    def _check(self, fitted: AnyFitted, data: Rows, observed: Observations) -> None:
        if len(data) < (k := fitted.model.n_components):
            raise InputError(f"n_samples={len(data)} is too few for n_clusters={k}.")

    def _budget(self, budget: SearchBudget) -> SearchBudget:
        method = _INITS[settings.choice("init", self.init, _INITS)] if isinstance(self.init, str) else None
        return replace(budget, method=method)

    def _rules(self, rules: Settings, model: Any, data: Rows) -> Settings:
        if rules.tol is None and is_large(data, model.n_components):
            # The objective is -(n d / 2) log(inertia).
            return replace(rules, accelerate=False, own_rule=SmallGainRule(_LEAST_GAIN * model.d / 2, per_row=True))
        shift = rules.tol * _mean_variance(data) if rules.tol else 0.0
        return replace(rules, accelerate=False, tol=None, own_rule=LastShiftRule(shift))

    def _start(self, fitted: AnyFitted, data: Rows, observed: Observations, rng: np.random.Generator) -> Params:
        k = fitted.model.n_components
        if not isinstance(self.init, str):
            if self.start is not None:
                raise InputError("Give either start or init, not both.")
            legacy = np.random.RandomState(rng.integers(2**32))
            rows = data.sparse.matrix if data.sparse else data.values
            centres = self.init(rows.copy(), k, legacy) if callable(self.init) else self.init
            return fitted.space.read_valid({"means": centres}, "init")
        if isinstance(self.start, Mapping | None):
            return super()._start(fitted, data, observed, rng)
        return fitted.model.from_partition(data, observed.start_labels(self.start, k))

    def _in_words(self, weight_unit: float, iteration: Iteration) -> str:
        return f"inertia {weight_unit * cast(LloydStats, iteration.stats).inertia:.9g}"

    def _from_assigned(self, assigned: Assigned) -> AnyFitted:
        centres = assigned.required("cluster_centers_")
        if centres.ndim != 2 or not centres.size:
            raise InputError(f"cluster_centers_ must be clusters x columns, but has shape {centres.shape}.")
        k, d = centres.shape
        base = assigned.base
        if base and base.params["means"].shape == centres.shape:
            return replace(base, params=base.space.read_valid({"means": centres}, "the assignment"))
        names = base.encoding.names if base and base.encoding.n_features == d else None
        twin = self._with(n_clusters=k, n_components=None, init="auto", start=None, fixed=None)
        fitted = twin._rebuilt(_Encoding(names=names, n_features=d), {"means": centres})
        return replace(fitted, facts={"inertia": math.nan, "counts": np.ones(k)})

    def _as_start(self) -> dict[str, Any]:
        return super()._as_start() | {"init": "k-means++"}

    def _conclude(self, fitted: AnyFitted) -> AnyFitted:
        assert fitted.result is not None
        assert fitted.observed is not None
        analysis = fitted.result.attached()
        problem = analysis.problem
        unit = fitted.observed.weight_unit
        history = -unit * fitted.model.inertia(analysis.result.history, problem.n)
        result = replace(fitted.result, log_likelihood=np.nan, history=history, weight_type="frequency")
        return replace(
            fitted,
            result=result.without_information(_NO_ERRORS, "No row is nearer to another centre."),
            facts={"inertia": unit * analysis.state.stats.inertia, "counts": unit * analysis.state.stats.counts},
            per_row=None if problem.full_data else fitted.model.nearest(fitted.params, problem.data),
        )

    def _describe(self) -> dict[str, Any]:
        fitted = self._fitted
        known = fitted.settings | ({"init": "auto"} if callable(fitted.settings["init"]) else {})
        facts = {**fitted.facts, "spreads": CentresView(self).spreads()}
        return {"settings": known, "names": fitted.encoding.names, "params": fitted.params, **facts}

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        limits.require_columns(d := len(saved["params"]["means"][0]))
        fitted = self._rebuilt(_Encoding(names=fields.names(saved["names"], d), n_features=d), saved["params"])
        inertia = math.nan if saved["inertia"] is None else float(saved["inertia"])  # Assigned centres have none.
        k = fitted.model.n_components
        n = (saved["record"] or {}).get("n") or k
        counts = np.array(saved.get("counts", [float(n) / k] * k), float).reshape(k)
        if not ((counts >= 0) & (counts < np.inf)).all():
            raise ValueError("a cluster's count is negative or not finite")
        spreads = None if saved.get("spreads") is None else np.array(saved["spreads"], float).reshape(k, d)
        return replace(fitted, facts={"inertia": inertia, "counts": counts, "spreads": spreads})

    @property
    def _n_features_out(self) -> int:
        return self._fitted.model.n_components

    @row_by_row(a_label)
    def predict(self, X: Any) -> Array:
        """Give each row its nearest centre.

        Parameters
        ----------
        X
            As in `fit`.

        Returns
        -------
        array of int
        """
        table = self._table(X).numeric()
        labels = self._fitted.model.nearest(self._fitted.params, Rows(table.values))
        if labels is None or table.upper is not None:
            without_gaps(table, _Encoding.advice_on_gaps)
        return labels

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster the rows, and give each its cluster.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        array of int
        """
        self.fit(X, y, sample_weight)
        return self.predict(X) if is_streamed(X) else self.labels_

    @row_by_row(by_component)
    def transform(self, X: Any) -> Array:
        """Compute the distance of each row from each centre.

        Parameters
        ----------
        X
            As in `fit`.

        Returns
        -------
        array, rows x clusters
        """
        distances = self._fitted.model.distances(self._fitted.params, self._fitted.rows(self._table(X)))
        return np.sqrt(distances, out=distances)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster the rows, and compute their distances from the centres.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        array, rows x clusters
        """
        return self.fit(X, y, sample_weight).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute minus the inertia.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        fitted = self._fitted
        if is_elsewhere(X):
            problem, _ = self._new_problem(X, {"sample_weight": sample_weight})
            return -float(problem.evaluate(fitted.params).stats.inertia)
        table = self._table(X)
        rows = fitted.rows(table).weighted(read_weights(sample_weight, table))
        fitted.model.nearest(fitted.params, rows, distances := np.empty(len(rows)))
        return -float(rows.weight_of_each @ distances)

    n_iter_ = Record(Estimator.n_iter_)
    n_features_in_ = Record(Estimator.n_features_in_)

    @Parameter
    def cluster_centers_(self) -> Array:
        """Clusters x columns."""
        return self._fitted.params["means"].copy()

    @Record
    def inertia_(self) -> float:
        """The weighted sum of squared distances from the nearest centre. `history_` holds minus this."""
        return float(self._fitted.facts["inertia"])

    @Record
    def labels_(self) -> Array:
        """The cluster of each row of the fit."""
        if self._fitted.per_row is None:
            raise NoFitError("A saved or streamed fit does not hold the labels of its data. Use predict.")
        return self._fitted.per_row


def _mean_variance(rows: Rows) -> float:
    """Of the columns, without regard to weights, as scikit-learn has it."""
    one = Lloyd(1, rows.values.shape[1])
    plain = Rows(rows.values)
    start = {"means": rows[:1].numbers.copy()}
    return one.e_step(one.m_step(start, one.e_step(start, plain)[0]), plain)[0].inertia / math.prod(rows.values.shape)
