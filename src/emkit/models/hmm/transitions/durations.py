"""A semi-Markov chain: a stay lasts one step plus a negative binomial number, and `transition` says what follows it.

The chain remembers the age of its stay, and so is Markov again (Langrock and Zucchini, 2011). Each state has as many
ages as its stays can reach. A sequence begins with a new stay, and its last one is cut short.
"""

import numpy as np
from scipy.special import betainc

from emkit import limits
from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families.univariate.newton import Local, Scales
from emkit.models.hmm.transitions.base import ChainStats, Transitions, held
from emkit.models.hmm.transitions.chain import Chain, PathCounts, stationary
from emkit.parameters import Metric, Positive, Simplex

MEANS = "duration_means"
SIZES = "duration_sizes"
_NEGLIGIBLE = -30.0  # The log-probability of a stay so long that the older ones may be taken together.
_FEW_STAYS = 1e-9
_LEAST_EXCESS = 1e-6
_MOST_SIZE = 1e4  # It stands for the Poisson.
_FOR_EVER = np.array([[0.0, 0.0], [1.0, 1.0]])


def _finite(means: Array, sizes: Array) -> tuple[Array, Array]:
    """The means' excess over 1, and the sizes. The verdict looks very far from a fit."""
    return np.clip(means - 1, 1e-100, 1e100), np.clip(sizes, 1e-100, 1e12)


def log_probabilities(means: Array, sizes: Array, longest: int) -> Array:
    """States x lengths from 1."""
    excess, sizes = (own[:, None] for own in _finite(means, sizes))
    counts = np.maximum(np.arange(longest) - 1, 0)
    logs = np.log(excess / (excess + sizes)) + np.log((sizes + counts) / (1 + counts))
    logs[:, :1] = -sizes * np.log1p(excess / sizes)
    return logs.cumsum(axis=1)  # From the first, and each one's ratio to the one before.


def _log_ages(means: Array, sizes: Array, n_ages: int) -> Array:
    """States x 2 x ages: the log-probabilities that a stay ends, and that it goes on."""
    logs = log_probabilities(means, sizes, n_ages)
    excess, sizes = _finite(means, sizes)
    failure = excess / (excess + sizes)
    tail = betainc(n_ages, sizes, failure)
    ratio = np.clip(failure * (n_ages - 1 + sizes) / n_ages, 1e-300, 1 - 1e-9)
    # Where the tail underflows, it is all but a geometric series.
    beyond = np.where(tail > 1e-280, np.log(tail + 1e-300), logs[:, -1] + np.log(ratio / (1 - ratio)))
    backwards = np.concatenate([beyond[:, None], logs[:, ::-1]], axis=1)
    at_least = np.logaddexp.accumulate(backwards, axis=1)[:, ::-1]
    return np.stack([logs, at_least[:, 1:]], axis=1) - at_least[:, None, :-1]


class _AtLeastOne(Positive):
    """Its excess over 1 is what is positive."""

    requirement = "be at least 1"
    limits = (1.0, np.inf)

    def inside(self, value: Array) -> bool:
        return super().inside(value - 1)

    def on_edge(self, value: Array) -> Array:
        return value - 1 < 2 * _LEAST_EXCESS

    def inward(self, value: Array) -> Array:
        return np.ones(self.shape)

    def moved(self, value: Array, z: Array) -> Array:
        return 1 + super().moved(value - 1, z)

    def slope(self, value: Array, moved: Array) -> Array:
        return moved - 1


class NegativeBinomialStays(Transitions):
    """With mean m and size r, the variance of a stay is (m - 1) + (m - 1)² / r. A size of 1 makes it geometric."""

    exact_m_step = False
    takes_newton_steps = True
    description = "negative binomial durations"

    def __init__(self, allowed: Array, pseudocount: float) -> None:
        super().__init__(allowed, pseudocount, {})
        k = self.n_states
        placeholders = np.where(self.absorbing, 2.0, np.nan)
        self.parameters = {
            **self.parameters,
            "transition": Simplex((k, k)).holding(np.where(self.allowed, np.nan, np.diag(self.absorbing))),
            MEANS: held(_AtLeastOne(k), placeholders),
            SIZES: held(Positive(k, floor=1 / _MOST_SIZE, ceiling=_MOST_SIZE), placeholders),
        }
        self.work_per_row += 5000 * k

    @property
    def forgets(self) -> bool:
        return False

    def chain(self, params: Params, rows: Rows) -> Chain:
        logs = log_probabilities(params[MEANS], params[SIZES], limits.MOST_AGES)
        n_ages = np.maximum(limits.MOST_AGES - (logs[:, ::-1] > _NEGLIGIBLE).argmax(axis=1), 2)
        return self._with_ages(params, n_ages)

    def lengthened(self, params: Params, counts: PathCounts) -> Chain | None:
        """A chain with more ages, if the data insist on a stay far longer than any that the parameters expect."""
        assert counts.ages is not None
        n_ages = np.array([own.shape[1] for own in counts.ages])
        are_reached = np.array([own[:, -1].sum() for own in counts.ages]) > _FEW_STAYS
        are_short = are_reached & (n_ages < limits.MOST_AGES) & ~self.absorbing
        return self._with_ages(params, np.minimum(n_ages << are_short, limits.MOST_AGES)) if are_short.any() else None

    def _with_ages(self, params: Params, n_ages: Array) -> Chain:
        ages = np.exp(_log_ages(params[MEANS], params[SIZES], n_ages.max()))
        by_state = zip(ages, n_ages, self.absorbing, strict=True)
        own = tuple(_FOR_EVER if is_absorbing else chances[:, :n] for chances, n, is_absorbing in by_state)
        return Chain(self.initial(params), self.typical(params), ages=own)

    def typical(self, params: Params) -> Array:
        return np.ascontiguousarray(params["transition"])

    def long_run(self, params: Params) -> Array:
        times = stationary(params["transition"]) * params[MEANS]
        return times / times.sum()

    def expected_stays(self, params: Params) -> Array:
        return np.where(self.absorbing, np.inf, params[MEANS])

    def duration_probabilities(self, params: Params, longest: int) -> Array:
        return np.exp(log_probabilities(params[MEANS], params[SIZES], longest)) * ~self.absorbing[:, None]

    def profile(self, params: Params) -> list[tuple[str, Array]]:
        excess = np.where(self.absorbing, np.nan, params[MEANS] - 1)
        return [*super().profile(params), ("sd of a stay", np.sqrt(excess + excess**2 / params[SIZES]))]

    def entry_label(self, name: str, index: tuple[int, ...], states: list[str]) -> str | None:
        if name == "transition":
            is_shown = self.allowed[index] and self.allowed[index[0]].sum() > 1
        else:
            is_shown = name == "initial" or not self.absorbing[index]
        return super().entry_label(name, index, states) if is_shown else None

    def _scales(self) -> Scales:
        """Newton steps are taken in the logs of the sizes, and of the means' excess over 1."""
        means = self.parameters[MEANS]
        excess = held(Positive(means.shape, floor=_LEAST_EXCESS), np.where(means.free, np.nan, 1.0))
        return Scales({MEANS: excess, SIZES: self.parameters[SIZES]}, {})

    def statistics(self, params: Params, rows: Rows, chain: Chain, counts: PathCounts) -> Local:
        assert counts.ages is not None
        by_age = np.zeros((self.n_states, 2, max(own.shape[1] for own in counts.ages)))
        for state in np.flatnonzero(~self.absorbing):
            by_age[state, :, : counts.ages[state].shape[1]] = counts.ages[state]

        def q(at: Params) -> Array:
            return np.sum(by_age * _log_ages(at[MEANS] + 1, at[SIZES], by_age.shape[2]), axis=(1, 2))

        return Local.measured(q, _shifted(params, -1), self._scales())

    def maximize(self, params: Params, stats: ChainStats) -> Params:
        stepped = _shifted(stats.of_transitions.stepped(), 1)
        return super().maximize(params, stats) | stepped | {MEANS: self.parameters[MEANS].impose(stepped[MEANS])}

    def gradient(self, params: Params, stats: ChainStats) -> Params:
        return super().gradient(params, stats) | stats.of_transitions.gradient(_shifted(params, -1))

    def shorten(self, previous: Params, params: Params) -> Params:
        return _shifted(self._scales().halved(_shifted(previous, -1), _shifted(params, -1)), 1)

    def step_metric(self, params: Params) -> Metric:
        """Once the size is well past the mean, a stay is all but Poisson, and the size hardly matters."""
        excess = params[MEANS] - 1
        weight = 1 / np.sqrt(self.n_states * params[MEANS])
        of_sizes = weight * excess / (excess + params[SIZES]) / params[SIZES]
        of_means = weight / np.sqrt(excess * params[MEANS] + _LEAST_EXCESS)
        return super().step_metric(params) | {MEANS: of_means.__mul__, SIZES: of_sizes.__mul__}

    def from_markov(self, params: Params) -> Params:
        """The same chain as a homogeneous one, whose stays are geometric."""
        own = {"initial": np.maximum(params["initial"], 1e-4), "transition": params["transition"] + 1e-4}
        own |= self._start(0.999 * params["transition"])
        return {name: self.parameters[name].impose(value) for name, value in own.items()}

    def _start(self, transition: Array) -> Params:
        return {MEANS: 1 / (1 - transition.diagonal()), SIZES: np.ones(self.n_states)}


def _shifted(params: Params, by: float) -> Params:
    return {MEANS: params[MEANS] + by, SIZES: params[SIZES]}
