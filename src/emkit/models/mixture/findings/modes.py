"""Clusters: the sets of components that form one mode of the density, as several do for one skewed group.

All the modes and saddles of two Gaussians lie on one curve, their ridgeline (Ray and Lindsay, 2005). The mixture's
density is followed along the ridgelines. Hills are then joined, the highest saddle first, unless a valley
parts them.
"""

import math
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Column, Rows
from emkit.errors import InputError
from emkit.families import Categorical, Factors, Family, Gaussian
from emkit.families.columns import Columns
from emkit.families.gaussian.moments import diagonals, matrices
from emkit.families.loglinear import Joint

_LEVEL = 0.8
"""A valley is under this share of the lower peak's density. Between equal Gaussians, that takes 2.7 deviations."""

_BEYOND_CHANCE = 2.0  # Standard errors of the log-density, which is known to about 1 / sqrt(rows).
_MOST_RIPPLE = 3.0
_NEIGHBOURS = 8
_MOST_CORRELATED = 300  # Columns. Beyond, the ridgelines are those of uncorrelated Gaussians.
_DRAWS = 4000
_SHARES = 1 / (1 + np.exp(np.linspace(-10, 10, 101)))[:, None]


class _Gaussians(NamedTuple):
    means: Array
    covariances: Array
    """Matrices, or their diagonals."""


class _Saddle(NamedTuple):
    height: float
    ends: tuple[int, int]
    peaks: tuple[float, float]
    """The highest points on either side of it."""


def clusters(family: Family, params: Params, weights: Array, n: float) -> Array:
    """The cluster of each component of a mixture that was fitted to n rows, numbered in order of appearance."""
    k = family.n_components
    parts = [(part, own) for _, part, own in family.each(params)] if isinstance(family, Columns) else [(family, params)]
    ordered = [(part, own) for part, own in parts if not part.categorical]
    if k == 1 or not ordered:  # Categories have no order, and so no valleys: each class is a cluster.
        return np.arange(k)
    if family.directional and len(family.columns) > _MOST_CORRELATED:  # Its moments would take too many draws.
        return np.arange(k)
    try:
        gaussians = _side_by_side([_as_gaussians(part, own) for part, own in ordered])
    except InputError:  # A family of the user's that cannot draw rows.
        return np.arange(k)
    overlap = np.ones((k, k))
    for part, own in parts:
        if isinstance(part, Categorical | Joint):
            roots = np.sqrt(part.table(own))
            overlap *= np.einsum("ajl,bjl->abj", roots, roots).prod(axis=2)  # Bhattacharyya's coefficient.
    pairs = [pair for pair in _neighbours(gaussians, weights) if overlap[pair] >= _LEVEL]
    density = _Density(gaussians, weights)
    saddles = [_saddle(density.along(_ridgeline(gaussians, *pair)), pair) for pair in pairs]
    return _joined(saddles, density.along(gaussians.means), n * np.maximum(weights, 1e-300))


def _as_gaussians(family: Family, params: Params) -> _Gaussians:
    """Other families are matched by their moments, in the space in which their rows are partitioned."""
    k = family.n_components
    correlated = len(family.columns) <= _MOST_CORRELATED
    if isinstance(family, Gaussian):
        return _Gaussians(params["means"], params["covariances"] if correlated else diagonals(params["covariances"]))
    if isinstance(family, Factors):
        loadings = params["loadings"]
        if correlated:
            return _Gaussians(params["means"], loadings @ loadings.mT + matrices(params["noise_variances"]))
        return _Gaussians(params["means"], family.variances(params))
    rng = np.random.default_rng(0)
    means = []
    covariances = []
    for counts in _DRAWS * np.eye(k, dtype=np.int64):
        points = family.features(Rows(family.sample(params, counts, rng)))
        points = np.clip(points, *np.quantile(points, [0.005, 0.995], axis=0))  # Tails may have no variance.
        means.append(points.mean(axis=0))
        covariances.append(np.atleast_2d(np.cov(points.T)) if correlated else points.var(axis=0))
    found = np.array(covariances)
    least = 1e-3 * (diagonals(found).mean(axis=0) + np.var(means, axis=0)) + 1e-100  # For a count that is always 0.
    least = np.where(diagonals(found) > 0, 1e-6 * diagonals(found), least)
    return _Gaussians(np.array(means), found + (matrices(least) if correlated else least))


def _side_by_side(blocks: list[_Gaussians]) -> _Gaussians:
    """Independent blocks of columns as one, in units of their spread."""
    means = np.hstack([block.means for block in blocks])
    variances = np.hstack([diagonals(block.covariances) for block in blocks])
    units = np.sqrt(variances.mean(axis=0))
    means = (means - means[0]) / units
    if all(block.covariances.ndim == 2 for block in blocks):
        return _Gaussians(means, variances / units**2)
    covariances = matrices(variances)
    first = 0
    for block in blocks:
        own = slice(first, first := first + block.means.shape[1])
        covariances[:, own, own] = matrices(block.covariances)
    return _Gaussians(means, covariances / units / units[:, None])


def _neighbours(gaussians: _Gaussians, weights: Array) -> list[tuple[int, int]]:
    """Each component with the few that are nearest, among those that have rows."""
    pairs = set()
    for a, mean in enumerate(gaussians.means):
        distances = np.where(weights > 1e-6, np.square(gaussians.means - mean).sum(axis=1), np.inf)
        pairs |= {(min(a, b), max(a, b)) for b in np.argsort(distances)[: _NEIGHBOURS + 1].tolist() if b != a}
    return sorted(pairs)


def _ridgeline(gaussians: _Gaussians, a: int, b: int) -> Array:
    """Points from the mean of a to that of b. Along axes that make both covariances diagonal, each is an average."""
    means, covariances = gaussians
    offset = means[b] - means[a]
    if covariances.ndim == 2:
        ratios = covariances[b] / covariances[a]
        return means[a] + offset * (1 - _SHARES) / (1 - _SHARES + _SHARES * ratios)
    root = np.linalg.cholesky(covariances[a])
    ratios, turn = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, covariances[b]).T))
    axes = root @ turn
    progress = (1 - _SHARES) / (1 - _SHARES + _SHARES * np.maximum(ratios, 0))
    return means[a] + (np.linalg.solve(axes, offset) * progress) @ axes.T


class _Density:
    def __init__(self, gaussians: _Gaussians, weights: Array) -> None:
        columns = [Column(j) for j in range(gaussians.means.shape[1])]
        self.family = Gaussian("full" if gaussians.covariances.ndim == 3 else "diag").bound(len(weights), columns)
        self.params = gaussians._asdict()
        self.log_weights = np.log(np.maximum(weights, 1e-300))[:, None]

    def along(self, points: Array) -> Array:
        """Its logarithm."""
        return np.logaddexp.reduce(self.log_weights + self.family.log_density(self.params, Rows(points)), axis=0)


def _saddle(heights: Array, ends: tuple[int, int]) -> _Saddle:
    """The bottom of the deepest valley on a path, or else its lower end."""
    before = np.maximum.accumulate(heights)
    after = np.maximum.accumulate(heights[::-1])[::-1]
    depths = np.minimum(before, after) - heights
    at = depths.argmax() if depths.max() > 1e-9 else heights.argmin()
    return _Saddle(float(heights[at]), ends, (float(before[at]), float(after[at])))


def _joined(saddles: list[_Saddle], peaks: Array, counts: Array) -> Array:
    """A hill is judged by its highest peak, so a broad component under two narrow ones does not join those."""
    labels = np.arange(len(peaks))
    for saddle in sorted(saddles, reverse=True):
        if labels[saddle.ends[0]] == labels[saddle.ends[1]]:
            continue
        hills = [labels == labels[end] for end in saddle.ends]
        tops = [max(peaks[hill].max(), peak) for hill, peak in zip(hills, saddle.peaks, strict=True)]
        lower = int(np.argmin(tops))
        least_depth = max(-math.log(_LEVEL), _BEYOND_CHANCE / math.sqrt(counts[hills[lower]].sum()))
        both = hills[0] | hills[1]
        # Many Gaussians that trace one skewed slope leave ripples on it, which are no valleys.
        ripple = min(both.sum() / 2, _MOST_RIPPLE)
        if tops[lower] - saddle.height < least_depth * ripple:
            labels[both] = labels[both].min()
            peaks = np.where(both, max(tops), peaks)
    return np.unique(labels, return_inverse=True)[1]
