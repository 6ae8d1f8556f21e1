"""Parameters whose best value is infinite, as are the coefficients of a gate that separates its rows perfectly."""

from emkit.arrays import Array
from emkit.engine.problem import Problem, State


def escaped(problem: Problem, state: State, names: tuple[str, ...] | None = None) -> dict[str, Array]:
    """By parameter, the entries that have run off: it would cost to come back, and nothing to go on."""
    found: dict[str, Array] = {}

    def rise(name: str, change: Array) -> float:
        moved = problem.attempt(state.params | {name: state.params[name] + change})
        return moved.objective - state.objective if moved else -float("inf")

    for name, change, entries, plateau in problem.model.escapes(state.params, state.stats):
        if (names is not None and name not in names) or (name in found and (found[name] & entries).any()):
            continue
        free = plateau or rise(name, 9 * change) > -1e-6 - 1e3 * problem.rounding(state.objective)
        if free and rise(name, -change) < -1e-2:
            found[name] = found.get(name, False) | entries
    return found


def handicap(problem: Problem, state: State) -> float:
    """What the search holds against a fit: its gain from ties, and that one of its `wanted_finite` has run off."""
    names = problem.model.wanted_finite
    for_escape = problem.model.handicap if names and escaped(problem, state, names) else 0.0
    return for_escape + problem.model.gain_from_ties(state.params, state.stats)
