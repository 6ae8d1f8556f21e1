"""Where a run has ended, and the best that it could have done."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.engine import EMRun, Result, SearchBudget, Settings, State, StopReason
from emkit.errors import InferenceError
from emkit.explorer.run import MOST_ITERATIONS, Setting
from emkit.inference.analysis import Analysis, quick_finding
from emkit.inference.observed_information import em_map_jacobian


def is_sound(setting: Setting, state: State) -> bool:
    return not setting.model.spurious(state.params, state.stats, setting.sample.rows)


@lru_cache(maxsize=64)
def best(setting: Setting) -> float | None:
    """The objective that a default fit's search reaches, unless all that it finds have collapsed."""
    if setting.rules.accelerate:
        return best(setting.under(accelerate=False))
    limits = Settings(MOST_ITERATIONS, accelerate=setting.model.smooth)
    state = setting.model.search(setting.problem, limits, SearchBudget(), {}, np.random.default_rng(0)).state
    return state.objective if is_sound(setting, state) else None


def described(setting: Setting, params: Params) -> dict[str, Any]:
    problem = setting.problem
    run = EMRun(problem, params)
    stop_reason = StopReason.CONVERGED if run.step_length < 1e-5 else StopReason.MAX_ITER
    result = Result(run.state, np.array(run.history), stop_reason)
    analysis = Analysis(problem, result, quick_finding(problem, result))
    verdict = analysis.diagnosis.verdict
    ending: dict[str, Any] = {"verdict": verdict, "reason": analysis.diagnosis.reason}
    if verdict == "degenerate":
        ending["emptied"] = bool(run.state.stats.counts.min() < 1e-9 * problem.n)
    if verdict == "maximum" and setting.model.smooth and setting.rules.k > 1:
        with suppress(InferenceError):
            ending |= {"rate": _slowest_rate(analysis), "missing": analysis.information("auto").rate}
    return ending


def _slowest_rate(analysis: Analysis) -> float:
    """Measured by plain steps from all around the maximum. A run's own last steps would not do after a jump."""
    return float(np.abs(np.linalg.eigvals(em_map_jacobian(analysis.likelihood))).max())
