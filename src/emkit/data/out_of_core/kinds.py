"""Telling where some data are, without importing the libraries that might hold them."""

from typing import Any

import numpy as np

from emkit.data.cells.reading import library_of
from emkit.tensors import is_on_device

_LARGE_MAP = 1 << 28  # Bytes. joblib maps far smaller arrays, only to share them.


def is_dask(X: Any) -> bool:
    """xarray's classes have Dask's methods too."""
    return hasattr(type(X), "__dask_graph__") and library_of(X) != "xarray"


def is_streamed(X: Any) -> bool:
    return hasattr(type(X), "chunks_of") or is_dask(X) or (isinstance(X, np.memmap) and X.nbytes > _LARGE_MAP)


def is_elsewhere(X: Any) -> bool:
    return is_streamed(X) or is_on_device(X)
