"""What an expansion provides, and how expansions are put together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows


class Expansion(ABC):
    """Derivatives at one value of the parameters, in `size` standard coordinates for each component.

    The coordinates are linear in the parameters' entries and free of units, so that one row has an information of
    about 1 in each. They know nothing of constraints: a model reaches its own coordinates through `tangents`.
    """

    size: int
    loadings: Array | None = None
    """Components x size x terms, if the scores are `loadings @ terms(rows)`, as in an exponential family."""

    @abstractmethod
    def tangents(self, changes: Params) -> Array:
        """From a stack of changes in the parameters to changes x components x size."""

    @abstractmethod
    def curvature(self, sums: Any) -> Array:
        """Components x size x size: minus the Hessian of the weighted log-densities, from the `sums` of all rows."""

    def compute_terms(self, rows: Rows) -> Array | None:
        """Terms x rows, or None if the scores of these rows are not linear in any."""
        return None

    def terms(self, rows: Rows) -> Array | None:
        return None if self.loadings is None else rows.derived(self, self.compute_terms)

    def scores(self, rows: Rows) -> Array:
        """Components x size x rows: the gradient of each log-density."""
        terms = self.terms(rows)
        assert self.loadings is not None
        assert terms is not None
        return self.loadings @ terms

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        """What `curvature` needs of some rows. It adds up over batches."""
        terms = self.terms(rows)
        assert terms is not None
        return responsibilities @ terms.T


def diagonal(values: Array) -> Array:
    """Diagonal matrices from the last axis."""
    return values[..., None] * np.eye(values.shape[-1])


def block_diagonal(blocks: Sequence[Array]) -> Array:
    """For each component, its blocks along a diagonal."""
    ends = np.cumsum([(0, 0), *(block.shape[1:] for block in blocks)], axis=0)
    result = np.zeros((max(map(len, blocks)), *ends[-1]))
    for block, (top, left), (bottom, right) in zip(blocks, ends, ends[1:], strict=False):
        result[: len(block), top:bottom, left:right] = block
    return result


class Seen(Expansion):
    """The expansion of a part of a family, which sees the parameters under `names` and the rows through `view`."""

    def __init__(self, inner: Expansion, names: dict[str, str], view: Callable[[Rows], Rows]) -> None:
        self.inner = inner
        self.names = names
        self.view = view
        self.size = inner.size
        self.loadings = inner.loadings

    def tangents(self, changes: Params) -> Array:
        return self.inner.tangents({name: changes[outer] for name, outer in self.names.items()})

    def curvature(self, sums: Any) -> Array:
        return self.inner.curvature(sums)

    def terms(self, rows: Rows) -> Array | None:
        return self.inner.terms(self.view(rows))

    def scores(self, rows: Rows) -> Array:
        return self.inner.scores(self.view(rows))

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        return self.inner.sums(self.view(rows), responsibilities)


class Sum(Expansion):
    """A log-density that is a sum of parts with separate parameters. Each part has the listed `components`."""

    def __init__(self, parts: Sequence[Expansion], components: Sequence[Array], n_components: int) -> None:
        self.n_components = n_components
        ends = np.cumsum([0, *(part.size for part in parts)]).tolist()
        self.parts = list(zip(parts, components, map(slice, ends, ends[1:]), strict=True))
        self.size = ends[-1]
        if all(part.loadings is not None for part in parts):
            self.loadings = self._along_diagonal([part.loadings for part in parts])

    def _along_diagonal(self, blocks: Sequence[Any]) -> Array:
        spread = [np.zeros((self.n_components, *block.shape[1:])) for block in blocks]
        for whole, block, (_, components, _) in zip(spread, blocks, self.parts, strict=True):
            whole[components] = block
        return block_diagonal(spread)

    def tangents(self, changes: Params) -> Array:
        result = np.zeros((len(next(iter(changes.values()))), self.n_components, self.size))
        for part, components, span in self.parts:
            result[:, components, span] = part.tangents(changes)
        return result

    def curvature(self, sums: Any) -> Array:
        return self._along_diagonal([part.curvature(own) for (part, _, _), own in zip(self.parts, sums, strict=True)])

    def compute_terms(self, rows: Rows) -> Array | None:
        terms = [own for part, _, _ in self.parts if (own := part.terms(rows)) is not None]
        return np.concatenate(terms) if len(terms) == len(self.parts) else None

    def scores(self, rows: Rows) -> Array:
        result = np.zeros((self.n_components, self.size, len(rows)))
        for part, components, span in self.parts:
            result[components, span] = part.scores(rows)
        return result

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        return tuple(part.sums(rows, responsibilities[components]) for part, components, _ in self.parts)
