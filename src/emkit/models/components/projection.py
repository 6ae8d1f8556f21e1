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

    def gathered(self, own: Array) -> Array:
        """The sum over the components, from components x their coordinates x anything to coordinates x anything."""
        total = np.zeros((self.size, *own.shape[2:]))
        for positions, values in zip(self.positions, own, strict=True):
            total[positions] += values
        return total

    def placed(self, blocks: Array, first: Array | slice = slice(None), second: Array | slice = slice(None)) -> Array:
        """The sum of blocks between the coordinates of two components each: by default, a component and itself."""
        places = self.positions[first, :, None] * self.size + self.positions[second, None, :]
        return np.bincount(places.ravel(), blocks.ravel(), self.size**2).reshape(self.size, self.size)

    def yardstick(self, proportions: Array) -> Array:
        """The squared length of each coordinate in the standard ones, averaged over the components."""
        return self.gathered(np.vecdot(self.maps, self.maps) * proportions[:, None])
