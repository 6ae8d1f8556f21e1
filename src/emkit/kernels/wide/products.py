"""A tile of rows times a matrix with a column for each component, in float32."""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import part, reads, single
from emkit.kernels.simd.tiles import aligned, per_thread
from emkit.kernels.simd.vectors import (
    SINGLES,
    greatest,
    if_equal,
    if_greater,
    in_every_single,
    lowest_bit,
    positive_mask,
    singles_at,
    store,
)

TILE = 48
_FARTHEST = 1e15  # Squares, and their sums, must stay finite in float32.


def as_floats(X: Array) -> Array:
    """Contiguous, and in float32 if that holds every value."""
    return np.ascontiguousarray(X, np.float32 if np.can_cast(X.dtype, np.float32) else np.float64)


def in_singles(size: int) -> int:
    return -(-size // SINGLES) * SINGLES


class Frame(NamedTuple):
    """(x - origin) * scale is of order 1, so that neither an offset nor a unit costs float32 any digits."""

    origin: Array
    scale: Array

    @classmethod
    def around(cls, points: Array, variances: Array | None = None) -> Frame:
        """A few wild points do not change it. Without `variances`, the columns share their unit."""
        origin = np.partition(points, len(points) // 2, axis=0)[len(points) // 2].astype(float)
        squares = (points - origin) ** 2
        variances = np.ones(len(origin)) if variances is None else variances
        lengths = squares @ (1 / variances)
        return cls(origin, 1 / np.sqrt(variances * (np.median(lengths) or lengths.max() or 1.0)))

    def placed(self, points: Array) -> Array:
        return np.clip((points - self.origin) * self.scale, -_FARTHEST, _FARTHEST)


class Panels(NamedTuple):
    """Linear scores, with the components in groups of one vector. Those that fill up the last one score -inf."""

    slopes: Array
    """Groups x features x SINGLES."""
    intercepts: Array

    @classmethod
    def of(cls, slopes: Array, intercepts: Array) -> Panels:
        """From components x features, and one intercept for each component."""
        k, depth = slopes.shape
        whole = k // SINGLES
        panels = aligned(in_singles(k) // SINGLES, depth, SINGLES, dtype=np.float32)
        panels[:whole] = slopes[: whole * SINGLES].reshape(whole, SINGLES, depth).mT
        panels[whole:, :, : k % SINGLES] = slopes[whole * SINGLES :].T
        padded = np.full(in_singles(k), -np.inf, np.float32)
        padded[:k] = intercepts
        return cls(panels, padded)

    def scratch(self) -> tuple[Array, Array]:
        """For a tile's features and its scores."""
        return _scratch(self.slopes.shape[1], len(self.intercepts))


FRAME = (reads(1), reads(1))
PANELS = (reads(3, single), reads(1, single))


@per_thread
def _scratch(depth: int, width: int) -> tuple[Array, Array]:
    """The margins spread the rows over the cache's sets. That of the scores has room for one more vector."""
    features = aligned(TILE, in_singles(depth) + 16, dtype=np.float32)
    return features, aligned(TILE, width + SINGLES + 16, dtype=np.float32)


@part
def place_row(X: Array, row: int, origin: Array, scale: Array, features: Array, i: int) -> None:
    """Write a row of X, in its `Frame`, as row i of the features."""
    for a in range(np.uintp(len(origin))):
        features[np.uintp(i), a] = (X[np.uintp(row), a] - origin[a]) * scale[a]


@part
def multiply(features: Array, n_rows: int, slopes: Array, intercepts: Array, scores: Array) -> None:
    """Six rows at a time, so that each vector of slopes is loaded once for six products."""
    for group in range(len(slopes)):
        c = group * SINGLES
        for i in range(np.uintp(0), np.uintp(n_rows), np.uintp(6)):
            s0 = s1 = s2 = s3 = s4 = s5 = singles_at(intercepts, (c,))
            for a in range(np.uintp(slopes.shape[1])):
                slope = singles_at(slopes, (group, a, 0))
                s0 = s0 + slope * features[i, a]
                s1 = s1 + slope * features[i + np.uintp(1), a]
                s2 = s2 + slope * features[i + np.uintp(2), a]
                s3 = s3 + slope * features[i + np.uintp(3), a]
                s4 = s4 + slope * features[i + np.uintp(4), a]
                s5 = s5 + slope * features[i + np.uintp(5), a]
            store(scores, (i, c), s0)
            store(scores, (i + 1, c), s1)
            store(scores, (i + 2, c), s2)
            store(scores, (i + 3, c), s3)
            store(scores, (i + 4, c), s4)
            store(scores, (i + 5, c), s5)


@part
def note_maxima(scores: Array, i: int, width: int) -> None:
    """After the scores of row i, write the highest of those that share each lane."""
    highest = in_every_single(-np.inf)
    for c in range(0, width, SINGLES):
        own = singles_at(scores, (i, c))
        highest = if_greater(own, highest, own, highest)
    store(scores, (i, width), highest)


@part
def take_best(scores: Array, i: int, width: int) -> tuple[int, float]:
    """After `note_maxima`: the component with the highest score, and that score, which is then struck out."""
    maxima = singles_at(scores, (i, width))
    top = greatest(maxima)
    lane = lowest_bit(positive_mask(if_equal(maxima, top, 1.0, 0.0)))
    row = np.uintp(i)
    best = lane
    for c in range(lane, width, SINGLES):
        best = c if scores[row, np.uintp(c)] == top else best
    scores[row, np.uintp(best)] = -np.inf
    second = np.float32(-np.inf)
    for c in range(lane, width, SINGLES):
        second = scores[row, np.uintp(c)] if scores[row, np.uintp(c)] > second else second
    scores[row, np.uintp(width + lane)] = second
    return best, top
