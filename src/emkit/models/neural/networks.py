"""Networks as functions of a dict of weights, so that a model is its `params`, and opens without PyTorch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
lazy import torch

from emkit.arrays import Array, Params
from emkit.errors import MissingExtraError

type Tensor = torch.Tensor
type Weights = Mapping[str, Tensor]
"""The parameters as tensors."""

_STREAM = 1 << 20


def require_torch() -> None:
    if find_spec("torch") is None:
        raise MissingExtraError(
            "VariationalAutoencoder and Diffusion need PyTorch. Install the extra emkit[torch]: "
            'in a clone, pip install ".[torch]".'
        )


def is_available(device: str) -> bool:
    return device == "cpu" or (torch.device(device).index or 0) < torch.cuda.device_count()


@contextmanager
def one_thread() -> Iterator[None]:
    """These products are too small to share out, and their bits then do not depend on the number of cores."""
    require_torch()
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True)
class Network:
    """A linear map, plus a perceptron if there are `hidden` layers."""

    name: str
    n_inputs: int
    hidden: Sequence[int]
    n_outputs: int

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {f"{self.name}.linear": (self.n_inputs, self.n_outputs), f"{self.name}.bias": (self.n_outputs,)}
        for layer, (n_in, n_out) in enumerate(pairwise([self.n_inputs, *self.hidden])):
            shapes |= {f"{self.name}.weights{layer}": (n_in, n_out), f"{self.name}.bias{layer}": (n_out,)}
        return shapes | ({f"{self.name}.last": (self.hidden[-1], self.n_outputs)} if self.hidden else {})

    def hidden_layers(self, rng: np.random.Generator) -> Params:
        """Random weights to start from. They have no effect while those of the last layer are zero."""
        params = {}
        for layer, (n_in, n_out) in enumerate(pairwise([self.n_inputs, *self.hidden])):
            params[f"{self.name}.weights{layer}"] = rng.normal(0, math.sqrt(2 / n_in), (n_in, n_out))
            params[f"{self.name}.bias{layer}"] = rng.normal(0, 1 if layer == 0 else 0.1, n_out)
        return params

    def __call__(self, weights: Weights, inputs: Tensor) -> Tensor:
        """The last axis has the inputs, and then the outputs."""
        units = flat = inputs.reshape(-1, self.n_inputs)
        outputs = weights[f"{self.name}.bias"].addmm(flat, weights[f"{self.name}.linear"])
        for layer in range(len(self.hidden)):
            sums = weights[f"{self.name}.bias{layer}"].addmm(units, weights[f"{self.name}.weights{layer}"])
            units = torch.nn.functional.silu(sums)
        if self.hidden:
            outputs = outputs.addmm(units, weights[f"{self.name}.last"], alpha=1 / math.sqrt(self.hidden[-1]))
        return outputs.reshape(*inputs.shape[:-1], self.n_outputs)


@cache
def _normal_stream() -> Array:
    return np.random.default_rng(0).standard_normal(_STREAM)


def noise_of_rows(cells: Tensor, *shape: int) -> Tensor:
    """Standard normal draws, `shape[0]` x rows x `shape[1:]`, of which each row's depend on its own cells alone.

    So a score is the same in every call, whatever the other rows, and yet its errors average out over the rows.
    """
    values = cells.float().nan_to_num(0.5).clamp(-1e6, 1e6).numpy(force=True).astype(float)
    keys = (1e4 * values * np.sqrt(np.arange(values.shape[1]) + 2.5)).sum(axis=1).astype(np.int64)
    places = 648_055 * (keys[:, None] % _STREAM) + np.arange(math.prod(shape))  # The golden section of the stream.
    return cells.new_tensor(_normal_stream()[places % _STREAM]).reshape(-1, *shape).transpose(0, 1)
