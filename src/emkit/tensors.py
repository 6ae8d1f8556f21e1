"""Arrays of other libraries, which are never imported here: if one is in use, it is in `sys.modules`."""

import sys
from typing import Any

import numpy as np

from emkit.errors import InputError

_ARRAY_TYPES = {"torch": "Tensor", "cupy": "ndarray", "array_api_strict": "Array"}


def is_from(library: str, value: object) -> bool:
    """Subclasses count too."""
    if library not in sys.modules:
        return False
    ancestors = ((own.__module__.partition(".")[0], own.__name__) for own in type(value).__mro__)
    return (library, _ARRAY_TYPES[library]) in ancestors


def is_on_device(X: Any) -> bool:
    """Not in main memory, where the compiled kernels are faster, nor on Apple's GPU, which lacks float64."""
    if is_from("torch", X):
        return X.device.type not in ("cpu", "mps")
    return is_from("cupy", X) or is_from("array_api_strict", X)


def plain_tensor(X: Any) -> Any:
    """A PyTorch tensor without its gradients or its subclass."""
    torch = sys.modules["torch"]
    if X.layout != torch.strided or X.is_meta or X.is_quantized or X.is_complex():
        raise InputError("A tensor must be dense and hold real numbers: not sparse, quantised, complex or on 'meta'.")
    return X.detach().as_subclass(torch.Tensor)


def to_host(value: Any) -> Any:
    """A tensor, or an array on a device, as a NumPy array. Anything else is left as it is."""
    if is_from("torch", value):
        tensor = plain_tensor(value).cpu()
        unknown_to_numpy = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if unknown_to_numpy else tensor).numpy(force=True)
    if is_from("cupy", value):
        return value.get()
    if is_from("array_api_strict", value):
        return np.asarray(value.to_device(value.__array_namespace__().__array_namespace_info__().default_device()))
    return value
