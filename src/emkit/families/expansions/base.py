"""What an expansion provides, and how expansions are put together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows

MANY_ROWS = 2000
"""Fewer do not repay compiling a kernel."""


class LinearScores(NamedTuple):
    """Scores that are linear in some terms of a row, the same for all components, as in an exponential family."""

    loadings: Array
    """Components x coordinates x terms, of which the first is the constant 1."""
    terms: Callable[[Rows], list[Array]]
    """Gives the others, in blocks of terms x rows."""


class Expansion(ABC):
    """Derivatives at one value of the parameters, in `size` standard coordinates for each component.

    The coordinates are linear in the parameters' entries and free of units, so that one row has an information of
    about 1 in each. They know nothing of constraints: a model reaches its own coordinates through `tangents`.
    """

    size: int

    @abstractmethod
    def tangents(self, changes: Params) -> Array:
        """From a stack of changes in the parameters to changes x components x size."""

    @abstractmethod
    def curvature(self, sums: Any) -> Array:
        """Components x size x size: minus the Hessian of the weighted log-densities, from the `sums` of all rows."""

    @abstractmethod
    def scores(self, rows: Rows) -> Array:
        """Components x size x rows: the gradient of each log-density."""

    @abstractmethod
    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        """What `curvature` needs of some rows. It adds up over batches."""

    def linear(self) -> LinearScores | None:
        """The scores of rows without gaps, if those are linear in some terms."""
        return None


def diagonal(values: Array) -> Array:
    """Diagonal matrices from the last axis."""
    return values[..., None] * np.eye(values.shape[-1])


class Seen(Expansion):
    """The expansion of a part of a family, which sees the parameters under `names` and the rows through `view`."""

    def __init__(self, inner: Expansion, names: dict[str, str], view: Callable[[Rows], Rows]) -> None:
        self.inner = inner
        self.names = names
        self.view = view
        self.size = inner.size

    def tangents(self, changes: Params) -> Array:
        return self.inner.tangents({name: changes[outer] for name, outer in self.names.items()})

    def curvature(self, sums: Any) -> Array:
        return self.inner.curvature(sums)

    def linear(self) -> LinearScores | None:
        inner = self.inner.linear()
        return inner and LinearScores(inner.loadings, lambda rows: inner.terms(self.view(rows)))

    def scores(self, rows: Rows) -> Array:
        return self.inner.scores(self.view(rows))

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        return self.inner.sums(self.view(rows), responsibilities)


class Sum(Expansion):
    """A log-density that is a sum of parts with separate parameters. Each part has the listed `components`."""

    def __init__(self, parts: Sequence[Expansion], components: Sequence[Array], n_components: int) -> None:
        self.n_components = n_components
        ends = np.cumsum([0, *(part.size for part in parts)]).tolist()
        self.parts = list(zip(parts, components, _spans(ends), strict=True))
        self.size = ends[-1]

    def _along_diagonal(self, blocks: Sequence[Array]) -> Array:
        ends = np.cumsum([0, *(block.shape[2] for block in blocks)]).tolist()
        result = np.zeros((self.n_components, self.size, ends[-1]))
        for block, (_, components, span), columns in zip(blocks, self.parts, _spans(ends), strict=True):
            result[components, span, columns] = block
        return result

    def tangents(self, changes: Params) -> Array:
        result = np.zeros((len(next(iter(changes.values()))), self.n_components, self.size))
        for part, components, span in self.parts:
            result[:, components, span] = part.tangents(changes)
        return result

    def curvature(self, sums: Any) -> Array:
        return self._along_diagonal([part.curvature(own) for (part, _, _), own in zip(self.parts, sums, strict=True)])

    def linear(self) -> LinearScores | None:
        found = [own for part, _, _ in self.parts if (own := part.linear())]
        if len(found) < len(self.parts):
            return None
        constants = self._along_diagonal([own.loadings[..., :1] for own in found]).sum(axis=2, keepdims=True)
        loadings = np.concatenate([constants, self._along_diagonal([own.loadings[..., 1:] for own in found])], axis=2)
        return LinearScores(loadings, lambda rows: [terms for own in found for terms in own.terms(rows)])

    def scores(self, rows: Rows) -> Array:
        result = np.zeros((self.n_components, self.size, len(rows)))
        for part, components, span in self.parts:
            result[components, span] = part.scores(rows)
        return result

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        return tuple(part.sums(rows, responsibilities[components]) for part, components, _ in self.parts)


class Constants(Expansion):
    """The log of constant `weights`. A component's coordinate is the relative change in its own."""

    size = 1

    def __init__(self, weights: Array, changes_of: Callable[[Params], Array]) -> None:
        self.weights = np.maximum(weights, 1e-300)
        self.changes_of = changes_of

    def tangents(self, changes: Params) -> Array:
        return (self.changes_of(changes) / self.weights).reshape(-1, self.weights.size, 1)

    def scores(self, rows: Rows) -> Array:
        return np.ones((self.weights.size, 1, len(rows)))

    def sums(self, rows: Rows, responsibilities: Array) -> Array:
        return responsibilities.sum(axis=1)

    def linear(self) -> LinearScores:
        return LinearScores(np.ones((self.weights.size, 1, 1)), lambda rows: [])

    def curvature(self, sums: Any) -> Array:
        return sums[:, None, None]


class Branching(Expansion):
    """Each component is itself a mixture of a few branches, and so has a Louis' formula of its own.

    `joint` is for all the branches, component by component. `posterior` gives components x branches x rows.
    """

    def __init__(self, joint: Expansion, n_branches: int, posterior: Callable[[Rows], Array]) -> None:
        self.joint = joint
        self.n_branches = n_branches
        self.posterior = posterior
        self.size = n_branches * joint.size

    def tangents(self, changes: Params) -> Array:
        tangents = self.joint.tangents(changes)
        return tangents.reshape(len(tangents), -1, self.size)

    def scores(self, rows: Rows) -> Array:
        scores = self.joint.scores(rows) * self.posterior(rows).reshape(-1, 1, len(rows))
        return scores.reshape(-1, self.size, len(rows))

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        posterior = self.posterior(rows)
        of_branches = (responsibilities[:, None] * posterior).reshape(-1, len(rows))
        scores = self.joint.scores(rows)
        squares = (scores * of_branches[:, None]) @ scores.mT
        means = (scores * posterior.reshape(-1, 1, len(rows))).reshape(-1, self.size, len(rows))
        return self.joint.sums(rows, of_branches), squares, (means * responsibilities[:, None]) @ means.mT

    def curvature(self, sums: Any) -> Array:
        of_joint, squares, of_means = sums
        blocks = (self.joint.curvature(of_joint) - squares).reshape(len(of_means), self.n_branches, *squares.shape[1:])
        return np.einsum("cjab,jl->cjalb", blocks, np.eye(self.n_branches)).reshape(of_means.shape) + of_means


def _spans(ends: list[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(ends)]
