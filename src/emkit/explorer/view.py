"""The numbers that the page draws for one position.

The objective is what the rules climb: the mixture's or the classification's log-likelihood, plus any log-prior.
"""

from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.explorer import endings
from emkit.explorer.run import Position, Setting
from emkit.families.gaussian.moments import diagonals, matrices
from emkit.presentation.histogram import outline

_ALONG = np.linspace(-0.5, 2.25, 23)  # In steps. It has 0, 1 and 2.


def described(setting: Setting, position: Position) -> dict[str, Any]:
    params = position.params
    objective = setting.problem.evaluate(params).objective
    view = {"objective": objective, "best": endings.best(setting), **_shapes(setting, params)}
    view["sds"] = np.sqrt(diagonals(params["covariances"]))
    if position.held is not None:
        lower_bound = _LowerBound(setting, position.held)
        view["bound"] = lower_bound(params)
        view["gap"] = max(objective - view["bound"], 0.0)
        view["shares"] = _responsibilities(setting, position.held, setting.sample.drawn).round(3)
        if position.after != "end":
            view |= _step(setting, position.held, params if position.after == "m" else None, lower_bound)
    return view | ({"ending": endings.described(setting, params)} if position.after == "end" else {})


class _LowerBound:
    """On the objective, with the responsibilities as they are at `held`."""

    def __init__(self, setting: Setting, held: Params) -> None:
        self.model = setting.model
        self.rows = setting.sample.rows
        self.responsibilities = _responsibilities(setting, held, self.rows)
        self.entropy = -np.sum(self.responsibilities * np.log(np.maximum(self.responsibilities, 1e-300)))

    def __call__(self, params: Params) -> float:
        joint = self.model.log_joint(params, self.rows)
        joint[:, params["weights"] == 0] = 0  # Minus infinity, for a component that has no rows.
        return np.einsum("ic,ic->", self.responsibilities, joint) + self.entropy + self.model.log_prior(params)


def _responsibilities(setting: Setting, params: Params, rows: Rows) -> Array:
    posterior = setting.model.responsibilities(params, rows).T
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


def _step(setting: Setting, held: Params, reached: Params | None, lower_bound: _LowerBound) -> dict[str, Any]:
    """The objective and the bound along a path, on which `held` is at 0 and the M-step's result at 1.

    If a jump has `reached` further, the path turns there, and has its landing at 2.
    """
    problem = setting.problem
    stepped = problem.update(problem.evaluate(held))
    start, turn, landing = map(problem.space.flatten, (held, stepped, reached or stepped))
    jumped = not np.allclose(landing, turn, rtol=1e-12, atol=0)
    corners = (0, 1, 2) if jumped else (0, 1)
    lines = []
    for along in _ALONG[_ALONG <= 2] if jumped else _ALONG:
        origin, goal, share = (turn, landing, along - 1) if jumped and along > 1 else (start, turn, along)
        params = problem.space.unflatten((1 - share) * origin + share * goal)
        allowed = along in corners or (problem.space.inside(params) and not problem.space.under_floor(params))
        if allowed and (state := problem.attempt(params, check=False)):
            lines.append([along, state.objective, lower_bound(params)])
    columns = dict(zip(("along", "objective", "bound"), np.array(lines).T, strict=True))
    return {"slice": columns} | ({"jumped_from": stepped["means"]} if jumped else {})
