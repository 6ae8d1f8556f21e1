"""From each component's standard coordinates to those of the whole model."""

import numpy as np

from emkit.arrays import Array
from emkit.families.expansions.base import Expansion
from emkit.parameters import Coordinates

_CELLS = 1 << 18


class Projection:
    """A component depends on only some of the model's coordinates, and the arithmetic is done on those.

    Attributes
    ----------
    positions : ndarray
        Components x coordinates: which those are. A component that has fewer is filled up with others.
    maps : ndarray
        Components x those coordinates x standard coordinates: the derivative of the last in the second.
    """

    def __init__(self, expansion: Expansion, coordinates: Coordinates) -> None:
        self.size = size = coordinates.size
        at_once = max(_CELLS // coordinates.space.n_entries, 1)
        chunks = []
        for first in range(0, size, at_once):
            tangents = expansion.tangents(coordinates.pushforward(np.eye(min(at_once, size - first), size, first)))
            coordinate, component = np.nonzero(tangents.any(axis=2))
            chunks.append((coordinate + first, component, tangents[coordinate, component]))
        coordinate, component, lines = map(np.concatenate, zip(*chunks, strict=True))
        depends = np.zeros((tangents.shape[1], size), bool)
        depends[component, coordinate] = True
        self.positions = np.argsort(~depends, axis=1, kind="stable")[:, : depends.sum(axis=1).max()]
        self.maps = np.zeros((*self.positions.shape, expansion.size))
        self.maps[component, depends.cumsum(axis=1)[component, coordinate] - 1] = lines
        sizes = np.abs(self.maps)
        self._largest = sizes.argmax(axis=2)
        self._factors = np.take_along_axis(self.maps, self._largest[..., None], axis=2)
        self._dense = np.flatnonzero((sizes.sum(axis=2) > (1 + 1e-12) * sizes.max(axis=2)).any(axis=0))

    def mapped(self, values: Array, components: Array | slice = slice(None)) -> Array:
        """`maps @ values`. Most coordinates are mere multiples of a standard one, and take no sum."""
        result = values[np.arange(len(values))[:, None], self._largest[components]]
        result *= self._factors[components]
        result[:, self._dense] = self.maps[:, self._dense][components] @ values
        return result

    def gathered(self, own: Array) -> Array:
        """The sum over the components, from components x their coordinates x anything to coordinates x anything."""
        total = np.zeros((self.size, *own.shape[2:]))
        for positions, values in zip(self.positions, own, strict=True):
            total[positions] += values
        return total

    def add_blocks(self, total: Array, blocks: Array, first: Array, second: Array) -> None:
        """Add blocks between the standard coordinates of two components each to a matrix in the model's."""
        mapped = self.mapped(np.ascontiguousarray(self.mapped(blocks, first).mT), second)
        places = self.positions[second, :, None] * self.size + self.positions[first, None, :]
        np.add.at(total.reshape(-1), places.ravel(), mapped.ravel())

    def chunks(self, n_blocks: int) -> list[Array]:
        """As many blocks at a time as stay in the cache."""
        return np.array_split(np.arange(n_blocks), min(1 + n_blocks * self.maps[0].size // _CELLS, n_blocks))

    def along_diagonal(self, blocks: Array) -> Array:
        """The sum of a block in each component's standard coordinates."""
        total = np.zeros((self.size, self.size))
        for own in self.chunks(len(blocks)):
            self.add_blocks(total, blocks[own], own, own)
        return total

    def yardstick(self, proportions: Array) -> Array:
        """The squared length of each coordinate in the standard ones, averaged over the components."""
        return self.gathered(np.vecdot(self.maps, self.maps) * proportions[:, None])
