"""A mixture's observed information in one pass, by Louis' formula.

It is what the rows would tell if their components were known, less the covariance of that score given the data. For a
row with responsibilities r and a score s_c under each component, that covariance is

    sum_c r_c s_c s_c' - (sum_c r_c s_c)(sum_c r_c s_c)'  =  sum_{a < b} r_a r_b (s_a - s_b)(s_a - s_b)'.

The first form serves any family. Where all the scores are linear in the same terms of a row, the second needs only
the terms' Gram matrix for each pair of components, over the rows that the two share.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.data.batches import add_in_order
from emkit.families.expansions.base import MANY_ROWS, Expansion, LinearScores
from emkit.kernels.gaussian.passes import weighted_moments
from emkit.models.components.projection import Projection
from emkit.parameters import Coordinates
lazy from emkit.models.mixture.model import Mixture

_NEGLIGIBLE = 1e-13  # A product of two responsibilities.
_CELLS = 1 << 18
_STRIP = 128


class MixtureForms:
    """`expansion` is that of the joint log-density of a row and its component. `counts` has the rows in each."""

    def __init__(self, model: Mixture, expansion: Expansion, coordinates: Coordinates, counts: Array) -> None:
        self.model = model
        self.params = coordinates.origin
        self.expansion = expansion
        self.projection = Projection(expansion, coordinates)
        self.yardstick = self.projection.yardstick(counts / counts.sum())
        self.k = len(counts)
        self.pairs = np.triu_indices(self.k, 1)
        self.linear: LinearScores | None = None
        self.used = np.arange(0)
        """Which of its terms tell the components apart, after the constant."""
        if self.k > 1 and counts.sum() >= MANY_ROWS and (linear := expansion.linear()):
            self.used = self._telling(linear.loadings)
            # If the components share nearly all their parameters, the pairs are far larger than the whole matrix.
            if len(self.used) and self.k * len(self.used) < 2 * coordinates.size + 100:
                self.linear = linear._replace(loadings=linear.loadings.take(np.r_[0, self.used + 1], axis=2))

    def _telling(self, loadings: Array) -> Array:
        """A term with the same loadings in all components, as a square has under a shared covariance, cancels."""
        projection = self.projection
        if projection.positions.size < 1.3 * projection.size:
            return np.arange(loadings.shape[2] - 1)
        own = projection.mapped(loadings[..., 1:])
        mean = projection.gathered(own)[projection.positions] / self.k
        return np.flatnonzero((np.abs(own - mean) > 1e-11 * np.abs(own).max(axis=2, keepdims=True)).any(axis=(0, 1)))

    def _over_blocks(self, function: Callable[[Rows], Any], data: Rows, cells_per_row: int) -> Any:
        """A block has enough rows to repay adding up its matrices."""
        most = max(_CELLS // cells_per_row, min(2 * self.projection.size, 16 * _CELLS // cells_per_row), 64)
        blocks = list(self.model.blocks(data, math.ceil(len(data) / math.ceil(len(data) / most))))
        # Each is sliced anew, so that what is derived from it is not kept.
        return add_in_order(lambda block, _: function(block[:]), blocks, self.model.n_jobs)

    def sums(self, data: Rows) -> Any:
        """The expansion's own sums, and those for the covariance in one form or the other."""
        if self.linear and not data.gaps:
            return self._over_blocks(self._by_pairs, data, len(self.used) + len(self.pairs[0]))
        return self._over_blocks(self._by_components, data, self.expansion.size * self.k)

    def _by_pairs(self, rows: Rows) -> Any:
        assert self.linear is not None
        posterior = self.model.responsibilities(self.params, rows)
        weighted = posterior if rows.weights is None else posterior * rows.weights
        overlaps = np.concatenate([posterior[a] * posterior[a + 1 :] for a in range(self.k - 1)])
        overlaps *= overlaps > _NEGLIGIBLE
        if rows.weights is not None:
            overlaps *= rows.weights
        terms = np.concatenate(self.linear.terms(rows))
        terms = terms if len(terms) == len(self.used) else terms[self.used]
        moments = weighted_moments(terms.T, overlaps, np.zeros((len(overlaps), len(terms))), correlated=True)
        return self.expansion.sums(rows, weighted), moments, (0.0, 0.0)

    def _by_components(self, rows: Rows) -> Any:
        posterior = self.model.responsibilities(self.params, rows)
        of_complete = self.expansion.sums(rows, posterior * rows.weight_of_each)
        uncertain = np.flatnonzero((posterior > _NEGLIGIBLE).sum(axis=0) > 1)
        if not len(uncertain):
            return of_complete, (0.0, 0.0, 0.0), (0.0, 0.0)
        if len(uncertain) < 0.7 * len(rows):
            rows = rows[uncertain]
            posterior = posterior[:, uncertain]
        units = self.model.units(rows)
        roots = np.sqrt(posterior[:, units])
        scores = self.expansion.scores(rows) * (roots * np.sqrt(rows.weight_of_each[units]))[:, None]
        squares = scores @ scores.mT
        scores *= roots[:, None]
        return of_complete, (0.0, 0.0, 0.0), (squares, self._squared_sum(scores))

    def _squared_sum(self, scores: Array) -> Array:
        """The outer products of each unit's sum over the components, added up."""
        total = self.projection.gathered(self.projection.mapped(scores))
        return total @ total.T

    def information(self, sums: Any) -> Array:
        of_complete, moments, (squares, of_means) = sums
        own = self.expansion.curvature(of_complete)
        own -= squares
        result = self._with_pairs(own, *moments) if np.ndim(moments[0]) else self.projection.along_diagonal(own)
        result += of_means
        return result

    def _with_pairs(self, own: Array, counts: Array, sums: Array, squares: Array) -> Array:
        """Half of each component's own block and one of each pair's are added up, and then their mirror images."""
        assert self.linear is not None
        loadings = self.linear.loadings
        half = np.zeros((self.projection.size, self.projection.size))
        with_others = np.zeros((self.k, loadings.shape[2], loadings.shape[2]))
        for at in self.projection.chunks(len(counts)):
            a, b = (members[at] for members in self.pairs)
            grams = np.empty((len(at), *with_others.shape[1:]))
            grams[:, 0] = grams[:, :, 0] = np.c_[counts[at], sums[at]]
            grams[:, 1:, 1:] = squares[at]
            self.projection.add_blocks(half, loadings[a] @ grams @ loadings[b].mT, a, b)
            for first, second, gram in zip(a, b, grams, strict=True):
                with_others[first] += gram
                with_others[second] += gram
        for at in self.projection.chunks(self.k):
            own[at] -= loadings[at] @ with_others[at] @ loadings[at].mT
            self.projection.add_blocks(half, own[at] / 2, at, at)
        for first in range(0, len(half), _STRIP):  # A strip at a time, so that no second matrix is needed.
            strip = slice(first, first + _STRIP)
            half[strip, first:] += half[first:, strip].T
            half[first + _STRIP :, strip] = half[strip, first + _STRIP :].T
        return half

    def score_products(self, power: int, data: Rows) -> Array:
        return self._over_blocks(partial(self._products_of_block, power), data, self.expansion.size * self.k)

    def _products_of_block(self, power: int, rows: Rows) -> Array:
        scores = self.unit_scores(rows)
        scores *= rows.weight_of_each[self.model.units(rows)] ** (power / 2)
        return scores @ scores.T

    def unit_scores(self, data: Rows) -> Array:
        posterior = self.model.responsibilities(self.params, data)[:, None, self.model.units(data)]
        return self.projection.gathered(self.projection.mapped(self.expansion.scores(data) * posterior))

    def score_sums(self, data: Rows, factors: Array) -> Array:
        """Coordinates x any: the complete-data scores, summed with factors of components x any x units."""
        return self.projection.gathered(self.projection.mapped(self.expansion.scores(data) @ factors.mT))
