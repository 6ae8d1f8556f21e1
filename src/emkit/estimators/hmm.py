"""The hidden Markov model estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.engine.loop import MAX_ITER
from emkit.engine.problem import Problem
from emkit.engine.search import SearchBudget
from emkit.errors import InputError
from emkit.estimators import limits, settings
from emkit.estimators.chain_core import ChainCore
from emkit.estimators.chain_fitting import require_a_path
from emkit.estimators.component_base import Callback
from emkit.estimators.elsewhere import observe, row_by_row
from emkit.estimators.estimator import FilePath
from emkit.estimators.online_filter import OnlineFilter
from emkit.estimators.sequences import (
    Sequenced,
    as_column,
    is_list_of_sequences,
    read_lengths,
    starts_from,
)
from emkit.models.components.imputation import impute
from emkit.models.hmm.chain import stationary
from emkit.models.hmm.forecasting import Forecast
from emkit.models.hmm.recursions import Recursions


class HMM(ChainCore):
    """A hidden Markov model, fitted by Baum-Welch.

    X is one sequence, or several: one after another with their `lengths`, as a list, or marked by `groups`
    (a column's name, or a value for each row). Calls on data take `initial`: "uniform", "stationary", "fitted" or
    probabilities. By default it is the fitted one, unless that was estimated from a single sequence, which
    says nothing of where the next begins. Then it is uniform.

    Parameters
    ----------
    n_components : int
        The number of states.
    family, covariance_type
        The emissions, as in Mixture.
    formula, shared, ridge
        As in MixtureOfExperts. With a formula, each state is a regression (a switching regression).
    n_mix : int
        With more than 1, each state emits from a mixture of that many.
    initial : "estimated", "stationary", "uniform", or probabilities to hold fixed
    start : dict of some or all parameters, or a state for each row
        A transition that starts at exactly zero is ruled out, and is not counted as a parameter.
    prior : True for weak priors on the transitions, and on the emissions that have one
    n_init, max_iter, tol, accelerate, fixed, weight_type, random_state, n_jobs, verbose
        As in GaussianMixture.

    Examples
    --------
    >>> import emkit as em
    >>> counts = [[1], [0], [2], [1], [14], [11], [15], [12], [1], [2], [0]]
    >>> em.HMM(2, family="poisson").fit(counts).predict(counts).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0]
    """

    def __init__(
        self,
        n_components: int = 2,
        family: Any = "gaussian",
        *,
        covariance_type: str = "auto",
        formula: str | None = None,
        shared: Sequence[str] | None = None,
        ridge: float = 0.0,
        n_mix: int = 1,
        initial: Any = "estimated",
        n_init: int | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float | str = "auto",
        accelerate: bool = True,
        start: Any = None,
        fixed: Mapping[str, Any] | None = None,
        prior: Any = None,
        weight_type: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.covariance_type = covariance_type
        self.formula = formula
        self.shared = shared
        self.ridge = ridge
        self.n_mix = n_mix
        self.initial = initial
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.accelerate = accelerate
        self.start = start
        self.fixed = fixed
        self.prior = prior
        self.weight_type = weight_type
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        labels: Any = None,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """`sample_weight` is for whole sequences, and `labels` gives the states that are known. `y` is ignored."""
        given = {"sample_weight": sample_weight, "labels": labels, "lengths": lengths, "groups": groups}
        observed = observe(self, X, given)
        _refuse_lengths_as_y(y, observed.n_rows)
        self._fit(observed, SearchBudget(), callback, checkpoint)
        self._warn()
        return self

    def _profile_heading(self) -> list[tuple[str, Array]]:
        return [("long-run share", self.stationary_distribution_), ("expected stay", self.expected_stays_)]

    @property
    def initial_(self) -> Array:
        """The probabilities of the first state."""
        return self.params_["initial"]

    @property
    def transition_(self) -> Array:
        """Entry (i, j) is the probability of a move from state i to state j."""
        return self._fitted.params["transition"].copy()

    @property
    def stationary_distribution_(self) -> Array:
        """The share of the steps that each state takes in the long run."""
        return stationary(self._fitted.params["transition"])

    @property
    def expected_stays_(self) -> Array:
        """The mean number of steps in a row in each state."""
        with np.errstate(divide="ignore"):
            return 1 / np.sum(self.transition_ * (1 - np.eye(len(self.transition_))), axis=1)

    def _recursions(
        self, X: Any, lengths: Any, groups: Any, initial: Any, labels: Any = None
    ) -> tuple[Recursions, Sequenced]:
        fitted = self._fitted
        sequenced = self._sequenced(X, lengths, groups)
        known = None if labels is None else self._known_states(sequenced, labels)
        rows = fitted.rows(
            sequenced.table, Rows(sequenced.table.values, labels=known, sequence_starts=sequenced.sequence_starts)
        )
        recursions = fitted.model.recursions(fitted.params, rows, fitted.chain(initial))
        require_a_path(recursions.chain, rows, sequenced.table)
        return recursions, sequenced

    def _known_states(self, sequenced: Sequenced, labels: Any) -> Array | None:
        observed = self._observed(sequenced, None, labels, self._fitted.settings)
        given = observed.label_names
        names = self._fitted.label_names or []
        if given is None or observed.rows.labels is None:
            return observed.rows.labels
        if unknown := [name for name in given if name not in names]:
            others = f" or among {names}" if names else ""
            raise InputError(f"labels must be the states' numbers{others}, but one is {unknown[0]!r}.")
        return np.array([*map(names.index, given), -1])[observed.rows.labels]

    @row_by_row
    def predict(
        self,
        X: Any,
        *misplaced: Any,
        lengths: Any = None,
        groups: Any = None,
        initial: Any = "auto",
        labels: Any = None,
    ) -> Array:
        """The most probable path (Viterbi). It need not pass through each step's most probable state."""
        _refuse_misplaced(misplaced)
        recursions, sequenced = self._recursions(X, lengths, groups, initial, labels)
        return sequenced.restored(recursions.path())

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, lengths: Any = None, groups: Any = None
    ) -> Array:
        self.fit(X, y, sample_weight, lengths=lengths, groups=groups)
        return self.predict(X, lengths=lengths, groups=groups)

    @row_by_row
    def predict_proba(
        self,
        X: Any,
        *misplaced: Any,
        lengths: Any = None,
        groups: Any = None,
        initial: Any = "auto",
        labels: Any = None,
    ) -> Array:
        """Rows x states: smoothed probabilities, given the whole of each sequence."""
        _refuse_misplaced(misplaced)
        recursions, sequenced = self._recursions(X, lengths, groups, initial, labels)
        return sequenced.restored(recursions.smoothed())

    @row_by_row
    def filter(self, X: Any, *misplaced: Any, lengths: Any = None, groups: Any = None, initial: Any = "auto") -> Array:
        """Rows x states: filtered probabilities, given each row and those before it."""
        _refuse_misplaced(misplaced)
        recursions, sequenced = self._recursions(X, lengths, groups, initial)
        return sequenced.restored(np.exp(recursions.filtered()[0]))

    @row_by_row
    def score_samples(
        self, X: Any, *misplaced: Any, lengths: Any = None, groups: Any = None, initial: Any = "auto"
    ) -> Array:
        """The log-density of each row given those before it. They add up to the log-likelihood."""
        _refuse_misplaced(misplaced)
        recursions, sequenced = self._recursions(X, lengths, groups, initial)
        return sequenced.restored(recursions.predictive())

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        initial: Any = "auto",
    ) -> float:
        """The mean log-likelihood per row."""
        problem, observed = self._new_problem(X, sample_weight=sample_weight, lengths=lengths, groups=groups)
        _refuse_lengths_as_y(y, observed.n_rows)
        return self._log_likelihood_of_new(problem, initial) / problem.n

    def _log_likelihood_of_new(self, problem: Problem, initial: Any = "auto") -> float:
        fitted = self._fitted
        return problem.total(partial(fitted.model.log_likelihood, fitted.params, chain=fitted.chain(initial)))

    def online_filter(self, initial: Any = "auto") -> OnlineFilter:
        """A filter that takes one sequence as it arrives, at a constant cost for each row."""
        return OnlineFilter(self, self._fitted, initial)

    def forecast(self, X: Any, horizon: int = 1, *, level: float = 0.95, initial: Any = "auto") -> Forecast:
        """For the steps after the sequence X: the states' probabilities, and each column's mean and interval."""
        online = self.online_filter(initial)
        sequenced = self._sequenced(X)
        if (count := sequenced.sequence_starts.sum()) > 1:
            raise InputError(f"forecast continues one sequence, but X holds {count}. Pass the rows of one.")
        online.update(sequenced.table)
        return online.forecast(horizon, level=level)

    def sample(
        self,
        n_samples: int = 1,
        random_state: Any = None,
        *,
        lengths: Any = None,
        initial: Any = "auto",
        given: Any = None,
    ) -> tuple[Any, Array]:
        """A new sequence, or several with these `lengths`, and their states.

        A model with a formula draws a response for each row of the covariates `given`, in place of `n_samples`.
        """
        fitted = self._fitted
        if (given is None) != (fitted.layout.design is None):
            raise InputError("given= has the covariates to draw for. A model with a formula needs it, and no other.")
        like = None if given is None else self._unobserved(given)[1]
        n_rows = limits.count("n_samples", n_samples, fitted.n_features) if like is None else len(like)
        if like is None and lengths is not None:
            n_rows = limits.count("the sum of lengths", int(read_lengths(lengths).sum(dtype=float)), fitted.n_features)
        sequence_starts = starts_from(n_rows if lengths is None else lengths, n_rows)
        rows = fitted.model.sample(
            fitted.params, fitted.chain(initial), sequence_starts, self._generator(random_state), like
        )
        return self._as_data(rows), rows.labels

    def sample_paths(
        self,
        X: Any,
        n_paths: int = 1,
        random_state: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        initial: Any = "auto",
    ) -> Array:
        """Paths x rows: states drawn from their joint distribution given the data."""
        recursions, sequenced = self._recursions(X, lengths, groups, initial)
        rng = self._generator(random_state)
        n_paths = limits.count("n_paths", n_paths, len(sequenced.sequence_starts))
        return sequenced.restored(recursions.drawn_paths(n_paths, rng).T).T

    def impute(
        self,
        X: Any,
        *,
        draw: bool = False,
        random_state: Any = None,
        lengths: Any = None,
        groups: Any = None,
        initial: Any = "auto",
    ) -> Any:
        """A copy of X with each missing value or interval replaced by its mean, or a draw, given the whole sequence."""
        fitted = self._fitted
        recursions, sequenced = self._recursions(X, lengths, groups, initial)
        rng = self._generator(random_state) if settings.switch("draw", draw) else None
        shares = recursions.smoothed() if rng is None else np.eye(recursions.k)[recursions.drawn_paths(1, rng)[0]]
        filled = sequenced.restored(
            impute(fitted.model.family, fitted.params, recursions.data, shares.__getitem__, None, rng)
        )
        if is_list_of_sequences(X):
            pieces = np.split(filled, np.flatnonzero(sequenced.sequence_starts)[1:])
            return [self._filled_sequence(part, piece) for part, piece in zip(X, pieces, strict=True)]
        table = sequenced.table
        original = replace(
            table,
            values=sequenced.restored(table.values),
            upper=None if table.upper is None else sequenced.restored(table.upper),
        )
        return self._filled(X, original, filled)

    def _filled_sequence(self, part: Any, filled: Array) -> Any:
        given = as_column(part) if np.ndim(part) == 1 else part
        result = self._filled(given, self._table(given), filled)
        return result if given is part else result[:, 0]


def _refuse_lengths_as_y(y: Any, n_rows: int) -> None:
    if y is not None and (np.size(y) != n_rows or np.sum(np.asarray(y) == 1) == n_rows > 1):
        raise InputError("The second argument is y, which is ignored. Pass the sequences' lengths by name: lengths=...")


def _refuse_misplaced(arguments: tuple[Any, ...]) -> None:
    if arguments:
        raise InputError("Only X goes by position. Pass the sequences' lengths by name: lengths=...")
