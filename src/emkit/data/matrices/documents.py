"""Counts of terms in documents, which are never made dense."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse import csr_array

from emkit.arrays import Array
from emkit.data.containers import as_table
from emkit.data.schema import without_gaps
from emkit.errors import InputError

MOST_TOKENS = 1e15


@dataclass(frozen=True)
class Documents:
    """The rows of a compressed sparse matrix. They may be the caller's arrays, and so are never written to."""

    ends: Array
    terms: Array
    counts: Array
    n_terms: int
    weights: Array
    """How often each document occurs."""

    @classmethod
    def of(cls, matrix: Any, weights: Array | None = None) -> Documents:
        terms = matrix.indices.view(np.uint32) if matrix.indices.dtype == np.int32 else matrix.indices.astype(np.uint32)
        arrays = matrix.indptr.astype(np.int64), np.ascontiguousarray(terms), np.ascontiguousarray(matrix.data, float)
        return cls(*arrays, matrix.shape[1], np.ones(matrix.shape[0]) if weights is None else weights)

    @classmethod
    def empty(cls, n_terms: int) -> Documents:
        return cls(np.zeros(1, np.int64), np.empty(0, np.uint32), np.empty(0), n_terms, np.empty(0))

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, which: Array) -> Documents:
        return self.of(self.matrix[which], self.weights[which])

    @cached_property
    def matrix(self) -> Any:
        ends = self.ends.astype(np.int32) if self.ends[-1] < 2**31 else self.ends
        return csr_array((self.counts, self.terms.view(np.int32), ends), shape=(len(self), self.n_terms))

    @cached_property
    def lengths(self) -> Array:
        return np.asarray(self.matrix @ np.ones(self.n_terms))

    @property
    def n_with_tokens(self) -> int:
        return int(np.count_nonzero(self.lengths * self.weights))

    @cached_property
    def term_totals(self) -> Array:
        return np.asarray(self.weights @ self.matrix)

    @cached_property
    def n(self) -> float:
        """The number of tokens."""
        return float(self.weights @ self.lengths)

    def with_counts(self, counts: Array) -> Documents:
        return Documents(self.ends, self.terms, counts, self.n_terms, self.weights)

    def parts(self, n_parts: int) -> list[slice]:
        """Runs of documents with about equally many counts."""
        cuts = np.searchsorted(self.ends, np.linspace(0, self.ends[-1], n_parts + 1)[1:-1])
        cuts = np.unique(np.r_[0, cuts, len(self)]).tolist()
        return [slice(first, last) for first, last in pairwise(cuts)]


def _from_sparse_frame(frame: Any, wanted: list[str] | None) -> tuple[Any, list[str] | None]:
    names = list(frame.columns) if all(isinstance(name, str) for name in frame.columns) else None
    if names and wanted:
        if absent := sorted(set(wanted) - set(names)):
            raise InputError(f"The model needs {len(absent):,} column(s) that the data lack, such as {absent[0]!r}.")
        frame = frame[wanted]
        names = wanted
    for name, kind in frame.dtypes.items():
        if kind.fill_value != 0:
            raise InputError(f"Sparse counts need a fill value of 0, but column {name!r} has {kind.fill_value}.")
    return frame.sparse.to_coo(), names


def read_counts(X: Any, wanted: list[str] | None = None) -> tuple[Any, list[str] | None]:
    """A checked CSR matrix, and the names of its terms if it has any."""
    if hasattr(type(X), "chunks_of"):
        raise InputError(
            f"A topic model needs its documents in memory, and cannot take {X!r}. "
            "Use a sparse matrix, or partial_fit on a batch at a time."
        )
    names = None
    if hasattr(X, "sparse") and hasattr(X, "columns"):  # A sparse pandas frame.
        X, names = _from_sparse_frame(X, wanted)
    if not sparse.issparse(X):
        table = without_gaps(as_table(X, wanted), "Use 0 for a term that a document lacks.")
        X = table.values.astype(float, copy=False)
        names = table.names
    if X.ndim != 2 or 0 in X.shape or X.shape[1] >= 2**31 or X.dtype.kind not in "fiub":
        raise InputError(
            f"The counts must be real numbers, documents x terms, but have shape {X.shape} and type {X.dtype}."
        )
    matrix = sparse.csr_array(X)
    if matrix.nnz and not 0 <= matrix.indices.min() <= matrix.indices.max() < matrix.shape[1]:
        raise InputError("The sparse matrix has a column index that is out of range.")
    if matrix.nnz and not 0 <= matrix.data.min() <= matrix.data.max() <= MOST_TOKENS:
        at = int(((matrix.data >= 0) & (matrix.data <= MOST_TOKENS)).argmin())
        term = int(matrix.indices[at])
        value = matrix.data[at]
        raise InputError(
            f"{'Negative values in data' if value < 0 else 'NaN, infinity or a huge number'} cannot be "
            "counts: there is "
            f"{value:g} in document {np.searchsorted(matrix.indptr, at, 'right') - 1}, "
            f"term {names[term] if names else term!r}."
        )
    return matrix, names
