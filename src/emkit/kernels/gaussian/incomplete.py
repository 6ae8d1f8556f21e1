"""Gaussian rows with gaps.

With P the precision and M a row's gaps, the gaps' conditional covariance is the inverse of P[M, M], and
filling them with their conditional means leaves the distance of the observed part. So a row costs a solve
the size of its gaps, and no pattern has to be shared. Rows differ, so vectors run across the components.
Everything is in units of each component's standard deviations.
"""

from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import integer, kernel, part, reads, writes
from emkit.kernels.simd.elementary import log
from emkit.kernels.simd.tiles import aligned, in_lanes, out_of_lanes, per_thread, rows_of_lanes
from emkit.kernels.simd.vectors import LANES, if_equal, if_greater, in_every_lane, lanes_at, store

_MEAN, _PER_SD, _LOG_SD = range(3)
_LOG_ROOT_2_PI = float(np.log(2 * np.pi) / 2)


@per_thread
def _scratch(d: int, correlated: bool) -> tuple[Array, ...]:
    size = d if correlated else 0
    return np.empty(d, np.int64), aligned(4, d, LANES), aligned(size, size, LANES), aligned(size, LANES)


class Incomplete:
    """Components made ready for rows with gaps. `roots` are Cholesky factors, or standard deviations (k x d)."""

    def __init__(self, means: Array, roots: Array) -> None:
        self.k, self.d = means.shape
        self.correlated = roots.ndim == 3
        self.sds = np.linalg.norm(roots, axis=2) if self.correlated else roots
        whitening = np.linalg.inv(roots / self.sds[:, :, None]) if self.correlated else np.empty((self.k, 0, 0))
        log_sds = np.log(self.sds) + _LOG_ROOT_2_PI
        peaks = np.log(whitening.diagonal(axis1=1, axis2=2)).sum(axis=1) - log_sds.sum(axis=1)
        self._shared = in_lanes(np.stack([means, 1 / self.sds, log_sds], axis=1)), in_lanes(whitening.mT @ whitening)
        self._whitening = in_lanes(whitening)
        self._peaks = in_lanes(peaks)

    def densities(self, X: Array, with_distances: bool = False) -> tuple[Array, Array]:
        """The log-density of each row's observed part and, if wanted, its squared distance: components x rows."""
        width = len(self._peaks) * LANES
        densities = np.empty((len(X), width))
        distances = np.empty((len(X) * with_distances, width))
        scratch = _scratch(self.d, self.correlated)
        _densities(X, *self._shared, self._whitening, self._peaks, densities, distances, *scratch)
        return densities[:, : self.k].T, distances[:, : self.k].T

    def moments(self, X: Array, resp: Array, gap_resp: Array) -> tuple[Array, Array]:
        """Expected sums and squares about the means. The gaps' own covariance is weighted by `gap_resp`."""
        n_groups = len(self._peaks)
        d = self.d
        sds = self.sds
        sums = aligned(n_groups, d, LANES)
        squares = aligned(n_groups, d if self.correlated else 1, d, LANES)
        lanes = rows_of_lanes(resp)
        gap_lanes = lanes if gap_resp is resp else rows_of_lanes(gap_resp)
        _moments(X, *self._shared, lanes, gap_lanes, sums, squares, aligned(4, LANES), *_scratch(d, self.correlated))
        sums = out_of_lanes(sums, self.k)
        squares = out_of_lanes(squares, self.k)
        if not self.correlated:
            return sums * sds, squares[:, 0] * sds**2
        return sums * sds, (squares + np.tril(squares, -1).mT) * (sds[:, :, None] * sds[:, None, :])

    def conditionals(self, X: Array) -> tuple[Array, Array]:
        """Under the first component: each cell's expected deviation from the mean, and its variance."""
        deviations = np.empty(X.shape)
        variances = np.zeros(X.shape)
        _conditionals(X, *self._shared, deviations, variances, *_scratch(self.d, self.correlated))
        return deviations * self.sds[0], variances * self.sds[0] ** 2


@part
def _complete(
    X: Array, i: int, g: int, marginals: Array, precision: Array, gaps: Array, z: Array, factor: Array, pivots: Array
) -> int:
    """Write row i's deviations to z, with conditional means in the gaps, and return the number of gaps.

    P[gaps, gaps] is left as L D L': L below the diagonal of `factor`, and 1 / D in `pivots`.
    """
    m = 0
    d = X.shape[1]
    for a in range(np.uintp(d)):
        value = X[np.uintp(i), a]
        gaps[np.uintp(m)] = a
        m += value != value
        deviation = (value - lanes_at(marginals, (g, _MEAN, a, 0))) * lanes_at(marginals, (g, _PER_SD, a, 0))
        store(z, (a, 0), if_equal(deviation, deviation, deviation, 0.0))
    if len(factor) == 0:
        return m
    for p in range(m):
        pull = in_every_lane(0.0)
        pivot = lanes_at(precision, (g, gaps[p], gaps[p], 0))
        for b in range(d):
            pull -= lanes_at(precision, (g, gaps[p], b, 0)) * lanes_at(z, (b, 0))
        for q in range(p):
            product = lanes_at(precision, (g, gaps[p], gaps[q], 0))
            for r in range(q):
                product -= lanes_at(factor, (r, p, 0)) * lanes_at(factor, (q, r, 0))
            slope = product * lanes_at(pivots, (q, 0))
            store(factor, (q, p, 0), product)
            store(factor, (p, q, 0), slope)
            pivot -= slope * product
            pull -= slope * lanes_at(factor, (q, q, 0))
        store(pivots, (p, 0), 1.0 / if_greater(pivot, 1.0, pivot, 1.0))  # No gap varies more than its column.
        store(factor, (p, p, 0), pull)
    for p in range(m - 1, -1, -1):
        filled = lanes_at(factor, (p, p, 0)) * lanes_at(pivots, (p, 0))
        for q in range(p + 1, m):
            filled -= lanes_at(factor, (q, p, 0)) * lanes_at(z, (gaps[q], 0))
        store(z, (gaps[p], 0), filled)
    return m


@part
def _invert(m: int, factor: Array, pivots: Array) -> None:
    """After `_complete`: write the gaps' covariance on and above the diagonal of `factor` (Takahashi)."""
    for p in range(m - 1, -1, -1):
        for q in range(m - 1, p - 1, -1):
            entry = lanes_at(pivots, (p, 0)) if p == q else in_every_lane(0.0)
            for r in range(p + 1, m):
                entry -= lanes_at(factor, (r, p, 0)) * lanes_at(factor, (min(r, q), max(r, q), 0))
            store(factor, (p, q, 0), entry)


@part
def _distances(g: int, whitening: Array, z: Array) -> tuple[Any, Any, Any, Any]:
    """Of four rows at a time, so that each entry of the matrix is loaded once for four products."""
    d0 = d1 = d2 = d3 = in_every_lane(0.0)
    for a in range(z.shape[1]):
        e0 = e1 = e2 = e3 = in_every_lane(0.0)
        for b in range(0 if whitening.size else a, a + 1):
            w = lanes_at(whitening, (g, a, b, 0)) if whitening.size else in_every_lane(1.0)
            e0 = e0 + w * lanes_at(z, (0, b, 0))
            e1 = e1 + w * lanes_at(z, (1, b, 0))
            e2 = e2 + w * lanes_at(z, (2, b, 0))
            e3 = e3 + w * lanes_at(z, (3, b, 0))
        d0 = d0 + e0 * e0
        d1 = d1 + e1 * e1
        d2 = d2 + e2 * e2
        d3 = d3 + e3 * e3
    return d0, d1, d2, d3


_X = reads(2, strided=True)
_MODEL = (reads(4), reads(4))
_SCRATCH = (writes(1, integer), writes(3), writes(3), writes(2))


@kernel(_X, *_MODEL, reads(4), reads(2), writes(2), writes(2), *_SCRATCH)
def _densities(
    X: Array, marginals: Array, precision: Array, whitening: Array, peaks: Array,
    densities: Array, distances: Array, gaps: Array, z: Array, factor: Array, pivots: Array,
) -> None:  # fmt: skip
    for g in range(len(peaks)):
        for first in range(0, len(X), 4):
            for r in range(min(4, len(X) - first)):
                m = _complete(X, first + r, g, marginals, precision, gaps, z[r], factor, pivots)
                peak = lanes_at(peaks, (g, 0))
                volume = in_every_lane(1.0)
                for p in range(m):
                    peak += lanes_at(marginals, (g, _LOG_SD, gaps[p], 0))
                    if len(factor):
                        volume *= lanes_at(pivots, (p, 0))
                        if p % 16 == 15 or p == m - 1:
                            peak = peak + 0.5 * log(volume)
                            volume = in_every_lane(1.0)
                store(densities, (first + r, g * LANES), peak)
            four = _distances(g, whitening, z)
            for r in range(min(4, len(X) - first)):
                at = (first + r, g * LANES)
                store(densities, at, lanes_at(densities, at) - 0.5 * four[r])
                if len(distances):
                    store(distances, at, four[r])


@kernel(_X, *_MODEL, reads(2), reads(2), writes(3), writes(4), writes(2), *_SCRATCH)
def _moments(
    X: Array, marginals: Array, precision: Array, resp: Array, gap_resp: Array,
    sums: Array, squares: Array, four_resp: Array, gaps: Array, z: Array, factor: Array, pivots: Array,
) -> None:  # fmt: skip
    for g in range(len(sums)):
        for first in range(0, len(X), 4):
            for r in range(4):  # Past the end, the last row repeats with no weight.
                i = min(first + r, len(X) - 1)
                real = 1.0 if first + r < len(X) else 0.0
                m = _complete(X, i, g, marginals, precision, gaps, z[r], factor, pivots)
                _add_gaps(g, real * lanes_at(gap_resp, (i, g * LANES)), m, gaps, factor, pivots, squares)
                store(four_resp, (r, 0), real * lanes_at(resp, (i, g * LANES)))
            _add_rows(g, four_resp, z, len(factor) > 0, sums, squares)


@part
def _add_rows(g: int, resp: Array, z: Array, correlated: bool, sums: Array, squares: Array) -> None:
    for a in range(z.shape[1]):
        w0 = lanes_at(resp, (0, 0)) * lanes_at(z, (0, a, 0))
        w1 = lanes_at(resp, (1, 0)) * lanes_at(z, (1, a, 0))
        w2 = lanes_at(resp, (2, 0)) * lanes_at(z, (2, a, 0))
        w3 = lanes_at(resp, (3, 0)) * lanes_at(z, (3, a, 0))
        store(sums, (g, a, 0), lanes_at(sums, (g, a, 0)) + w0 + w1 + w2 + w3)
        for b in range(0 if correlated else a, a + 1):
            at = (g, a if correlated else 0, b, 0)
            found = lanes_at(squares, at) + w0 * lanes_at(z, (0, b, 0)) + w1 * lanes_at(z, (1, b, 0))
            store(squares, at, found + w2 * lanes_at(z, (2, b, 0)) + w3 * lanes_at(z, (3, b, 0)))


@part
def _add_gaps(g: int, resp: Any, m: int, gaps: Array, factor: Array, pivots: Array, squares: Array) -> None:
    if len(factor) == 0:
        for p in range(m):
            store(squares, (g, 0, gaps[p], 0), lanes_at(squares, (g, 0, gaps[p], 0)) + resp)
        return
    _invert(m, factor, pivots)
    for p in range(m):
        for q in range(p + 1):
            entry = (g, gaps[p], gaps[q], 0)
            store(squares, entry, lanes_at(squares, entry) + resp * lanes_at(factor, (q, p, 0)))


@kernel(_X, *_MODEL, writes(2), writes(2), *_SCRATCH)
def _conditionals(
    X: Array, marginals: Array, precision: Array, deviations: Array, variances: Array,
    gaps: Array, z: Array, factor: Array, pivots: Array,
) -> None:  # fmt: skip
    for i in range(len(X)):
        m = _complete(X, i, 0, marginals, precision, gaps, z[0], factor, pivots)
        for a in range(X.shape[1]):
            deviations[i, a] = z[0, a, 0]
        _invert(m if len(factor) else 0, factor, pivots)
        for p in range(m):
            variances[i, gaps[p]] = factor[p, p, 0] if len(factor) else 1.0
