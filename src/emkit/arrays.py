"""The names of the types that every layer speaks in."""

import os
from typing import Any

from numpy.typing import NDArray

FilePath = str | os.PathLike[str]
Array = NDArray[Any]
Params = dict[str, Any]
"""A model's parameters by name: each an array, or a float where its shape is ()."""
