"""What the mixture estimators share: everything that is done with rows that are independent."""

from typing import Any, NamedTuple, Self

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.estimators import limits, online, settings
from emkit.estimators.component_base import Callback
from emkit.estimators.elsewhere import row_by_row
from emkit.estimators.estimator import FilePath
from emkit.estimators.mixture_core import MixtureCore
from emkit.estimators.observations import Observations
from emkit.models.components.imputation import impute
from emkit.models.components.noise import Box
from emkit.models.mixture import bound as bounds
from emkit.models.mixture.cutoff import cutoff
from emkit.parameters.space import as_numbers


class Cutoff(NamedTuple):
    value: float
    lower: float
    upper: float


class MixtureEstimator(MixtureCore):
    noise: bool

    def _noise_box(self, rows: Rows) -> Box | None:
        return Box.around(rows) if settings.switch("noise", self.noise) else None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        labels: Any = None,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """Fit the mixture to an array, a data frame, a `scan` or a Dask collection. `y` is ignored.

        `sample_weight` is a frequency, unless `weight_type` says otherwise. `labels` gives the component of
        the rows for which it is known, and -1 or a missing value for the others. `callback` is shown each
        iteration of the final run, and stops it by returning True. `groups` (a column's name, or a value for
        each row) keeps each group's rows in one component. `checkpoint` is a file that keeps the progress: the same
        call goes on from it.
        """
        return self._fit_anywhere(X, callback, checkpoint, sample_weight=sample_weight, labels=labels, groups=groups)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows, by stepwise online EM. The batches should come in random order."""
        online.partial_fit(self, X, {"sample_weight": sample_weight})
        return self

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, labels: Any = None
    ) -> Array:
        return self.fit(X, y, sample_weight, groups=groups, labels=labels).predict(X, groups=groups)

    @row_by_row
    def predict(self, X: Any, *, groups: Any = None) -> Array:
        """Each row's most probable component, or -1 for noise."""
        return self._with_noise_as_minus_one(self._components(X, self._table(X), groups))

    def _with_noise_as_minus_one(self, labels: Array) -> Array:
        if self._fitted.model.noisy:
            labels[labels == self._fitted.model.n_components] = -1
        return labels

    @row_by_row
    def predict_proba(self, X: Any, *, groups: Any = None) -> Array:
        """Rows x components, with a last column for the noise if there is any."""
        return self._posterior(X, self._table(X), groups)

    @row_by_row
    def score_samples(self, X: Any, *, groups: Any = None) -> Array:
        """The log-density of each row. In a group, it is that given the rows before."""
        return self._log_densities(X, self._table(X), groups)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> float:
        """The mean log-likelihood per row."""
        return self._mean_log_density(X, sample_weight, groups)

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, given: Any = None, groups: Any = None
    ) -> tuple[Any, Array]:
        """New rows in random order, and the component of each. Without its own seed, each call gives fresh ones.

        A model with a gate draws a row for each row of the covariates `given`, in place of `n_samples`.
        """
        if (given is None) == bool(self._fitted.layout.design or (self._fitted.layout.grouped and given is not None)):
            raise InputError("given= has the covariates to draw rows for. A model with a gate needs it, and no other.")
        if given is not None:
            drawn = self._drawn_for(given, groups, random_state)
            return self._as_data(drawn), drawn.labels  # type: ignore[return-value]
        if groups is not None:
            raise InputError(
                "groups= marks the rows of given=, so pass those too. Without them, each row is its own group."
            )
        fitted = self._fitted
        rng = self._generator(random_state)
        rows = fitted.model.sample(fitted.params, limits.count("n_samples", n_samples, fitted.n_features), rng)
        return self._as_data(rows), self._with_noise_as_minus_one(rows.labels)

    def impute(self, X: Any, *, draw: bool = False, random_state: Any = None, groups: Any = None) -> Any:
        """A copy of X in which each missing value or interval is replaced, given the rest of its row.

        The replacement is the conditional mean, or for a category the most probable level. With `draw` it is a
        random draw, which keeps the spread that means would lose. Values are taken to be missing at random.
        """
        fitted = self._fitted
        table = self._table(X)
        model = fitted.model
        rows = fitted.rows(table)
        rng = self._generator(random_state) if settings.switch("draw", draw) else None
        in_groups = self._posterior(X, table, groups) if fitted.layout.grouped else None

        def posterior(at: Array) -> Array:
            return model.posterior(fitted.params, rows[at]) if in_groups is None else in_groups[at]

        filled = impute(model.family, fitted.params, rows, posterior, model.noise, rng)
        return self._filled(X, table, filled)

    def _checked_rows(self, X: Any, sample_weight: Any) -> Rows:
        if self._fitted.layout.grouped:
            raise InputError("The bound is given row by row, and so is not for a model that was fitted to groups.")
        observed = Observations.read(self._table(X), sample_weight, None, 1, "frequency")
        return self._fitted.rows(observed.table, observed.rows)

    def bound(self, X: Any, responsibilities: Any = None, sample_weight: Any = None) -> bounds.Bound:
        """The log-likelihood as EM's lower bound plus a divergence, for any responsibilities (rows x components)."""
        fitted = self._fitted
        rows = self._checked_rows(X, sample_weight)
        if responsibilities is None:
            responsibilities = fitted.model.posterior(fitted.params, rows)
        shares = as_numbers(responsibilities, "responsibilities")
        shape = (len(rows), fitted.model.weights.size)
        if shares.shape != shape or not ((shares >= 0).all() and np.allclose(shares.sum(axis=1), 1, rtol=0, atol=1e-6)):
            raise InputError(f"responsibilities must have shape {shape}, with rows that are at least 0 and sum to 1.")
        return bounds.bound(fitted.model, fitted.params, rows, shares / shares.sum(axis=1, keepdims=True))

    def step_gain(self, X: Any, sample_weight: Any = None) -> bounds.StepGain:
        """What one more EM step would gain, split into the gain in Q and the KL divergence between the posteriors."""
        return bounds.step_gain(self._fitted.model, self._fitted.params, self._checked_rows(X, sample_weight))

    def cutoff(
        self, a: int = 0, b: int = 1, *, probability: float = 0.5, level: float = 0.95, method: str = "wald"
    ) -> Cutoff:
        """For one column: the value at which component b takes over from a, with its interval.

        There, b has this `probability` given that the row is from one of the two. `method` is as in `conf_int`.
        The interval is NaN for a model that does not hold its data.
        """
        fitted = self._fitted
        model = fitted.model
        last = fitted.model.n_components - 1
        if len(model.family.columns) != 1 or not model.family.continuous or model.gate or not 0 < probability < 1:
            raise InputError(
                "A cut-off needs a model of one continuous column without a gate, and a probability between 0 and 1."
            )
        pair = settings.whole("a", a, 0, last), settings.whole("b", b, 0, last)
        value = cutoff(model, fitted.params, *pair, probability)
        if fitted.record is None or fitted.record.analysis is None:
            return Cutoff(value, np.nan, np.nan)
        ends = self._interval_of(
            lambda params: cutoff(model, params, *pair, probability), level, method, 1000, self.random_state
        )
        return Cutoff(value, *map(float, ends))
