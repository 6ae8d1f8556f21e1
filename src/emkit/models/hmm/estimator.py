"""The hidden Markov model estimator."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array, Params
from emkit.data import Rows, as_table
from emkit.data.cells.missing import MissingSetting
from emkit.data.formulas import Formulas
from emkit.encoding import Encoded, FamilyEncoding, Observations, Sequenced, by_family_setting, planning
from emkit.encoding.sequences import as_column, is_list_of_sequences, read_lengths, starts_from
from emkit.encoding.time.frames import by_row
from emkit.engine import MAX_ITER, Model, Problem
from emkit.errors import InputError
from emkit.estimator import AnyFitted, Estimator, ModelSpec, a_label, a_number, by_component, reading, row_by_row
from emkit.families import Family
from emkit.models.components import attributes, estimation
from emkit.models.components.imputation import impute
from emkit.models.components.selection import ComponentSelection
from emkit.models.components.sequences import starts_of
from emkit.models.hmm import assembly
from emkit.models.hmm.chain import stationary
from emkit.models.hmm.forecasting import Forecast
from emkit.models.hmm.online_filter import OnlineFilter
from emkit.models.hmm.recursions import Recursions
from emkit.models.hmm.view import ChainView

_BY_NAME = "Pass the sequences' lengths by name: lengths=..."

_OF_HMMLEARN = (
    "That is hmmlearn's name. Read the parameters in initial_, transition_ and params_, "
    "and give them in start= or fixed=."
)


@dataclass(eq=False, repr=False)
class HMM(Estimator):
    """A hidden Markov model, fitted by Baum-Welch.

    X is one sequence, or several: one after another with their `lengths`, as a list, or marked by `groups`
    (a column's name, or a value for each row). An index or column of dates, or `time`, puts each in order.

    Calls on data take `initial`: "uniform", "stationary", "fitted" or probabilities. By default it is the fitted one,
    unless that was estimated from a single sequence, which says nothing of where the next begins. Then it is uniform.

    Parameters
    ----------
    n_components : int
        The number of states.
    family, covariance_type
        The emissions, as in Mixture.
    formula, shared, ridge
        As in MixtureOfExperts. With a formula, each state is a regression (a switching regression).
    missing : {"raise", "drop"}
        Whether a row that has a response and lacks a covariate is refused, or taken as a step that was not observed.
    n_mix : int
        With more than 1, each state emits from a mixture of that many.
    initial : "estimated", "stationary", "uniform", or probabilities to hold fixed
    start : dict of some or all parameters, or a state for each row
        A transition that starts at exactly zero is ruled out, and is not counted as a parameter.
    prior : True for weak priors on the transitions, and on the emissions that have one
    n_init, max_iter, tol, accelerate, fixed, weight_type, warm_start, missing_values, random_state, n_jobs, verbose
        As in GaussianMixture.

    Attributes
    ----------
    params_ : dict
        initial, transition, and the parameters of the emissions.
    initial_, transition_, stationary_distribution_, expected_stays_ : array
    log_likelihood_, n_parameters_, converged_, history_
        As for every model.

    References
    ----------
    Baum, L. E., Petrie, T., Soules, G. and Weiss, N. (1970). A maximization technique occurring in the statistical
    analysis of probabilistic functions of Markov chains. Annals of Mathematical Statistics, 41, 164-171.

    Rabiner, L. R. (1989). A tutorial on hidden Markov models and selected applications in speech recognition.
    Proceedings of the IEEE, 77, 257-286.

    Examples
    --------
    >>> import emkit as em
    >>> counts = [[1], [0], [2], [1], [14], [11], [15], [12], [1], [2], [0]]
    >>> em.HMM(2, family="poisson").fit(counts).predict(counts).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0]
    """

    n_components: int = 2
    family: Any = "gaussian"
    _: KW_ONLY
    covariance_type: str = "auto"
    formula: str | None = None
    shared: Sequence[str] | None = None
    ridge: float = 0.0
    n_mix: int = 1
    initial: Any = "estimated"
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Any = None
    fixed: Mapping[str, Any] | None = None
    prior: Any = None
    weight_type: str = "auto"
    warm_start: bool = False
    missing: str = "raise"
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    spec = ModelSpec(
        name="HMM",
        unit="sequence",
        takes=("sample_weight", "labels", "groups", "lengths"),
        lacks=dict.fromkeys(("startprob_", "transmat_", "covars_", "emissionprob_", "lambdas_"), _OF_HMMLEARN),
        view=ChainView,
        selection=ComponentSelection,
        scikit_tags=("allow_nan",),
        flags=("family", "interval", "covariance", "group", "formula", "shared", "ridge", "prior", "drop-incomplete"),
        usual_sizes="1-9",
    )

    icl = attributes.icl
    profile = attributes.profile
    label_names_ = property(attributes.label_names)
    family_ = property(attributes.family)
    columns_ = property(attributes.columns)
    levels_ = property(attributes.levels)
    means_ = property(attributes.means)

    def _formulas(self, names: Sequence[str]) -> Formulas | None:
        return assembly.formulas_of(self.get_params(), names)

    def _observe(self, X: Any, given: Mapping[str, Any], again: bool = False) -> Observations:
        assembly.n_states(self.n_components)
        observed = super()._observe(X, given, again)
        y = given.get("y")
        n_rows = observed.arrangement.n_given if observed.arrangement and not observed.out_of_core else observed.n_rows
        if y is not None and (np.size(y) != n_rows or np.sum(np.asarray(y) == 1) == n_rows > 1):
            raise InputError(f"The second argument is y, which is ignored. {_BY_NAME}")
        return observed

    def _columns_wanted(self, names: list[str]) -> list[str] | None:
        return planning.wanted_columns(self.family, self._formulas(names), names)

    def _encode(self, observed: Observations) -> Encoded:
        formulas = self._formulas(observed.table.names or [])
        n_mix = settings.whole("n_mix", self.n_mix, 1, limits.MOST_STATES)
        return by_family_setting(
            observed, assembly.n_states(self.n_components), self.get_params(), formulas, n_mix=n_mix
        )

    def _build(self, encoding: FamilyEncoding) -> Model:
        return assembly.build(encoding, self.get_params())

    def _check(self, fitted: AnyFitted, data: Rows, observed: Observations) -> None:
        estimation.check(fitted, data, observed)
        assembly.require_a_path(fitted.model.loosest_chain, data, observed.table)

    def _start(self, fitted: AnyFitted, data: Rows, observed: Observations, rng: np.random.Generator) -> Params:
        given = estimation.start_params(self.start, fitted.model.family)
        if fitted.model.steady:  # The fitted `initial` is then a result, and comes along in `params_`.
            given.pop("initial", None)
        return estimation.completed_start(fitted, given, data, observed)

    def _conclude(self, fitted: AnyFitted) -> AnyFitted:
        assert fitted.observed is not None
        assert fitted.result is not None
        from_one = bool(starts_of(fitted.observed.rows).sum() == 1)
        n_sequences = float(fitted.result.attached().state.stats.firsts.sum())
        return replace(fitted, facts={"from_one_sequence": from_one, "n_sequences": n_sequences})

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        encoding = estimation.restored_encoding(saved, own, self.n_components, self._formulas(saved["names"] or []))
        fitted = self._rebuilt(encoding, saved["params"])
        n_sequences = saved.get("n_sequences")
        n_sequences = None if n_sequences is None else settings.amount("n_sequences", n_sequences)
        facts = {"from_one_sequence": bool(saved["from_one_sequence"]), "n_sequences": n_sequences}
        return replace(fitted, facts=facts)

    def _log_likelihood(self, problem: Problem, new: bool = True, initial: Any = "auto") -> float:
        fitted = self._fitted
        chain = assembly.chain_on(fitted, initial if new else "fitted", problem)
        return problem.total(partial(fitted.model.log_likelihood, fitted.params, chain=chain))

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
        self,
        X: Any,
        lengths: Any,
        groups: Any,
        time: Any,
        initial: Any,
        labels: Any = None,
        misplaced: tuple[Any, ...] = (),
    ) -> tuple[Recursions, Sequenced]:
        if misplaced:
            raise InputError(f"Only X goes by position. {_BY_NAME}")
        fitted = self._fitted
        sequenced = self._sequenced(X, lengths=lengths, groups=groups, time=time)
        table = sequenced.table
        known = None if labels is None else self._known_states(sequenced, labels)
        rows = fitted.rows(table, Rows(table.values, labels=known, sequence_starts=sequenced.sequence_starts))
        chain = assembly.chain_on(fitted, initial, Problem(fitted.model, rows, fitted.space))
        recursions = fitted.model.recursions(fitted.params, rows, chain)
        assembly.require_a_path(recursions.chain, rows, table)
        return recursions, sequenced

    def _known_states(self, sequenced: Sequenced, labels: Any) -> Array | None:
        observed = Observations.read(sequenced, {"labels": labels}, self._fitted.settings)
        given = observed.label_names
        names = self._fitted.encoding.label_names or []
        if given is None or observed.rows.labels is None:
            return observed.rows.labels
        if unknown := [name for name in given if name not in names]:
            others = f" or among {names}" if names else ""
            raise InputError(f"labels must be the states' numbers{others}, but one is {unknown[0]!r}.")
        return np.array([*map(names.index, given), -1])[observed.rows.labels]

    @row_by_row(a_label)
    def predict(
        self,
        X: Any,
        *misplaced: Any,
        lengths: Any = None,
        groups: Any = None,
        time: Any = None,
        initial: Any = "auto",
        labels: Any = None,
    ) -> Array:
        """Find the most probable path (Viterbi). It need not pass through each step's most probable state.

        Parameters
        ----------
        X, lengths, groups, time
            As in `fit`.
        initial : str or array
            Where the sequences start.
        labels : array, optional
            The states that are known.

        Returns
        -------
        array of int
        """
        recursions, sequenced = self._recursions(X, lengths, groups, time, initial, labels, misplaced)
        return sequenced.restored(recursions.path())

    def fit_predict(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Array:
        """Fit the model, and find the most probable path.

        Parameters
        ----------
        X, y, sample_weight, lengths, groups, time
            As in `fit`.

        Returns
        -------
        array of int
        """
        marks = {"lengths": lengths, "groups": groups, "time": time}
        return self.fit(X, y, sample_weight, **marks).predict(X, **marks)

    @row_by_row(by_component)
    def predict_proba(
        self,
        X: Any,
        *misplaced: Any,
        lengths: Any = None,
        groups: Any = None,
        time: Any = None,
        initial: Any = "auto",
        labels: Any = None,
    ) -> Array:
        """Compute the smoothed probabilities of the states, given the whole of each sequence.

        Parameters
        ----------
        X, lengths, groups, time
            As in `fit`.
        initial : str or array
            Where the sequences start.
        labels : array, optional
            The states that are known.

        Returns
        -------
        array, rows x states
        """
        recursions, sequenced = self._recursions(X, lengths, groups, time, initial, labels, misplaced)
        return sequenced.restored(recursions.smoothed())

    @row_by_row(by_component)
    def filter(
        self, X: Any, *misplaced: Any, lengths: Any = None, groups: Any = None, time: Any = None, initial: Any = "auto"
    ) -> Any:
        """Compute the filtered probabilities of the states, given each row and those before it.

        Parameters
        ----------
        X, lengths, groups, time
            As in `fit`.
        initial : str or array
            Where the sequences start.

        Returns
        -------
        array or pandas.DataFrame, rows x states
            If the rows have times, a frame with those as its index.
        """
        recursions, sequenced = self._recursions(X, lengths, groups, time, initial, misplaced=misplaced)
        return by_row(np.exp(recursions.filtered()[0]), sequenced, X, ChainView(self).component_names())

    @row_by_row(a_number)
    def score_samples(
        self, X: Any, *misplaced: Any, lengths: Any = None, groups: Any = None, time: Any = None, initial: Any = "auto"
    ) -> Array:
        """Compute the log-density of each row given those before it. They add up to the log-likelihood.

        Parameters
        ----------
        X, lengths, groups, time
            As in `fit`.
        initial : str or array
            Where the sequences start.

        Returns
        -------
        array
        """
        recursions, sequenced = self._recursions(X, lengths, groups, time, initial, misplaced=misplaced)
        return sequenced.restored(recursions.predictive())

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        time: Any = None,
        initial: Any = "auto",
    ) -> float:
        """Compute the mean log-likelihood per row.

        Parameters
        ----------
        X, y, sample_weight, lengths, groups, time
            As in `fit`.
        initial : str or array
            Where the sequences start.

        Returns
        -------
        float
        """
        problem, _ = self._new_problem(
            X, {"y": y, "sample_weight": sample_weight, "lengths": lengths, "groups": groups, "time": time}
        )
        return self._log_likelihood(problem, initial=initial) / problem.n

    def online_filter(self, initial: Any = "auto") -> OnlineFilter:
        """Make a filter that takes one sequence as it arrives, at a constant cost for each row.

        Parameters
        ----------
        initial : str or array
            Where the sequence starts.

        Returns
        -------
        OnlineFilter
        """
        return OnlineFilter(copy.copy(self), initial)

    def forecast(
        self, X: Any, horizon: int = 1, *, level: float = 0.95, time: Any = None, initial: Any = "auto"
    ) -> Forecast:
        """Forecast the steps after a sequence.

        Parameters
        ----------
        X : array or data frame
            One sequence.
        horizon : int
        level : float
            Of the intervals.
        time : str, array or False, optional
            As in `fit`.
        initial : str or array
            Where the sequence starts.

        Returns
        -------
        Forecast
            For each step, the probabilities of the `states`, and each column's `mean`, `lower` and `upper`. If X
            has times, these are frames with the times to come as their index.
        """
        online = self.online_filter(initial)
        online.follow(self._sequenced(X, time=time))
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
        """Draw a new sequence, or several.

        Parameters
        ----------
        n_samples : int
        random_state : int or generator, optional
        lengths : list of int, optional
            Of several sequences, in place of `n_samples`.
        initial : str or array
            Where they start.
        given : data frame, optional
            For a model with a formula: the covariates. A response is drawn for each row.

        Returns
        -------
        rows : array or data frame
        states : array of int
        """
        fitted = self._fitted
        encoding = fitted.encoding
        if (given is None) != (encoding.design is None):
            raise InputError("given= has the covariates to draw for. A model with a formula needs it, and no other.")
        like = None if given is None else encoding.unobserved(encoding.conditioned_on(given))
        n_rows = limits.count("n_samples", n_samples, encoding.n_features) if like is None else len(like)
        if like is None and lengths is not None:
            n_rows = limits.count(
                "the sum of lengths", int(read_lengths(lengths).sum(dtype=float)), encoding.n_features
            )
        sequence_starts = starts_from(n_rows if lengths is None else lengths, n_rows)
        chain = assembly.chain_for(fitted, initial)
        rows = fitted.model.sample(fitted.params, chain, sequence_starts, self._generator(random_state), like)
        return encoding.as_data(rows), rows.labels

    def sample_paths(
        self,
        X: Any,
        n_paths: int = 1,
        random_state: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        time: Any = None,
        initial: Any = "auto",
    ) -> Array:
        """Draw paths of states from their joint distribution given the data.

        Parameters
        ----------
        X, lengths, groups, time
            As in `fit`.
        initial : str or array
            Where the sequences start.
        n_paths : int
        random_state : int or generator, optional

        Returns
        -------
        array of int, paths x rows
        """
        recursions, sequenced = self._recursions(X, lengths, groups, time, initial)
        rng = self._generator(random_state)
        n_paths = limits.count("n_paths", n_paths, len(sequenced.table.values))
        return sequenced.restored(recursions.drawn_paths(n_paths, rng).T).T

    def impute(
        self,
        X: Any,
        *,
        draw: bool = False,
        random_state: Any = None,
        lengths: Any = None,
        groups: Any = None,
        time: Any = None,
        initial: Any = "auto",
    ) -> Any:
        """Replace each missing value or interval, given the whole of its sequence.

        Parameters
        ----------
        X, lengths, groups, time
            As in `fit`.
        initial : str or array
            Where the sequences start.
        draw : bool
            Whether to draw at random, rather than take the mean. Each call then draws the parameters too.
        random_state : int or generator, optional

        Returns
        -------
        A copy of X, of the same type
        """
        rng = self._generator(random_state) if settings.switch("draw", draw) else None
        drawn = self._at_drawn_parameters(rng)
        fitted = drawn._fitted
        recursions, sequenced = drawn._recursions(X, lengths, groups, time, initial)
        posterior = recursions.smoothed() if rng is None else np.eye(recursions.k)[recursions.drawn_paths(1, rng)[0]]
        filled = impute(fitted.model.family, fitted.params, recursions.data, posterior.__getitem__, None, rng)
        if (design := fitted.encoding.design) is not None and design.formulas.inputs:
            is_unknown = np.isnan(sequenced.table.of_columns(design.formulas.inputs).values).any(axis=1, keepdims=True)
            filled = np.where(is_unknown, np.nan, filled)  # Without covariates, a response has no mean.
        filled = sequenced.restored(filled)
        if not is_list_of_sequences(X):
            return self._filled_sequence(X, filled, groups, time)
        owners = np.cumsum(starts_of(recursions.data)) if sequenced.owners is None else sequenced.owners
        pieces = np.split(filled, 1 + np.flatnonzero(np.diff(owners)))
        return [self._filled_sequence(part, piece, None, time) for part, piece in zip(X, pieces, strict=True)]

    def _filled_sequence(self, part: Any, filled: Array, groups: Any, time: Any) -> Any:
        given = as_column(part) if np.ndim(part) == 1 else part
        wanted = reading.measured_columns(self._fitted.encoding, given, groups, time)
        result = self._fitted.encoding.filled(given, self._table(as_table(given, wanted)), filled)
        return result if given is part else result[:, 0]
