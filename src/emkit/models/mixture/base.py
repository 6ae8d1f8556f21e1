"""What the three mixture estimators share."""

from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array
from emkit.data import Rows
from emkit.encoding import Observations
from emkit.errors import InputError
from emkit.estimator import AnyFitted, Estimator, a_label, a_number, reading, row_by_row
from emkit.estimator.assignment import Derived
from emkit.estimator.inferences import interval_of
from emkit.models.components import attributes, estimation
from emkit.models.components.imputation import impute
from emkit.models.mixture import assembly, online, predicting
from emkit.models.mixture import bound as bounds
from emkit.models.mixture.classes.classification import classification
from emkit.models.mixture.findings.cutoff import cutoff
from emkit.models.mixture.view import ClusteredView, relabelled
from emkit.models.survival.curves import Estimate
from emkit.parameters import as_numbers


def _with_noise(estimator: Any, asked: Mapping[str, Any]) -> Array:
    return np.empty((0, estimator._fitted.model.weights.size))


class MixtureEstimator(Estimator):
    icl = attributes.icl
    profile = attributes.profile
    classification = classification
    weights_ = Derived(attributes.weights)
    label_names_ = property(attributes.label_names)

    def _check(self, fitted: AnyFitted, data: Rows, observed: Observations) -> None:
        estimation.check(fitted, data, observed)

    def _conclude(self, fitted: AnyFitted) -> AnyFitted:
        return assembly.with_shares(fitted)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows, by stepwise online EM. The batches should come in random order.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        self
        """
        online.StepwiseEM(self).partial_fit(X, {"sample_weight": sample_weight})
        return self

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, labels: Any = None
    ) -> Array:
        """Fit the mixture, and give each row its component.

        Parameters
        ----------
        X, y, sample_weight, groups, labels
            As in `fit`.

        Returns
        -------
        array of int
        """
        return self.fit(X, y, sample_weight, groups=groups, labels=labels).predict(X, groups=groups)

    @row_by_row(a_label)
    def predict(self, X: Any, *, groups: Any = None) -> Array:
        """Give each row its most probable component.

        Parameters
        ----------
        X, groups
            As in `fit`.

        Returns
        -------
        array of int
            -1 stands for noise.
        """
        return self._with_noise_as_minus_one(predicting.components(self, self._sequenced(X, groups=groups)))

    @property
    def clusters_(self) -> Array:
        """Each component's cluster. Components that form one mode of the density share one."""
        return cast(ClusteredView, self._view).clusters

    def predict_cluster(self, X: Any, *, groups: Any = None) -> Array:
        """Give each row the cluster of its most probable component.

        Parameters
        ----------
        X, groups
            As in `predict`.

        Returns
        -------
        ndarray of int
            With -1 for noise.
        """
        return relabelled(self.predict(X, groups=groups), self.clusters_)

    def _with_noise_as_minus_one(self, labels: Any) -> Array:
        if self._fitted.model.noisy:
            labels[labels == self._fitted.model.n_components] = -1
        return labels

    @row_by_row(_with_noise)
    def predict_proba(self, X: Any, *, groups: Any = None) -> Array:
        """Compute the responsibilities: each component's posterior probability for each row.

        Parameters
        ----------
        X, groups
            As in `fit`.

        Returns
        -------
        array, rows x components
            With a last column for the noise, if there is any.
        """
        return predicting.posterior(self, self._sequenced(X, groups=groups))

    @row_by_row(a_number)
    def score_samples(self, X: Any, *, groups: Any = None) -> Array:
        """Compute the log-density of each row. In a group, it is that given the rows before.

        Parameters
        ----------
        X, groups
            As in `fit`.

        Returns
        -------
        array
        """
        return predicting.log_densities(self, self._sequenced(X, groups=groups))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> float:
        """Compute the mean log-likelihood per row.

        Parameters
        ----------
        X, y, sample_weight, groups
            As in `fit`.

        Returns
        -------
        float
        """
        return predicting.mean_log_density(self, X, sample_weight, groups)

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, given: Any = None, groups: Any = None
    ) -> tuple[Any, Array]:
        """Draw new rows, in random order.

        Parameters
        ----------
        n_samples : int
        random_state : int or generator, optional
            Without it, each call gives fresh rows.
        given : data frame, optional
            For a model with a gate: the covariates. A row is drawn for each, in place of `n_samples`.
        groups : str or array, optional
            Those of the rows `given`.

        Returns
        -------
        rows : array, or a data frame if there are categories
        components : array of int
        """
        fitted = self._fitted
        encoding = fitted.encoding
        if (given is None) == bool(encoding.design or (encoding.grouped and given is not None)):
            raise InputError("given= has the covariates to draw rows for. A model with a gate needs it, and no other.")
        if given is not None:
            sequenced = reading.in_groups_again(encoding, given, encoding.conditioned_on(given), groups)
            rows = predicting.drawn_for(self, sequenced, random_state)
        elif groups is not None:
            raise InputError(
                "groups= marks the rows of given=, so pass those too. Without them, each row is its own group."
            )
        else:
            n_rows = limits.count("n_samples", n_samples, encoding.n_features)
            rows = fitted.model.sample(fitted.params, n_rows, self._generator(random_state))
        return encoding.as_data(rows), self._with_noise_as_minus_one(rows.labels)

    def impute(self, X: Any, *, draw: bool = False, random_state: Any = None, groups: Any = None) -> Any:
        """Replace each missing value or interval, given the rest of its row. Values are taken to be missing at random.

        Parameters
        ----------
        X, groups
            As in `fit`.
        draw : bool
            Whether to draw at random, which keeps the spread. Each call then draws the parameters too. If not, the
            replacement is the conditional mean, or for a category the most probable level.
        random_state : int or generator, optional

        Returns
        -------
        A copy of X, of the same type
        """
        table = self._table(X)
        rows = self._fitted.rows(table)
        rng = self._generator(random_state) if settings.switch("draw", draw) else None
        drawn = self._at_drawn_parameters(rng)
        fitted = drawn._fitted
        model = fitted.model
        in_groups = predicting.posterior(drawn, self._sequenced(X, groups=groups)) if fitted.encoding.grouped else None

        def posterior(at: Array) -> Array:
            return model.posterior(fitted.params, rows[at]) if in_groups is None else in_groups[at]

        return fitted.encoding.filled(X, table, impute(model.family, fitted.params, rows, posterior, model.noise, rng))

    def _independent_rows(self, X: Any, sample_weight: Any) -> Rows:
        if self._fitted.encoding.grouped:
            raise InputError("The bound is given row by row, and so is not for a model that was fitted to groups.")
        observed = Observations.read(self._sequenced(X), {"sample_weight": sample_weight}, {})
        return self._fitted.rows(observed.table, observed.rows)

    def bound(self, X: Any, responsibilities: Any = None, sample_weight: Any = None) -> bounds.Bound:
        """Split the log-likelihood into EM's lower bound and a divergence.

        Parameters
        ----------
        X, sample_weight
            As in `fit`.
        responsibilities : array, rows x components, optional
            By default the posterior, at which the divergence is zero.

        Returns
        -------
        Bound
        """
        fitted = self._fitted
        rows = self._independent_rows(X, sample_weight)
        if responsibilities is None:
            responsibilities = fitted.model.posterior(fitted.params, rows)
        q = as_numbers(responsibilities, "responsibilities")
        shape = (len(rows), fitted.model.weights.size)
        if q.shape != shape or not ((q >= 0).all() and np.allclose(q.sum(axis=1), 1, rtol=0, atol=1e-6)):
            raise InputError(f"responsibilities must have shape {shape}, with rows that are at least 0 and sum to 1.")
        return bounds.bound(fitted.model, fitted.params, rows, q / q.sum(axis=1, keepdims=True))

    def step_gain(self, X: Any, sample_weight: Any = None) -> bounds.StepGain:
        """Split what one more EM step would gain into the gain in Q and the KL divergence between the posteriors.

        Parameters
        ----------
        X, sample_weight
            As in `fit`.

        Returns
        -------
        StepGain
        """
        return bounds.step_gain(self._fitted.model, self._fitted.params, self._independent_rows(X, sample_weight))

    def cutoff(
        self, a: int = 0, b: int = 1, *, probability: float = 0.5, level: float = 0.95, method: str = "wald"
    ) -> Estimate:
        """Find the value of a single column at which one component takes over from another.

        Parameters
        ----------
        a, b : int
            The components.
        probability : float
            That of b at the cut-off, given that the row is from one of the two.
        level, method
            As in `conf_int`.

        Returns
        -------
        Estimate
            The `value`, and the `lower` and `upper` ends of its interval, which are NaN if the data are not held.
        """
        fitted = self._fitted
        model = fitted.model
        last = model.n_components - 1
        if len(model.family.columns) != 1 or not model.family.continuous or model.gate or not 0 < probability < 1:
            raise InputError(
                "A cut-off needs a model of one continuous column without a gate, and a probability between 0 and 1."
            )
        pair = settings.whole("a", a, 0, last), settings.whole("b", b, 0, last)
        value = cutoff(model, fitted.params, *pair, probability)
        if fitted.result is None or not fitted.result.has_data:
            return Estimate(value, np.nan, np.nan)
        ends = interval_of(self, lambda p: cutoff(model, p, *pair, probability), level, method, 1000, self.random_state)
        return Estimate(value, *map(float, ends))
