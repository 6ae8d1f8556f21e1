"""The numbers that the page draws for one position."""

from contextlib import suppress
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.engine import EMRun, Result, StopReason
from emkit.errors import InferenceError
from emkit.explorer.run import Position, Setting
from emkit.families.gaussian.moments import diagonals, matrices
from emkit.inference.analysis import Analysis, quick_finding
from emkit.models.mixture.bound import bound
from emkit.presentation.histogram import outline

_ALONG = np.linspace(-0.5, 2.25, 23)  # In steps. It has 0 and 1.


def described(setting: Setting, position: Position) -> dict[str, Any]:
    model = setting.model
    rows = setting.sample.rows
    params = position.params
    view = {"log_likelihood": model.log_likelihood(params, rows), **_shapes(setting, params)}
    view["sds"] = np.sqrt(diagonals(params["covariances"]))
    if position.held is not None:
        responsibilities = _responsibilities(setting, position.held, rows)
        found = bound(model, params, rows, responsibilities)
        view |= {"bound": found.lower_bound, "gap": max(found.divergence, 0.0)}
        view["shares"] = _responsibilities(setting, position.held, setting.sample.drawn).round(3)
        view["slice"] = _slice(setting, position.held, responsibilities, found.entropy)
    return view | ({"ending": _ending(setting, params)} if position.after == "end" else {})


def _responsibilities(setting: Setting, params: Params, rows: Rows) -> Array:
    posterior = setting.model.posterior(params, rows)
    return posterior if setting.model.smooth else np.eye(setting.rules.k)[posterior.argmax(axis=1)]


def _shapes(setting: Setting, params: Params) -> dict[str, Any]:
    if len(setting.sample.columns) == 2:
        pairs = zip(params["means"], matrices(params["covariances"]), strict=True)
        return {"ellipses": [[outline(*pair, share) for share in (0.5, 0.95)] for pair in pairs]}
    low, high = setting.sample.ranges[0]
    near = params["means"] + np.sqrt(params["covariances"]) * np.linspace(-4, 4, 41)  # A spike must show too.
    grid = np.unique(np.clip(np.r_[np.linspace(low, high, 160), near.ravel()], low, high))
    curves = np.exp(setting.model.log_joint(params, Rows(grid[:, None]))).T
    return {"grid": grid, "curves": curves, "total": curves.sum(axis=0)}


def _slice(setting: Setting, held: Params, responsibilities: Array, entropy: float) -> dict[str, Any]:
    """The likelihood and the bound, along the plain step from where the responsibilities are held."""
    problem = setting.problem
    model = setting.model
    rows = setting.sample.rows
    start = problem.space.flatten(held)
    step = problem.space.flatten(problem.update(problem.evaluate(held))) - start
    lines = []
    for along in _ALONG:
        params = problem.space.unflatten(start + along * step)
        if problem.space.inside(params) and diagonals(params["covariances"]).all():
            lower_bound = np.einsum("ic,ic->", responsibilities, model.log_joint(params, rows)) + entropy
            lines.append([along, model.log_likelihood(params, rows), lower_bound])
    return dict(zip(("along", "likelihood", "bound"), np.array(lines).T, strict=True))


def _ending(setting: Setting, params: Params) -> dict[str, Any]:
    problem = setting.problem
    run = EMRun(setting.problem, params)
    state = run.state
    lengths = [run.step_length]
    while len(lengths) < 30 and lengths[-1] > 1e-11:
        run.step()
        lengths.append(run.step_length)
    stop_reason = StopReason.CONVERGED if lengths[0] < 1e-5 else StopReason.MAX_ITER
    result = Result(state, np.array([state.objective]), stop_reason)
    analysis = Analysis(problem, result, quick_finding(problem, result))
    diagnosis = analysis.diagnosis
    ending: dict[str, Any] = {"verdict": diagnosis.verdict, "reason": diagnosis.reason}
    if diagnosis.verdict == "maximum" and problem.model.smooth and len(lengths) > 2:
        with suppress(InferenceError):
            ending |= {"rate": lengths[-2] / lengths[-3], "missing": analysis.information("auto").rate}
    return ending
