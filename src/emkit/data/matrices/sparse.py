"""Sparse matrices, as the values of a table or of rows."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, vstack

from emkit.arrays import Array
from emkit.errors import InputError

_ALWAYS_DENSE = 1 << 20  # Cells.
_MOST_MADE_DENSE = 1 << 27


def is_sparse_matrix(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(X))


@dataclass(frozen=True)
class SparseCells:
    """It has what tables and rows ask of an array. To NumPy it is a dense one, unless that would be too large."""

    matrix: csr_array
    """Of float64, with each row's cells in order and no stored zeros."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    @property
    def size(self) -> int:
        """The cells that are stored."""
        return self.matrix.nnz

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, which: Any) -> SparseCells:
        return SparseCells(self.matrix[which])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        n, d = self.shape
        if n * d > _MOST_MADE_DENSE:
            raise InputError(f"This needs dense rows, and {n:,} x {d:,} sparse cells are too many to make dense.")
        return np.asarray(self.matrix.toarray(), dtype)

    def min(self, initial: float = 0.0) -> float:
        return self.matrix.data.min(initial=initial)

    def max(self, initial: float = 0.0) -> float:
        return self.matrix.data.max(initial=initial)

    def copy(self, order: str = "K") -> SparseCells:
        return SparseCells(self.matrix.copy())

    def squared_lengths(self) -> Array:
        own = self.matrix
        return csr_array((own.data**2, own.indices, own.indptr), own.shape) @ np.ones(own.shape[1])

    def count_distinct(self, enough: int) -> int:
        own = self.matrix
        seen = set()
        for first, last in zip(own.indptr, own.indptr[1:], strict=False):
            seen.add((own.indices[first:last].tobytes(), own.data[first:last].tobytes()))
            if len(seen) >= enough:
                break
        return len(seen)


def read_sparse(X: Any, largest: float) -> Any:
    """The cells of any of SciPy's formats: as an array, if they are few or a third of them are stored."""
    if X.ndim != 2 or X.dtype.kind not in "fiub":
        raise InputError(f"A sparse matrix must be rows x columns of real numbers, but is {X!r}.")
    matrix = csr_array(X, dtype=float)
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()  # It may share the caller's arrays.
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if not (sound := np.abs(matrix.data) <= largest).all():
        at = int(sound.argmin())
        row = np.searchsorted(matrix.indptr, at, "right") - 1
        found = "NaN" if np.isnan(matrix.data[at]) else f"{matrix.data[at]:g}"
        raise InputError(
            f"A sparse matrix must hold numbers of at most {largest:g}, but has {found} in row {row}, "
            f"column {matrix.indices[at]}."
        )
    n, d = matrix.shape
    return matrix.toarray() if n * d <= max(_ALWAYS_DENSE, 3 * matrix.nnz) else SparseCells(matrix)


def concatenated(parts: list[Any]) -> Any:
    """Sparse, if any part is."""
    if not any(isinstance(part, SparseCells) for part in parts):
        return np.concatenate(parts, dtype=float)
    matrices = [part.matrix if isinstance(part, SparseCells) else csr_array(part, dtype=float) for part in parts]
    return SparseCells(vstack(matrices, format="csr"))
