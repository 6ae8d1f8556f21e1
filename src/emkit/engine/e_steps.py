"""The ways to take an E-step. A `Problem` is given one, and makes every pass through it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from emkit.arrays import Params
from emkit.engine.abilities import ExactExpectation, SampledExpectation
from emkit.engine.model import Model
from emkit.errors import InputError
from emkit.protocols import supports

EStep = Callable[[Params, Any], tuple[Any, Any]]
"""From the parameters and the data to the expected statistics and the log-likelihood."""


class FullData(Protocol):
    """Data that are not in memory, with a model's passes over them."""

    @property
    def n(self) -> float: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def on_device(self) -> bool: ...

    def e_step(self, params: Params) -> tuple[Any, float]: ...

    def add_up(self, function: Callable[[Any], Any]) -> Any: ...


@dataclass
class FullDataEStep:
    """A pass over all the rows, of which the problem's own data are only a sample."""

    full_data: FullData

    def __call__(self, params: Params, sample: Any) -> tuple[Any, float]:
        return self.full_data.e_step(params)


@dataclass
class SampledEStep:
    """Monte Carlo integration. Passes with the same seed have common random numbers."""

    model: SampledExpectation
    n_draws: int = 10
    seed: int = 0

    def __call__(self, params: Params, data: Any) -> tuple[Any, float | None]:
        return self.model.sampled_e_step(params, data, self.n_draws, np.random.default_rng(self.seed))


def exact_e_step(model: Model) -> EStep:
    if not supports(model, ExactExpectation):
        raise InputError(f"{type(model).__name__} needs an e_step.")
    return model.e_step
