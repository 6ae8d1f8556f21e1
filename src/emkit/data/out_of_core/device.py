"""An array on a GPU, or any other that speaks the array API. It is worked on in blocks, and stays where it is."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Any

import array_api_compat as compat
import numpy as np

from emkit.arrays import Array
from emkit.data.out_of_core.planes import flat_directions
from emkit.data.rows import spaced_positions
from emkit.data.table import LARGEST
from emkit.errors import InputError
from emkit.tensors import is_from, plain_tensor, to_host

_BLOCK_CELLS = 1 << 24


def to_gpu(values: Array, device: str) -> Any:
    """By PyTorch if it sees a GPU, or else by CuPy."""
    # PyTorch takes no negative strides, as reversed rows or columns have, and not all of NumPy's types.
    values = np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else np.float64)
    if find_spec("torch") and (torch := __import__("torch")).cuda.is_available():
        return torch.tensor(values, device=device)
    if find_spec("cupy") and (cupy := __import__("cupy")).cuda.is_available():
        with cupy.cuda.Device(int(device.partition(":")[2] or 0)):
            return cupy.asarray(values)
    raise InputError(f"device={device!r} needs PyTorch or CuPy, and a GPU that it can use.")


class DeviceRows:
    def __init__(self, X: Any, weights: Any = None) -> None:
        if X.ndim != 2 or 0 in X.shape:
            raise InputError(f"The data must be rows x columns, but have shape {tuple(X.shape)}.")
        self.X = plain_tensor(X) if is_from("torch", X) else X
        self.xp = compat.array_namespace(self.X)
        self.weights = None if weights is None else self.put(weights)

    def selected(self) -> AbstractContextManager[Any]:
        """All work on the rows is done within this: CuPy computes on the current GPU, wherever an array is."""
        return self.X.device if is_from("cupy", self.X) else nullcontext()

    def put(self, values: Array, dtype: type = np.float64) -> Any:
        with self.selected():
            return self.xp.asarray(np.array(values, dtype, order="C"), device=compat.device(self.X))

    def blocks(self, cells_per_row: int) -> Iterator[tuple[Any, Any]]:
        """As float64, whatever the array holds, each with its weights or 1."""
        size = 1024 * max(_BLOCK_CELLS // cells_per_row // 1024, 1)
        n = self.X.shape[0]
        for first in range(0, n, size):
            place = slice(first, min(first + size, n))
            block = self.xp.astype(self.X[place, :], self.xp.float64, copy=False)
            yield block, 1.0 if self.weights is None else self.weights[place]

    def extremes(self, directions: Array | None = None) -> Array:
        """The rows at both ends of each column, or of each direction. It raises unless every value is finite."""
        xp = self.xp
        found = []
        first = 0
        for block, _ in self.blocks(self.X.shape[1]):
            if not bool(xp.all(sound := xp.abs(block) <= LARGEST)):
                row, column = np.argwhere(~to_host(sound))[0]
                raise InputError(
                    f"On a device the data must be finite, with no NaN, but are not in row {first + row}, "
                    f"column {column}."
                )
            heights = block if directions is None else block @ self.put(directions.T)
            found += [first + to_host(pick(heights, axis=0)) for pick in (xp.argmin, xp.argmax)]
            first += block.shape[0]
        candidates = np.unique(found)
        heights = self.taken(candidates) if directions is None else self.taken(candidates) @ directions.T
        return candidates[np.r_[heights.argmin(axis=0), heights.argmax(axis=0)]]

    def taken(self, at: Array) -> Array:
        rows = self.xp.take(self.X, self.xp.asarray(at, device=compat.device(self.X)), axis=0)
        return to_host(self.xp.astype(rows, self.xp.float64))

    def sampled(self, size: int, weights: Array | None) -> tuple[Array, Array]:
        """The positions and values of some rows from all over, which are collinear only if all the rows are."""
        counting = None if weights is None else np.flatnonzero(weights)
        spaced = spaced_positions(self.X.shape[0] if counting is None else len(counting), size)
        at = np.union1d(spaced if counting is None else counting[spaced], self.extremes())
        values = self.taken(at)
        n_flat = np.inf
        while 0 < len(normals := flat_directions(values)) < n_flat:
            if len(more := np.setdiff1d(self.extremes(normals), at)):
                at = np.r_[at, more]
                values = np.r_[values, self.taken(more)]
            n_flat = len(normals)
        return at, values
