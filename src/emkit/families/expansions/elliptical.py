"""Gaussians, factor analysers and the t, with or without gaps.

Take a basis U of directions among the columns, and put a 0th before it that stands for the constant 1. A coordinate is
a pair (a, b). It moves the covariance by U_a U_b' + U_b U_a' or, if b is 0, the mean by U_a. For a row, let P be the
precision of its observed cells with zeros at its gaps, A = U' P U, and e = U' P (x - mean) with e_0 = 1. Then

    the score is             w e_a e_b - A_ab
    minus the Hessian is     A_ac B_bd + A_ad B_bc + A_bc B_ad + A_bd B_ac,  with B = w e e' - A / 2

between (a, b) and (c, d). The weight w is 1 for a Gaussian. A t has further terms, as its w depends on the distance.
"""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.expansions.base import MANY_ROWS, Expansion, LinearScores, diagonal
from emkit.families.expansions.shapes import t_in_df
from emkit.kernels.gaussian.passes import weighted_moments
from emkit.parameters.matrices import congruent

_MOST_AMPLIFIED = 100  # Terms about one centre lose the fourth power of this in precision.


class Residuals(NamedTuple):
    """Of some rows. Components come first."""

    values: Array
    """The e of each row, along the last axis."""
    distances: Array
    """Squared Mahalanobis distances."""
    n_observed: Array | int
    precisions: Array
    """The A of each pattern of gaps, along the second axis."""
    patterns: Array | None
    """Each row's pattern, if there are any gaps."""


def _patterns(rows: Rows) -> tuple[Array, Array]:
    """Patterns x columns, which is True where a cell is observed, and each row's pattern."""
    known = np.ascontiguousarray(~np.isnan(rows.numbers))
    packed = np.packbits(known, axis=1)
    keys = known @ (1 << np.arange(known.shape[1])) if known.shape[1] < 63 else packed.view(f"V{packed.shape[1]}")
    _, firsts, which = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return known[firsts], which


def _bordered(matrices: Array, corner: float = 0.0) -> Array:
    result = np.zeros((*matrices.shape[:-2], matrices.shape[-2] + 1, matrices.shape[-1] + 1))
    result[..., 1:, 1:] = matrices
    result[..., 0, 0] = corner
    return result


def _of_pairs(left: Array, right: Array, a: Array, b: Array) -> Array:
    """Components x pairs x rows: the products. Unlike indexing, `take` keeps the rows contiguous."""
    products = left.take(a, axis=1)
    products *= right.take(b, axis=1)
    return products


class Elliptical(Expansion):
    """Components with these `means` and Cholesky `roots`, which are a t's if they have `df`.

    The basis is the roots themselves, unless another is given. `a` and `b` list the pairs.
    """

    correlated = True

    def __init__(self, means: Array, roots: Array, df: Array | None = None, basis: Array | None = None) -> None:
        self.means = np.ascontiguousarray(means)
        self.roots = roots
        self.df = df
        self.basis = roots if basis is None else basis
        self.d = means.shape[1]
        self.a, self.b = self.pairs()
        self.size = len(self.a) + (df is not None)
        self.whitening = self._inverse(roots)

    def pairs(self) -> tuple[Array, Array]:
        a, b = np.tril_indices(self.d)
        return np.r_[1 : self.d + 1, a + 1], np.r_[np.zeros(self.d, int), b + 1]

    @staticmethod
    def _inverse(roots: Array) -> Array:
        units = np.linalg.norm(roots, axis=-1, keepdims=True)
        return np.linalg.inv(roots / units) / units.mT

    def tangents(self, changes: Params) -> Array:
        of_means = np.einsum("cab,jcb->jca", self.whitening, changes["means"])
        return np.concatenate([of_means, *self._of_spread(changes), *self._of_df(changes)], axis=2)

    def _of_spread(self, changes: Params) -> list[Array]:
        a = self.a[self.d :] - 1
        b = self.b[self.d :] - 1
        return [congruent(self.whitening, changes["covariances"])[..., a, b] / (1 + (a == b))]

    def _of_df(self, changes: Params) -> list[Array]:
        """What a row says of the log of a large df falls with its square."""
        return [] if self.df is None else [(changes["df"] / self.df / (1 + self.df))[..., None]]

    def _root_of(self, covariance: Array) -> Array:
        return np.linalg.cholesky(covariance + 1e-12 * np.diag(covariance.diagonal()))

    def linear(self) -> LinearScores | None:
        """A Gaussian's e are linear in the deviations from one centre for all, and its scores in their products."""
        if self.df is not None or self.basis is not self.roots:
            return None
        centre = self.means.mean(axis=0)
        offsets = centre - self.means
        root = self._root_of(((self.roots @ self.roots.mT).sum(axis=0) + offsets.T @ offsets) / len(offsets))
        maps = _bordered(self.whitening @ root, 1.0)
        maps[:, 1:, 0] = (self.whitening @ offsets[..., None])[..., 0]
        if not np.linalg.norm(maps, axis=2).max() < _MOST_AMPLIFIED:
            return None
        c = np.r_[0, self.a]
        d = np.r_[0, self.b]
        of_a = maps[:, self.a]
        of_b = maps[:, self.b]
        loadings = of_a.take(c, axis=2) * of_b.take(d, axis=2)
        loadings += of_a.take(d, axis=2) * of_b.take(c, axis=2)
        loadings /= 1 + (c == d)
        loadings[..., 0] -= self.a == self.b
        return LinearScores(loadings, partial(self._terms, centre, self._inverse(root)))

    def _terms(self, centre: Array, whitening: Array, rows: Rows) -> list[Array]:
        deviations = whitening @ np.subtract(rows.numbers.T, centre[:, None], order="C")
        return [deviations, *self._products(deviations)]

    def _products(self, values: Array) -> list[Array]:
        return [values[: a + 1] * values[a] for a in range(self.d)]

    @cached_property
    def _in_basis(self) -> Array:
        """From whitened deviations to e."""
        return (self.whitening @ self.basis).mT

    @cached_property
    def _precision(self) -> Array:
        """The A of a whole row."""
        return _bordered(self._in_basis @ self._in_basis.mT)

    def _residuals(self, rows: Rows) -> Residuals:
        deviations = np.ascontiguousarray(rows.numbers.T) - self.means[..., None]
        values = np.empty((len(self.means), self.basis.shape[2] + 1, len(rows)))
        values[:, 0] = 1
        if not rows.gaps:
            whitened = self.whitening @ deviations
            values[:, 1:] = whitened if self.basis is self.roots else self._in_basis @ whitened
            distances = np.einsum("cai,cai->ci", whitened, whitened)
            return Residuals(values, distances, self.d, self._precision[:, None], None)
        known, patterns = rows.derived("patterns", _patterns)
        units = np.linalg.norm(self.roots, axis=2, keepdims=True)
        deviations = np.where(np.isnan(deviations), 0, deviations / units)
        correlations = (self.roots / units) @ (self.roots / units).mT
        both = known[:, :, None] & known[:, None, :]
        inverses = np.linalg.inv(np.where(both, correlations[:, None], np.eye(self.d))) * both
        pulls = np.array(
            [np.einsum("iab,bi->ai", own[patterns], z) for own, z in zip(inverses, deviations, strict=True)]
        )
        basis = self.basis / units
        values[:, 1:] = basis.mT @ pulls
        precisions = _bordered(basis.mT[:, None] @ inverses @ basis[:, None])
        distances = np.einsum("cai,cai->ci", pulls, deviations)
        return Residuals(values, distances, known.sum(axis=1)[patterns], precisions, patterns)

    def residuals(self, rows: Rows) -> Residuals:
        return rows.derived((self, "residuals"), self._residuals)

    def _weights(self, found: Residuals) -> Array | float:
        return 1.0 if self.df is None else (self.df[:, None] + found.n_observed) / (self.df[:, None] + found.distances)

    def _centres(self, found: Residuals) -> Array:
        """The A_ab of each pair and row."""
        of_patterns = np.ascontiguousarray(found.precisions[..., self.a, self.b].mT)
        return of_patterns if found.patterns is None else of_patterns.take(found.patterns, axis=2)

    def scores(self, rows: Rows) -> Array:
        found = self.residuals(rows)
        scores = np.empty((len(self.means), self.size, len(rows)))
        weighted = found.values if self.df is None else found.values * np.expand_dims(self._weights(found), 1)
        products = _of_pairs(weighted, found.values, self.a, self.b)
        np.subtract(products, self._centres(found), out=scores[:, : len(self.a)])
        if self.df is not None:
            scores[:, -1] = t_in_df(found.distances, found.n_observed, self.df[:, None])[0] * (1 + self.df[:, None])
        return scores

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        """The weighted sums of w e e' and of A, those of whole rows apart, and what a t adds to the curvature."""
        counts = responsibilities.sum(axis=1)
        if self.df is None and not rows.gaps and len(rows) >= MANY_ROWS:
            return (self._squares_by_kernel(rows, responsibilities), counts), (0.0, 0.0), 0.0
        found = self.residuals(rows)
        weighted = found.values * (responsibilities * self._weights(found))[:, None]
        of_t = 0.0 if self.df is None else self._of_heavy_tails(found, responsibilities, self.df[:, None])
        if found.patterns is None:
            return (weighted @ found.values.mT, counts), (0.0, 0.0), of_t
        return (0.0, 0.0), self._of_gaps(found, weighted, responsibilities), of_t

    def _squares_by_kernel(self, rows: Rows, responsibilities: Array) -> Array:
        counts, sums, squares = weighted_moments(rows.numbers, responsibilities, self.means, self.correlated)
        moments = _bordered(squares if self.correlated else diagonal(squares))
        moments[:, 0] = moments[:, :, 0] = np.c_[counts, sums]
        to_e = _bordered(self._in_basis @ self.whitening, 1.0)
        return to_e @ moments @ to_e.mT

    def _of_heavy_tails(self, found: Residuals, responsibilities: Array, df: Array) -> Array:
        products = _of_pairs(found.values, found.values, self.a, self.b)
        spreads = df + found.distances
        slopes, bends = t_in_df(found.distances, found.n_observed, df)
        result = np.empty((len(df), self.size, self.size))
        weights = -2 * responsibilities * self._weights(found) / spreads
        result[:, :-1, :-1] = (products * weights[:, None]) @ products.mT
        cross = responsibilities * df * (1 + df) * (found.n_observed - found.distances) / spreads**2
        result[:, -1, :-1] = result[:, :-1, -1] = np.vecdot(products, cross[:, None])
        result[:, -1, -1] = np.vecdot(responsibilities, (bends + slopes) * (1 + df) ** 2)
        return result

    def _of_gaps(self, found: Residuals, weighted: Array, responsibilities: Array) -> tuple[Array, Array | float]:
        """Over the lower triangles: the sum of the products of the entries of A and of B, and that of w e e' - A."""
        assert found.patterns is not None
        order = np.argsort(found.patterns, kind="stable")
        firsts = np.flatnonzero(np.diff(found.patterns[order], prepend=-1))
        a, b = np.tril_indices(weighted.shape[1])
        products = _of_pairs(weighted.take(order, axis=2), found.values.take(order, axis=2), a, b)
        squares = np.add.reduceat(products, firsts, axis=2)
        precisions = found.precisions[..., a, b].mT
        expected = precisions * np.add.reduceat(responsibilities[:, order], firsts, axis=1)[:, None]
        return precisions @ (squares - expected / 2).mT, (squares - expected).sum(axis=2)

    @cached_property
    def _in_triangle(self) -> Array:
        """The place of each entry of a symmetric matrix in its lower triangle."""
        positions = np.arange(self.basis.shape[2] + 1)
        larger = np.maximum.outer(positions, positions)
        return larger * (larger + 1) // 2 + np.minimum.outer(positions, positions)

    def _curvature_of_gaps(self, products: Array) -> Array:
        places = self._in_triangle
        aa, ab, bb = (places[np.ix_(*pair)] for pair in ((self.a, self.a), (self.a, self.b), (self.b, self.b)))
        return products[:, aa, bb] + products[:, ab, ab.T] + products[:, ab.T, ab] + products[:, bb, aa]

    def curvature(self, sums: Any) -> Array:
        (squares, counts), (of_gaps, _), of_t = sums
        result = np.zeros((len(self.means), self.size, self.size)) + of_t
        of_pairs = result[:, : len(self.a), : len(self.a)]
        if np.ndim(of_gaps):
            of_pairs += self._curvature_of_gaps(of_gaps)
        if np.ndim(squares):
            A = self._precision
            B = squares - A * counts[:, None, None] / 2
            for first, second in ((self.a, self.b), (self.b, self.a)):
                lines_of_A = A[:, first]
                lines_of_B = B[:, second]
                of_pairs += lines_of_A.take(self.a, axis=2) * lines_of_B.take(self.b, axis=2)
                of_pairs += lines_of_A.take(self.b, axis=2) * lines_of_B.take(self.a, axis=2)
        return result


class Uncorrelated(Elliptical):
    """With diagonal roots. Then A is diagonal too, with a 1 for each observed cell, and no pattern needs a solve."""

    correlated = False

    def pairs(self) -> tuple[Array, Array]:
        columns = np.arange(1, self.d + 1)
        return np.r_[columns, columns], np.r_[0 * columns, columns]

    @staticmethod
    def _inverse(roots: Array) -> Array:
        return diagonal(1 / roots.diagonal(0, -2, -1))

    def _of_spread(self, changes: Params) -> list[Array]:
        return [changes["covariances"] / self.roots.diagonal(0, 1, 2) ** 2 / 2]

    def _root_of(self, covariance: Array) -> Array:
        return np.diag(np.sqrt(covariance.diagonal()))

    def _products(self, values: Array) -> list[Array]:
        return [values * values]

    def _residuals(self, rows: Rows) -> Residuals:
        x = np.ascontiguousarray(rows.numbers.T)
        known = ~np.isnan(x)
        values = np.ones((len(self.means), self.d + 1, len(rows)))
        values[:, 1:] = np.where(known, x - self.means[..., None], 0) / self.roots.diagonal(0, 1, 2)[..., None]
        distances = np.einsum("cai,cai->ci", values[:, 1:], values[:, 1:])
        return Residuals(values, distances, known.sum(axis=0), known, np.arange(len(rows)) if rows.gaps else None)

    def _centres(self, found: Residuals) -> Array:
        return np.r_[np.zeros(found.precisions.shape), found.precisions]

    def _of_gaps(self, found: Residuals, weighted: Array, responsibilities: Array) -> tuple[Array, Array | float]:
        """Each column's block of the curvature."""
        known = found.precisions.T.astype(float)
        cross = 2 * weighted[:, 1:].sum(axis=2)
        of_variances = 4 * np.vecdot(weighted[:, 1:], found.values[:, 1:]) - 2 * responsibilities @ known
        return np.array([[weighted[:, 0] @ known, cross], [cross, of_variances]]), 0.0

    def _curvature_of_gaps(self, products: Array) -> Array:
        return np.block([list(line) for line in diagonal(products)])


class LowRank(Elliptical):
    """Factor analysers. The basis is the columns, in their standard deviations, and then the loadings."""

    def __init__(self, means: Array, loadings: Array, noise: Array) -> None:
        self.q = loadings.shape[2]
        self.units = np.sqrt(np.vecdot(loadings, loadings) + noise)
        roots = np.linalg.cholesky(loadings @ loadings.mT + diagonal(noise))
        super().__init__(means, roots, basis=np.concatenate([diagonal(self.units), loadings], axis=2))

    def pairs(self) -> tuple[Array, Array]:
        """For the means, the noise variances and the loadings."""
        columns = np.arange(1, self.d + 1)
        factors = np.tile(self.d + 1 + np.arange(self.q), self.d)
        return np.r_[columns, columns, columns.repeat(self.q)], np.r_[0 * columns, columns, factors]

    def tangents(self, changes: Params) -> Array:
        loadings = changes["loadings"] / self.units[..., None]
        of_noise = changes["noise_variances"] / self.units**2 / 2
        return np.concatenate([changes["means"] / self.units, of_noise, loadings.reshape(*of_noise.shape[:2], -1)], 2)

    def curvature(self, sums: Any) -> Array:
        """The covariance is quadratic in the loadings, so its own gradient has a part too."""
        (squares, counts), (_, of_gaps), _ = sums
        slopes = squares - self._precision * np.reshape(counts, (-1, 1, 1))
        if np.ndim(of_gaps):
            slopes += of_gaps[:, self._in_triangle]
        result = super().curvature(sums)
        for factor in range(self.q):
            own = slice(2 * self.d + factor, None, self.q)
            result[:, own, own] -= slopes[:, 1 : self.d + 1, 1 : self.d + 1]
        return result
