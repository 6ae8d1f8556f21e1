"""A mixture's observed information in one pass, by Louis' formula.

It is what the rows would tell if their components were known, less the covariance of that score given the data. For a
row with responsibilities r and a score s_c under each component, that covariance is

    sum_c r_c s_c s_c' - (sum_c r_c s_c)(sum_c r_c s_c)'  =  sum_{a < b} r_a r_b (s_a - s_b)(s_a - s_b)'.

The first form serves any family. Where all the scores are linear in the same terms of a row, the second needs only
the terms' Gram matrix for each pair of components that overlap.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from emkit.arrays import Array
from emkit.data.batches import add_in_order
from emkit.data.rows import Rows
from emkit.families.expansions.base import Expansion
from emkit.kernels.regression import weighted_grams
from emkit.models.components.projection import Projection
from emkit.parameters import Coordinates

if TYPE_CHECKING:
    from emkit.models.mixture.model import Mixture

_NEGLIGIBLE = 1e-13  # Of a row's responsibility, beside its best component's.
_CELLS = 1 << 18
_FEW_TERMS = 32
_MANY_ROWS = 2000  # Fewer do not repay compiling a kernel.


class MixtureForms:
    """`expansion` is that of the joint log-density of a row and its component."""

    def __init__(self, model: "Mixture", expansion: Expansion, coordinates: Coordinates, counts: Array) -> None:
        self.model = model
        self.params = coordinates.origin
        self.expansion = expansion
        self.projection = Projection(expansion, coordinates)
        self.yardstick = self.projection.yardstick(counts / counts.sum())
        self.k = len(counts)
        self.pairs = np.triu_indices(self.k, 1)
        n_terms = np.inf if expansion.loadings is None else expansion.loadings.shape[2]
        self.by_pairs = self.k * n_terms < 2 * coordinates.size + 100 and model.independent
        """Not where the components share so much that the pairs would be far larger than the whole matrix."""

    def _over_blocks(self, function: Callable[[Rows, Array], Any], data: Rows, cells_per_row: int) -> Any:
        """A block has enough rows to repay adding up its matrices."""
        n_rows = max(_CELLS // cells_per_row, min(2 * self.projection.size, 16 * _CELLS // cells_per_row), 64)
        blocks = list(self.model.blocks(data, n_rows))
        # Each is sliced anew, so that what is derived from it is not kept.
        return add_in_order(lambda block, weights: function(block[:], weights), blocks, self.model.n_jobs)

    def scores(self, rows: Rows) -> Array:
        """Components x their coordinates x independent units."""
        return self.projection.maps @ self.expansion.scores(rows)

    def sums(self, data: Rows) -> Any:
        by_pairs = self.by_pairs and not data.gaps
        cells = self.expansion.size + self.k**2 // 2 if by_pairs else self.expansion.size * self.k
        return self._over_blocks(self._sums_of_block, data, cells)

    def _sums_of_block(self, rows: Rows, weights: Array) -> Any:
        posterior = self.model.responsibilities(self.params, rows)
        of_complete = self.expansion.sums(rows, posterior * rows.weight_of_each)
        if self.k == 1:
            return of_complete, 0.0, (0.0, 0.0)
        if self.by_pairs and (terms := self.expansion.terms(rows)) is not None:
            return of_complete, self._grams_of_pairs(terms, posterior, weights), (0.0, 0.0)
        uncertain = np.flatnonzero((posterior > _NEGLIGIBLE).sum(axis=0) > 1)
        if not len(uncertain):
            return of_complete, 0.0, (0.0, 0.0)
        if len(uncertain) < 0.7 * len(rows):
            rows = rows[uncertain]
            posterior = posterior[:, uncertain]
        units = self.model.units(rows)
        roots = np.sqrt(posterior[:, units])
        scores = self.scores(rows)
        scores *= (roots * np.sqrt(rows.weight_of_each[units]))[:, None]
        squares = scores @ scores.mT
        scores *= roots[:, None]
        means = self.projection.gathered(scores)
        return of_complete, 0.0, (squares, means @ means.T)

    def _grams_of_pairs(self, terms: Array, posterior: Array, weights: Array) -> Array:
        overlaps = posterior[self.pairs[0]] * posterior[self.pairs[1]]
        if len(terms) <= _FEW_TERMS and terms.shape[1] >= _MANY_ROWS:
            return weighted_grams(terms.T, overlaps * weights)
        grams = np.zeros((len(overlaps), len(terms), len(terms)))
        by_rows = np.ascontiguousarray(terms.T)
        for gram, overlap in zip(grams, overlaps, strict=True):
            at = np.flatnonzero(overlap > _NEGLIGIBLE)
            rooted = by_rows.take(at, axis=0)
            rooted *= np.sqrt(overlap[at] * weights[at])[:, None]
            np.matmul(rooted.T, rooted, out=gram)
        return grams

    def information(self, sums: Any) -> Array:
        of_complete, grams, (squares, of_means) = sums
        maps = self.projection.maps
        own = maps @ self.expansion.curvature(of_complete) @ maps.mT - squares
        if not np.any(grams):
            return self.projection.placed(own) + of_means
        assert self.expansion.loadings is not None
        loadings = maps @ self.expansion.loadings
        a, b = self.pairs
        members = np.eye(self.k)[a] + np.eye(self.k)[b]
        own -= loadings @ np.tensordot(members.T, grams, 1) @ loadings.mT
        between = self.projection.placed(loadings[a] @ grams @ loadings[b].mT, a, b)
        return self.projection.placed(own) + between + between.T + of_means

    def score_products(self, power: int, data: Rows) -> Array:
        return self._over_blocks(partial(self._products_of_block, power), data, self.expansion.size * self.k)

    def _products_of_block(self, power: int, rows: Rows, weights: Array) -> Array:
        posterior = self.model.responsibilities(self.params, rows)[:, self.model.units(rows)]
        scores = self.scores(rows)
        scores *= (posterior * weights ** (power / 2))[:, None]
        means = self.projection.gathered(scores)
        return means @ means.T
