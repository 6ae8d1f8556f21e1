"""Henderson's equations for several grouping factors, solved by eliminating the largest first.

With spherical effects they are (I + U' U) u = U' r. The part for one factor has a small block for each of its groups.
What is left for the others is dense, but only among groups that are linked through those. So nested factors leave a
small block for each outermost group, and crossed ones leave one large block.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.linalg import lapack
lazy from scipy.sparse.csgraph import connected_components

from emkit.arrays import Array
from emkit.errors import CannotFitError
from emkit.kernels.mixed.blocks import add_forms, add_gram
from emkit.kernels.mixed.stacks import crossproduct, inverse_root, outer, product, times, transposed

MOST_LINKED = 15_000
_SMALL_BLOCK = 64


class Batch(NamedTuple):
    """All the dense blocks of one size."""

    size: int
    columns: slice
    entries: slice

    def of(self, matrix: Array) -> Array:
        return matrix[self.entries].reshape(-1, self.size, self.size)


class Pattern:
    """Where the entries lie, which depends on the groups alone. `levels` is factors x visits."""

    def __init__(self, levels: Array, n_effects: Sequence[int]) -> None:
        self.n_levels = (levels.max(axis=1) + 1).tolist()
        self.n_effects = n_effects
        self.largest = int(np.argmax(np.multiply(self.n_levels, n_effects)))
        self.others = [f for f in range(len(levels)) if f != self.largest]
        self.groups = levels[self.largest]
        n_visits = len(self.groups)
        self.members = sparse.csc_array((np.ones(n_visits), self.groups, np.arange(n_visits + 1))).tocsr()

        block_of_column = np.concatenate([np.repeat(own, n_effects[f]) for f, own in self._linked(levels)])
        sizes = np.bincount(block_of_column)
        _require_few(sizes)
        places = np.lexsort((block_of_column, sizes[block_of_column])).argsort()
        self.n_columns = len(places)
        parts = np.split(places, np.cumsum([self.n_levels[f] * n_effects[f] for f in self.others])[:-1])
        self.places = {f: own.reshape(-1, n_effects[f]) for f, own in zip(self.others, parts, strict=True)}
        """For each of the other factors, groups x effects: their columns in the dense blocks."""
        self.columns = np.hstack([self.places[f][levels[f]] for f in self.others])
        self.batches, self.origins = _layout(sizes)

        keys, self.slots = np.unique(
            (self.groups[:, None] * self.n_columns + self.columns).ravel(), return_inverse=True
        )
        self.shared_columns = keys % self.n_columns
        """Those that each group of the largest factor meets, from its entry in `starts` on."""
        self.owners = keys // self.n_columns
        self.starts = np.searchsorted(self.owners, np.arange(self.n_levels[self.largest] + 1))

    def _linked(self, levels: Array) -> Iterator[tuple[int, Array]]:
        """Each of the other factors, with the block of each of its groups."""
        firsts = np.cumsum([0, *self.n_levels])
        nodes = levels + firsts[:-1, None]
        ends = np.tile(nodes[0], len(nodes) - 1), nodes[1:].ravel()
        links = sparse.coo_array((np.ones(len(ends[0]), bool), ends), shape=(firsts[-1],) * 2)
        blocks = connected_components(links, directed=False)[1]
        return ((f, blocks[firsts[f] : firsts[f + 1]]) for f in self.others)

    def sums(self, values: Array) -> Array:
        """From the visits, along the last axis, to the groups of the largest factor."""
        return (self.members @ values.reshape(-1, values.shape[-1]).T).T.reshape(*values.shape[:-1], -1)


def _require_few(sizes: Array) -> None:
    if (n_entries := np.square(sizes, dtype=float).sum()) > MOST_LINKED**2:
        raise CannotFitError(
            f"Apart from the largest grouping factor, the crossed ones have the work of {n_entries**0.5:,.0f} random "
            f"effects that are all linked, and the limit is {MOST_LINKED:,}. Merge or leave out rare groups."
        )


def _layout(sizes: Array) -> tuple[list[Batch], Array]:
    """The blocks lie in one flat array, from the smallest up. Entry (i, j) is at the origin of i, plus j."""
    batches = []
    origins = []
    column = entry = 0
    for size, count in zip(*(own.tolist() for own in np.unique(sizes[sizes > 0], return_counts=True)), strict=True):
        lines = np.arange(size * count)
        origins.append(entry + lines * size - (column + lines // size * size))
        batches.append(Batch(size, slice(column, column + size * count), slice(entry, entry + size * size * count)))
        column += size * count
        entry += size * size * count
    return batches, np.concatenate(origins)


def _invert(blocks: Array) -> float:
    """Add the identity, and invert in place. Return the log-determinant of the sum."""
    size = blocks.shape[-1]
    blocks.reshape(len(blocks), -1)[:, :: size + 1] += 1
    if size <= _SMALL_BLOCK:
        log_determinant = 2 * np.log(np.linalg.cholesky(blocks).diagonal(0, 1, 2)).sum()
        blocks[:] = np.linalg.inv(blocks)
        return float(log_determinant)
    log_determinant = 0.0
    for block in blocks:
        root, failed = lapack.dpotrf(block.T, lower=True, clean=False, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The mixed model equations are not positive definite.")
        log_determinant += 2 * np.log(root.diagonal()).sum()
        lapack.dpotri(root, lower=True, overwrite_c=True)
        for first in range(0, size, _SMALL_BLOCK):  # A strip at a time, so that no second matrix is needed.
            strip = slice(first, first + _SMALL_BLOCK)
            block[strip.stop :, strip] = block[strip, strip.stop :].T
            block[strip, strip] = np.triu(block[strip, strip]) + np.triu(block[strip, strip], 1).T
    return log_determinant


class Elimination:
    """I + U' U, factorised. `loadings` has U for each factor, as effects x visits."""

    def __init__(self, pattern: Pattern, loadings: Sequence[Array]) -> None:
        self.pattern = pattern
        own = loadings[pattern.largest]
        others = np.vstack([loadings[f] for f in pattern.others]).T.copy()
        n_visits = len(others)
        visit_starts = np.arange(n_visits + 1) * others.shape[1]
        self.own_gram = pattern.sums(outer(own, own))
        self.whitening, log_determinants = inverse_root(self.own_gram, 1.0)
        self.whitened = times(self.whitening[..., pattern.groups], own)
        self.cross = np.array([np.bincount(pattern.slots, (line[:, None] * others).ravel()) for line in self.whitened])
        shape = n_visits, pattern.n_columns
        self.others = sparse.csr_array((others.ravel(), pattern.columns.ravel(), visit_starts), shape)

        self.complement = np.zeros(pattern.batches[-1].entries.stop)
        """Schur's, without the identity."""
        add_gram(visit_starts, pattern.columns.ravel(), others.reshape(1, -1), pattern.origins, 1.0, self.complement)
        add_gram(pattern.starts, pattern.shared_columns, self.cross, pattern.origins, -1.0, self.complement)
        self.inverse = self.complement.copy()
        self.log_determinant = log_determinants.sum() + sum(_invert(own.of(self.inverse)) for own in pattern.batches)

    def _without_largest(self, lines: Array) -> tuple[Array, Array]:
        """The lines' residuals from the largest factor alone, and its whitened effects."""
        pattern = self.pattern
        effects = pattern.sums(outer(lines, self.whitened))
        return lines - times(effects[..., pattern.groups], self.whitened), effects

    def solved(self, lines: Array) -> tuple[Array, list[Array]]:
        """For each line r: the residuals r - U u, and each factor's part of u, as lines x effects x groups."""
        pattern = self.pattern
        of_others = self.others.T @ self._without_largest(lines)[0].T
        for batch in pattern.batches:
            own = of_others[batch.columns].reshape(-1, batch.size, len(lines))
            of_others[batch.columns] = (batch.of(self.inverse) @ own).reshape(-1, len(lines))
        residuals, whitened = self._without_largest(lines - (self.others @ of_others).T)
        effects = {f: of_others[places].T for f, places in pattern.places.items()}
        effects[pattern.largest] = times(transposed(self.whitening), whitened)
        return residuals, [effects[f] for f in range(len(effects))]

    @cached_property
    def _through_others(self) -> Array:
        """What the other factors add to the covariance of each group of the largest."""
        pattern = self.pattern
        forms = np.zeros(self.whitening.shape)
        add_forms(pattern.starts, pattern.shared_columns, self.cross, pattern.origins, self.inverse, forms)
        return crossproduct(self.whitening, product(forms, self.whitening))

    def covariances(self, factor: int) -> Array:
        """The diagonal blocks of the inverse, as effects x effects x groups."""
        pattern = self.pattern
        if factor == pattern.largest:
            return crossproduct(self.whitening, self.whitening) + self._through_others
        places = pattern.places[factor].T
        return self.inverse[pattern.origins[places][:, None] + places]

    def explained(self, factor: int) -> Array:
        """The identity less those, summed over the groups. As a product, it keeps its digits even if it is small."""
        pattern = self.pattern
        if factor == pattern.largest:
            alone = crossproduct(self.whitening, product(self.whitening, self.own_gram))
            return (alone - self._through_others).sum(axis=-1)
        places = pattern.places[factor]
        size = places.shape[1]
        total = np.empty((size, size))
        for a, b in combinations_with_replacement(range(size), 2):
            total[a, b] = total[b, a] = self._band(b - a)[places[:, a]].sum()
        return total

    def _band(self, distance: int) -> Array:
        """Entry (i, i + distance) of the inverse times the complement."""
        band = np.zeros(self.pattern.n_columns)
        for batch in self.pattern.batches:
            reach = max(batch.size - distance, 0)
            own = np.vecdot(batch.of(self.inverse)[:, :reach], batch.of(self.complement)[:, distance:])
            band[batch.columns].reshape(-1, batch.size)[:, :reach] = own
        return band
