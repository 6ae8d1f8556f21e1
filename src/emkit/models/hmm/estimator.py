"""The hidden Markov model estimator: its settings and its fit. What a fitted one does is in `calls`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Params
from emkit.data import Rows
from emkit.data.cells.missing import MissingSetting, missing_in
from emkit.data.formulas import Formulas
from emkit.data.out_of_core import is_streamed
from emkit.encoding import Encoded, Observations, Sequenced, incomplete, planning
from emkit.encoding.time.finding import Timing
from emkit.engine import MAX_ITER, Model
from emkit.errors import InputError
from emkit.estimator import AnyFitted, Estimator, ModelSpec
from emkit.families import Family
from emkit.models.components import attributes, estimation
from emkit.models.components.sequences import starts_of
from emkit.models.hmm import assembly, feasibility, layout
from emkit.models.hmm.calls import decoding, drawing, dynamics, forecasting
from emkit.models.hmm.encoding import ChainEncoding, learned, specialised, with_covariates_filled
from emkit.models.hmm.selection import ChainSelection
from emkit.models.hmm.view import ChainView

_FLAGS = (
    "family", "interval", "covariance", "group", "formula", "shared", "ridge", "prior", "drop-incomplete", "initial",
    "transition-formula", "ar-order", "ar-form", "durations", "continuous-time", "moves", "misclassification",
    "exact-absorption",
)  # fmt: skip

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
    ar_order : int
        With 1 or more, each state is a Gaussian autoregression of all the columns on so many earlier rows. `shared`
        may then name "ar", "scales", and "intercepts" or "means".
    ar_form : {"intercept", "mean"}
        Whether the lags act on the values, or as in Hamilton's model on their deviations from their states' means.
    hold_back : int, optional
        How many complete rows a row must follow to count in the likelihood. By default, `ar_order`.
    transition_formula : str, optional
        Terms on which the moves depend, as in "~ x". A move has the covariates of the row that it enters.
    durations : {"geometric", "negative_binomial"}
        The distribution of the length of a stay. The second makes a hidden semi-Markov model.
    continuous_time : bool
        Whether the states change at constant rates between rows that are any `time` apart.
    moves : list of pairs of states, optional
        The only changes of state that can occur, as in [(0, 1), (1, 2)].
    misclassification : list of pairs of levels, optional
        Makes the states the levels of one column, which records them. A pair is a state, and another that it may be
        recorded as. With [], there are no errors. `moves` then goes by the levels too.
    exact_absorption : bool
        In continuous time: whether a move to a state that is never left, such as death, has a row at its exact time.
    initial : "auto", "estimated", "stationary", "uniform", or probabilities to hold fixed
        "auto" is "stationary" for an autoregression on one transition matrix without zeros, and else "estimated".
    start : dict of some or all parameters, or a state for each row
        A transition that starts at exactly zero is ruled out, and is not counted as a parameter.
    prior : True for weak priors on the transitions, and on the emissions that have one
    n_init, max_iter, tol, accelerate, fixed, weight_type, warm_start, missing_values, random_state, n_jobs, verbose
        As in GaussianMixture.

    Attributes
    ----------
    params_ : dict
        initial, transition, and the parameters of the emissions. In the place of transition there may be
        transition_coefficients or transition_rates, and beside it duration_means and duration_sizes.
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
    ar_order: int = 0
    ar_form: str = "intercept"
    hold_back: int | None = None
    transition_formula: str | None = None
    durations: str = "geometric"
    continuous_time: bool = False
    moves: Sequence[Sequence[Any]] | None = None
    misclassification: Sequence[Sequence[Any]] | None = None
    exact_absorption: bool = False
    initial: Any = "auto"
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
        selection=ChainSelection,
        scikit_tags=("allow_nan",),
        flags=_FLAGS,
        usual_sizes="1-9",
    )

    _log_likelihood = decoding.log_likelihood
    predict = decoding.predict
    fit_predict = decoding.fit_predict
    predict_proba = decoding.predict_proba
    filter = decoding.filter
    score_samples = decoding.score_samples
    score = decoding.score

    online_filter = forecasting.online_filter
    forecast = forecasting.forecast
    pseudo_residuals = forecasting.pseudo_residuals

    sample = drawing.sample
    sample_paths = drawing.sample_paths
    impute = drawing.impute

    initial_ = property(dynamics.initial)
    transition_ = property(dynamics.transition)
    generator_ = property(dynamics.generator)
    stationary_distribution_ = property(dynamics.stationary_distribution)
    expected_stays_ = property(dynamics.expected_stays)
    transition_matrices = dynamics.transition_matrices
    duration_probabilities = dynamics.duration_probabilities

    icl = attributes.icl
    profile = attributes.profile
    label_names_ = property(attributes.label_names)
    family_ = property(attributes.family)
    columns_ = property(attributes.columns)
    levels_ = property(attributes.levels)
    means_ = property(attributes.means)

    def _formulas(self, names: Sequence[str]) -> Formulas | None:
        return layout.formulas_of(self.get_params(), names)

    def _timing(self) -> Timing:
        return Timing(continuous=bool(self.continuous_time))

    def _observe(self, X: Any, given: Mapping[str, Any], again: bool = False) -> Observations:
        known = self._fitted.settings if again else self.get_params()
        layout.require_compatible(known)
        if known["continuous_time"] and is_streamed(X):
            raise InputError("With continuous_time, all the rows must be in memory, and these are streamed.")
        observed = super()._observe(X, given, again)
        y = given.get("y")
        n_rows = observed.arrangement.n_given if observed.arrangement and not observed.out_of_core else observed.n_rows
        if y is not None and (np.size(y) != n_rows or np.sum(np.asarray(y) == 1) == n_rows > 1):
            raise InputError(f"The second argument is y, which is ignored. {decoding.BY_NAME}")
        return observed

    def _columns_wanted(self, names: list[str]) -> list[str] | None:
        return planning.wanted_columns(self.family, self._formulas(names), names)

    def _complete(self, sequenced: Sequenced, again: bool = False) -> Sequenced:
        """A row is not dropped for the lack of a covariate that it does not need."""
        known = self._fitted.settings if again else self.get_params()
        names = sequenced.table.names
        if incomplete.drops(known) and names and (formulas := layout.formulas_of(known, names)):
            table = missing_in(known).applied(sequenced.table)
            sequenced = sequenced._replace(table=with_covariates_filled(table, formulas, sequenced.sequence_starts))
        return super()._complete(sequenced, again)

    def _encode(self, observed: Observations) -> Encoded:
        return learned(observed, self.get_params(), self._formulas(observed.table.names or []))

    def _build(self, encoding: ChainEncoding) -> Model:
        return assembly.build(encoding, self.get_params())

    def _check(self, fitted: AnyFitted, data: Rows, observed: Observations) -> None:
        estimation.check(fitted, data, observed)
        if self.exact_absorption:
            feasibility.require_absorptions(fitted.model, data, observed.table)
        feasibility.require_a_path(fitted.model, data, observed.table, fitted.model.transitions.loosest())

    def _start(self, fitted: AnyFitted, data: Rows, observed: Observations, rng: np.random.Generator) -> Params:
        model = fitted.model
        given = layout.without_diagonal(estimation.start_params(self.start, model.family), "start")
        if model.steady:  # The fitted `initial` is then a result, and comes along in `params_`.
            given.pop("initial", None)
        if model.recordings is not None and isinstance(self.start, Mapping | None):
            start = model.from_records(data) | fitted.space.read_valid(given, "start")
        elif given and given.keys() <= model.transitions.parameters.keys():
            start = fitted.space.read_valid(given, "start")
        else:
            start = estimation.completed_start(fitted, given, data, observed)
        return model.transitions.standardised(start)

    def _conclude(self, fitted: AnyFitted) -> AnyFitted:
        assert fitted.observed is not None
        assert fitted.result is not None
        from_one = bool(starts_of(fitted.observed.rows).sum() == 1)
        n_sequences = float(fitted.result.attached().state.stats.firsts.sum())
        return replace(fitted, facts={"from_one_sequence": from_one, "n_sequences": n_sequences})

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        layout.require_compatible(self.get_params())
        plain = estimation.restored_encoding(saved, own, self.n_components, self._formulas(saved["names"] or []))
        fitted = self._rebuilt(specialised(plain, self.get_params()), saved["params"])
        n_sequences = saved.get("n_sequences")
        n_sequences = None if n_sequences is None else settings.amount("n_sequences", n_sequences)
        facts = {"from_one_sequence": bool(saved["from_one_sequence"]), "n_sequences": n_sequences}
        return replace(fitted, facts=facts)
