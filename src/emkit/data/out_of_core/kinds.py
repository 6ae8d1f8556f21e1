"""Telling where some data are, without importing the libraries that might hold them."""

from typing import Any

import numpy as np

_LARGE_MAP = 1 << 28  # Bytes. joblib maps far smaller arrays, only to share them.


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def is_streamed(X: Any) -> bool:
    return hasattr(type(X), "chunks_of") or is_dask(X) or (isinstance(X, np.memmap) and X.nbytes > _LARGE_MAP)


def is_on_device(X: Any) -> bool:
    """A tensor in main memory is not: NumPy can read it, and the compiled kernels are faster."""
    library = type(X).__module__.partition(".")[0]
    return library in ("cupy", "array_api_strict") or (library == "torch" and X.device.type != "cpu")


def is_elsewhere(X: Any) -> bool:
    return is_streamed(X) or is_on_device(X)
