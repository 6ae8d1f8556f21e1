"""The log-probability that a gate gives each component, to second order."""

from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.expansions.base import Expansion
from emkit.families.expansions.predictors import times_predictors
lazy from emkit.models.mixture.weights import Gate


class Softmaxes(Expansion):
    """A component's coordinates are the standard coefficients of each node on the way to it."""

    def __init__(self, gate: Gate, params: Params) -> None:
        self.gate = gate
        self.params = params
        self.size = sum(level.size for level in gate.levels)

    def _for_leaves(self, of_nodes: Array, axis: int = 0) -> Array:
        return of_nodes.repeat(self.gate.size // of_nodes.shape[axis], axis)

    def _log_gates(self, rows: Rows) -> list[Array]:
        return self.gate.add_log_gates(self.params, rows, np.zeros((self.gate.size, len(rows))))

    def tangents(self, changes: Params) -> Array:
        of_nodes = [
            level.standard(changes[level.name]).reshape(len(changes[level.name]), -1, level.size)
            for level in self.gate.levels
        ]
        return np.concatenate([self._for_leaves(own, axis=1) for own in of_nodes], axis=2)

    def scores(self, rows: Rows) -> Array:
        slopes = []
        for log_chances in self._log_gates(rows):
            n_branches = log_chances.shape[1]
            of_branches = np.eye(n_branches)[..., None] - np.exp(log_chances)[:, None]
            slopes.append(self._for_leaves(of_branches.reshape(-1, n_branches, len(rows))))
        return times_predictors(np.concatenate(slopes, axis=1), self.gate.predictors.of(rows))

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        counts = responsibilities.sum(axis=1)
        levels = self.gate.statistics(self.params, rows, self._log_gates(rows), responsibilities, counts)
        return tuple(quadratic.curvature for quadratic in levels)

    def curvature(self, sums: Any) -> Array:
        """Each leaf takes an equal part of the curvature of a node above it."""
        result = np.zeros((self.gate.size, self.size, self.size))
        first = 0
        for of_nodes in sums:
            own = slice(first, first := first + of_nodes.shape[1])
            result[:, own, own] = self._for_leaves(of_nodes) * len(of_nodes) / self.gate.size
        return result
