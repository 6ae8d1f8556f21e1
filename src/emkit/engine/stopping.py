"""When to stop, and why.

EM's gains shrink long before it arrives, so the last gain says little. We stop when what is projected
to remain is small, both of the objective and of the scaled parameters; the first rounds to zero earlier.
"""

import math
from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from emkit.engine.numerical.second_order import PLAIN_STEPS
from emkit.engine.problem import Problem
from emkit.engine.run import EMRun

_GAIN_LEFT = 1e-7
_TRIFLE = 1e-5
_PATIENCE = 25
_SLOWEST = 1e3  # The stretch to assume while none has been measured.


class StopReason(StrEnum):
    """Why the iterations ended. Each equals its name in lower case."""

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    CALLBACK = "callback"
    OBJECTIVE_FELL = "objective_fell"
    NOT_FINITE = "not_finite"
    BROKEN_CONSTRAINT = "broken_constraint"
    TOO_NOISY = "too_noisy"
    ONLINE = "online"

    @property
    def explanation(self) -> str:
        return _WORDS[self][0]

    @property
    def advice(self) -> str:
        return _WORDS[self][1]


_WORDS = {
    StopReason.CONVERGED: ("The iterations converged.", ""),
    StopReason.MAX_ITER: ("The fit did not converge within max_iter iterations.", "Raise max_iter."),
    StopReason.CALLBACK: ("The callback stopped the fit before it converged.", "Fit again, starting from its result."),
    StopReason.OBJECTIVE_FELL: (
        "A step lowered the objective, which EM never does.",
        "If the model is your own, run emkit.check on it. Otherwise the data have too few digits for so narrow a "
        "component: subtract their offset, or use the Gaussian family.",
    ),
    StopReason.NOT_FINITE: ("A step led to an objective that is not finite.", "Try another start, or a prior."),
    StopReason.BROKEN_CONSTRAINT: ("An M-step broke a constraint.", "Run emkit.check on the model."),
    StopReason.TOO_NOISY: ("The Monte Carlo error hides the steps that are left.", "Raise tol."),
    StopReason.ONLINE: (
        "partial_fit sees each row once, and so comes only near to the maximum.",
        "For a likelihood and standard errors, fit all the rows, starting from its result.",
    ),
}


class ProjectedRule:
    """Converged when the projected gain and the projected change are both small."""

    def __init__(self, gain: float, change: float) -> None:
        self.gain = gain
        self.change = change
        self.memory = math.inf, 0.0
        """The shortest step so far, and the number of idle iterations in a row."""

    @classmethod
    def default(cls, problem: Problem) -> ProjectedRule:
        """Where passes are dear it is looser, though still a hundredth of a standard error at most."""
        looser = min(max(problem.n / 1e4, 1), 100)
        return cls(_GAIN_LEFT * looser, problem.model.precision * looser)

    def __call__(self, run: EMRun) -> bool:
        if run.n_iter == 0:
            return False
        if run.step_length == 0:
            return True
        noise = 4 * run.problem.rounding(run.state.objective)
        gain = max(abs(run.plain_gain) - noise, 0.0)
        if gain * run.stretch <= self.gain and run.step_length * run.stretch <= self.change:
            return True
        # Where only noise is left, as from a numerical M-step, neither the gains nor the steps make any progress.
        shortest, n_idle = self.memory
        since_idle = run.history[-1] - run.history[max(run.n_iter - int(n_idle) - 1, 0)]
        is_level = gain == 0 or abs(since_idle) < _PATIENCE * noise or _jitters(run.history[-_PATIENCE:], noise)
        n_idle = n_idle + 1 if is_level and run.step_length >= shortest else 0
        self.memory = min(shortest, run.step_length), n_idle
        return n_idle >= _PATIENCE


def _jitters(recent: list[float], noise: float) -> bool:
    """Whether the objective goes up and down by a trifle, as when huge coefficients cancel."""
    return recent[-1] <= max(recent[:-1]) + noise and max(recent) - min(recent) < _TRIFLE


def ascent_gained_nothing(run: EMRun) -> bool:
    """For a model with an ascent of its own. EM's steps tell nothing there: they vanish wherever a variance is zero."""
    gain = run.history[-1] - run.history[-2] if run.n_iter > PLAIN_STEPS else math.inf
    return gain < _GAIN_LEFT / 10 + 1e3 * run.problem.rounding(run.state.objective)


class GainLeftRule:
    """For a fit of which only the objective is wanted: it is projected to gain under `tol`."""

    def __init__(self, tol: float) -> None:
        self.tol = tol

    def __call__(self, run: EMRun) -> bool:
        return run.n_iter > 0 and abs(run.plain_gain) * min(run.stretch, _SLOWEST) <= self.tol


class LastGainRule:
    """scikit-learn's rule: one more step after the gain per observation has dropped under `tol`."""

    def __init__(self, tol: float, earlier: Sequence[float] = ()) -> None:
        self.tol = tol
        self.earlier = earlier
        """The last two objectives of a fit that this one may go on from."""

    def __call__(self, run: EMRun) -> bool:
        history = run.history[-3:]
        if run.n_iter == 1 and len(self.earlier) == 2 and math.isclose(self.earlier[1], history[0], rel_tol=1e-9):
            history = [self.earlier[0], *history]
        return len(history) == 3 and abs(history[1] - history[0]) < self.tol * run.problem.n


class SlowGainRule:
    """The last few iterations have gained under `tol` each, per observation.

    It is for models with a parameter for every row, a few of which are always still on their way to a boundary.
    """

    def __init__(self, tol: float) -> None:
        self.tol = tol

    def __call__(self, run: EMRun) -> bool:
        return run.n_iter >= 3 and run.history[-1] - run.history[-4] < 3 * self.tol * run.problem.n


class LastShiftRule:
    """scikit-learn's rule for k-means: the last step's squared length is at most `tol`, or mere rounding."""

    def __init__(self, tol: float) -> None:
        self.tol = tol

    def __call__(self, run: EMRun) -> bool:
        if run.previous is None:
            return False
        now, before = (run.problem.space.flatten(state.params) for state in (run.state, run.previous))
        unchanged = abs(run.plain_gain) <= run.problem.rounding(run.state.objective)
        return bool(np.sum((now - before) ** 2) <= self.tol + unchanged * 1e-24 * np.sum(now**2))
