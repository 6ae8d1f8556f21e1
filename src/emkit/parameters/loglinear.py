"""Tables of probabilities whose logarithms follow a linear model.

The parameter is the table itself, as for a free simplex, so that look-ups, profiles and errors need know nothing of the
model. Its coefficients appear only in the M-step and in the chart.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.parameters.constraint import Chart
from emkit.parameters.simplex import Simplex

_MOST_NEWTON_STEPS = 100
_LONGEST_RISE = 1.5  # Of a logarithm. Up to 1.79, a Newton step on the Poisson likelihood cannot overshoot.
_LEAST_SHARE = 1e-14  # Of a table's counts, in every cell, so that the maximum is finite.
_TINY = 1e-300


def _span(matrix: Array) -> Array:
    """An orthonormal basis of its columns."""
    axes, lengths, _ = np.linalg.svd(matrix, full_matrices=False)
    return axes[:, lengths > 1e-9 * max(lengths.max(initial=0), 1)]


class LogLinear(Simplex):
    """Components x tables x cells. Each of the `designs` is components x cells x terms, for one table.

    A table with fewer cells than the others ends in zeros.
    """

    requirement = "be at least 0, sum to 1, and follow the model's log-linear form"

    def __init__(self, designs: Sequence[Array]) -> None:
        k = len(designs[0])
        sizes = np.array([design.shape[1] for design in designs])
        super().__init__((k, len(designs), int(sizes.max())))
        self.exists = np.broadcast_to(np.arange(sizes.max()) < sizes[:, None], self.shape)
        self.fixed = None if self.exists.all() else np.where(self.exists, np.nan, 0)
        self.designs = designs
        # A constant for each component stands for its normalisation.
        spans = [_span(np.c_[np.eye(k).repeat(own.shape[1], 0), np.vstack(list(own))]) for own in designs]
        self._size = sum(span.shape[1] - k for span in spans)
        self._bases = np.zeros((len(designs), k * sizes.max(), max(span.shape[1] for span in spans)))
        for basis, span, exists in zip(self._bases, spans, self._by_table(self.exists), strict=True):
            basis[exists[:, 0], : span.shape[1]] = span

    def _by_table(self, values: Array) -> Array:
        """Tables x (components and cells) x 1."""
        return values.swapaxes(0, 1).reshape(self.shape[1], -1, 1)

    @property
    def size(self) -> int:
        return self._size if self.free.any() else 0

    def holding(self, fixed: Array) -> Self:
        if np.isnan(fixed[self.exists]).any():
            raise ValueError("must give all of them or none, since the model ties them together")
        return super().holding(fixed)

    def impose(self, value: Array) -> Array:
        return self.maximize(value, value)

    def maximize(self, counts: Array, previous: Array) -> Array:
        """By Newton's method on the equivalent Poisson regression, for all tables at once.

        `previous` need not follow the model, as after an accelerated step. The first whole step puts that right.
        """
        if self.fixed is not None and not self.free.any():
            return self.fixed
        bases = self._bases
        counts = counts * self.exists + _TINY
        counts = (counts / counts.sum(axis=(0, 2), keepdims=True) + _LEAST_SHARE) * self.exists
        previous = np.maximum(previous, _TINY) * self.exists
        start = previous * counts.sum(axis=2, keepdims=True) / previous.sum(axis=2, keepdims=True)
        observed = self._by_table(counts)
        exists = observed > 0
        log_observed = np.log(np.maximum(observed, _TINY))
        logs = np.log(np.maximum(self._by_table(start), _TINY)) * exists
        ridge = 1e-16 * np.eye(bases.shape[2])
        for _ in range(_MOST_NEWTON_STEPS):
            expected = np.exp(logs) * exists
            onto_model = bases @ (bases.mT @ logs) - logs
            slope = bases.mT @ (observed - expected * (1 + onto_model))
            step = onto_model + bases @ np.linalg.solve(bases.mT @ (bases * expected) + ridge, slope)
            too_long = (step / (np.maximum(log_observed - logs, 0) + _LONGEST_RISE)).max(axis=1, keepdims=True)
            logs += step / np.maximum(too_long, 1)
            if too_long.max() <= 1 and np.vdot(expected, step**2) < 1e-13:
                break
        table = (np.exp(logs) * exists).reshape(self.shape[1], self.shape[0], -1).swapaxes(0, 1)
        return np.ascontiguousarray(table / table.sum(axis=2, keepdims=True))

    def contains(self, value: Array) -> bool:
        return super().contains(value) and (not self.size or bool(np.abs(self.impose(value) - value).max() < 1e-5))

    def chart(self, value: Array) -> Chart:
        """The model's directions among the log-odds of the cells that are off the boundary."""
        odds = super().chart(value)
        if not len(odds.entries):
            return odds
        moving = self.free & ~self.on_edge(value)
        components, tables, cells = np.unravel_index(odds.entries, self.shape)
        last = self.shape[2] - 1 - moving[..., ::-1].argmax(axis=2)
        blocks = []
        for j, design in enumerate(self.designs):
            own = components[at := tables == j]
            span = _span(design[own, cells[at]] - design[own, last[own, j]])
            blocks.append(block := np.zeros((len(at), span.shape[1])))
            block[at] = span
        directions = np.hstack(blocks)

        def second_order(gradient: Array) -> Array:
            assert odds.second_order is not None
            return directions.T @ odds.second_order(gradient) @ directions

        return Chart(
            np.full(directions.shape[1], -1),
            lambda z: odds.value(directions @ z),
            lambda z, gradient: odds.pullback(directions @ z, gradient) @ directions,
            np.ones(directions.shape[1], bool),
            pushforward=lambda steps: odds.pushforward(steps @ directions.T),
            second_order=second_order,
        )
