"""Reasons to doubt the groups that a fit has found, even at a maximum."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.engine import Problem, Settings, State, begin, finish
from emkit.errors import FitError
from emkit.inference import criteria
from emkit.inference.verdict import listing

_HANDFUL = 10
_VALUES_PER_PARAMETER = 10
_WELL_ASSIGNED = 0.75
_EXAMINED_ROWS = 20_000


def of_components(problem: Problem, state: State) -> Iterator[str]:
    model: Any = problem.model
    noun = model.noun.lower()
    unit = model.unit_noun
    counts = state.stats.counts[: model.n_components]
    used = np.flatnonzero(counts > 0.5)
    size = problem.space.size
    n_values = problem.n * len(model.family.columns)
    if n_values < _VALUES_PER_PARAMETER * size and not model.variational:
        yield (
            f"The model has {size:,} parameters for {problem.n:,.0f} rows, which is more than they can bear. "
            "It may fit new rows much worse than these."
        )
    if len(used) < 2:
        return
    if (excess := _excess_over_one(problem, state)) >= 0:
        yield f"The fit is no better than one {noun}, whose BIC is lower by {excess:.1f}. There may be no groups."
    if small := [f"{noun} {c} has about {counts[c]:.0f}" for c in used if counts[c] < _HANDFUL - 0.5]:
        yield f"A {noun} of a handful of {unit}s may be chance, or outliers: {listing(small)}."
    table = _classification(model, state, problem.data)[np.ix_(used, used)]
    recalls = table.diagonal() / np.maximum(table.sum(axis=1), 1e-300) + (table.sum(axis=1) == 0)
    if recalls[worst := int(recalls.argmin())] < _WELL_ASSIGNED:
        rival = used[np.where(np.arange(len(used)) == worst, -1, table[worst]).argmax()]
        yield (
            f"The {noun}s overlap too much to assign {unit}s to them: only {recalls[worst]:.0%} of the {unit}s of "
            f"{noun} {used[worst]} would be put there, and most of the others in {noun} {rival}."
        )


def _classification(model: Any, state: State, data: Rows) -> Array:
    """Entry (a, b) is the expected number of rows that come from a and are assigned to b."""
    rows = data.spaced(_EXAMINED_ROWS) if data.sequence_starts is None else data[:_EXAMINED_ROWS]
    joint = model.log_joint(state.params, rows)
    responsibilities = np.exp(joint - np.logaddexp.reduce(joint, axis=1, keepdims=True))
    return (responsibilities.T * rows.weight_of_each) @ np.eye(joint.shape[1])[joint.argmax(axis=1)]


def _excess_over_one(problem: Problem, state: State) -> float:
    """How far BIC lies above that of a single component, or NaN if the two cannot be compared."""
    model: Any = problem.model
    held = any(constraint.fixed is not None for constraint in model.family.parameters.values())
    one = None if held or problem.data.labels is not None or not model.smooth else model.with_one_component()
    if one is None:
        return np.nan
    try:
        alone = Problem(one, problem.data)
        start = one.from_partition(alone.data, np.zeros(len(alone.data), int))
        params = finish(begin(alone, start), Settings(max_iter=100, tol=1e-3)).state.params
    except FitError:
        return np.nan
    log_likelihood = problem.total(partial(one.log_likelihood, params))
    n = model.n_informative(problem)
    own = criteria.bic(state.log_likelihood, problem.space.size, n)
    return own - criteria.bic(log_likelihood, alone.space.size, n)
