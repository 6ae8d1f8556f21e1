"""The names of the array types that every layer speaks in."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Params = dict[str, Any]
"""A model's parameters by name: each an array, or a float where its shape is ()."""
