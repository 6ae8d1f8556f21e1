"""The distribution of a cell, given the decoder's outputs. A block has all the columns of one family.

`values` are rows x columns, with 0 for a gap. `outputs` have any leading axes, such as draws x rows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
lazy import torch

from emkit.arrays import Array, Params
from emkit.data import Column
from emkit.errors import InputError
from emkit.families import Family
from emkit.families.gaussian.rounding import rounding_variances
from emkit.models.neural.networks import Tensor, Weights

_LEAST_NOISE = 1e-6  # Of a column's variance, as in factor analysis.
_LARGEST_LOG = 40.0


def moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and variance of each column's known cells, given a weight for each row."""
    weights = np.where(np.isnan(values), 0, weights[:, None])
    weights[:, ~weights.any(axis=0)] = 1
    values = np.nan_to_num(values)
    means = np.average(values, axis=0, weights=weights)
    return means, np.average((values - means) ** 2, axis=0, weights=weights)


class Block(ABC):
    width = 1
    """The outputs for each column, which are as many as its inputs to the encoder."""
    dispersion: str | None = None
    """The name of a parameter with an entry for each column, which does not depend on the latent point."""

    def __init__(self, at: list[int], columns: Sequence[Column]) -> None:
        self.at = at
        self.columns = [columns[j] for j in at]
        self.n_outputs = self.width * len(at)

    @abstractmethod
    def features(self, values: Tensor, seen: Tensor) -> Tensor:
        """For the encoder: on a scale of about 1, and 0 for a gap."""

    @abstractmethod
    def independent(self, values: Array, weights: Array) -> tuple[Array, Params]:
        """The outputs and the dispersion that fit each column alone. Here a gap is NaN."""

    @abstractmethod
    def log_density(self, weights: Weights, outputs: Tensor, values: Tensor) -> Tensor: ...

    @abstractmethod
    def expectation(self, outputs: Tensor) -> Tensor:
        """Of the cells, or of the indicators of their levels."""

    def typical(self, expectation: Tensor) -> Tensor:
        return expectation

    @abstractmethod
    def sample(self, weights: Weights, outputs: Tensor, rng: np.random.Generator) -> Array: ...


class Gaussian(Block):
    dispersion = "log_noise"

    def __init__(self, at: list[int], columns: Sequence[Column]) -> None:
        super().__init__(at, columns)
        variances = np.array([column.spread**2 for column in self.columns])
        self.least_noise = np.maximum(rounding_variances(self.columns) / variances, _LEAST_NOISE)

    def variances(self, weights: Weights) -> Tensor:
        """No less than the rounding of the data adds."""
        return weights["log_noise"].exp() + weights["log_noise"].new_tensor(self.least_noise)

    def features(self, values: Tensor, seen: Tensor) -> Tensor:
        return values.clamp(-10, 10)

    def independent(self, values: Array, weights: Array) -> tuple[Array, Params]:
        return np.zeros(self.n_outputs), {"log_noise": np.zeros(self.n_outputs)}

    def log_density(self, weights: Weights, outputs: Tensor, values: Tensor) -> Tensor:
        variances = self.variances(weights)
        return (values - outputs).square() * (-0.5 / variances) - 0.5 * (2 * math.pi * variances).log()

    def expectation(self, outputs: Tensor) -> Tensor:
        return outputs

    def sample(self, weights: Weights, outputs: Tensor, rng: np.random.Generator) -> Array:
        return rng.normal(outputs.numpy(force=True), self.variances(weights).sqrt().numpy(force=True))


class Poisson(Block):
    """An output is the logarithm of the mean. The terms of large counts cancel, so they are in double precision."""

    def features(self, values: Tensor, seen: Tensor) -> Tensor:
        return (values.log1p() - values.new_tensor([math.log1p(column.centre) for column in self.columns])) * seen

    def independent(self, values: Array, weights: Array) -> tuple[Array, Params]:
        return np.log(moments(values, weights)[0] + 1e-3), {}

    def log_density(self, weights: Weights, outputs: Tensor, values: Tensor) -> Tensor:
        counts = values.double()
        means = self.expectation(outputs.double())
        return (counts * outputs.clamp(max=_LARGEST_LOG) - means - (counts + 1).lgamma()).to(outputs.dtype)

    def expectation(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(max=_LARGEST_LOG).exp()

    def sample(self, weights: Weights, outputs: Tensor, rng: np.random.Generator) -> Array:
        return rng.poisson(self.expectation(outputs).numpy(force=True))


class NegativeBinomial(Poisson):
    dispersion = "log_sizes"

    def independent(self, values: Array, weights: Array) -> tuple[Array, Params]:
        means, variances = moments(values, weights)
        means += 1e-3
        return np.log(means), {"log_sizes": np.log(means**2 / np.maximum(variances - means, means / 10))}

    def log_density(self, weights: Weights, outputs: Tensor, values: Tensor) -> Tensor:
        counts = values.double()
        log_sizes = weights["log_sizes"].double()
        sizes = log_sizes.exp()
        log_odds = outputs - log_sizes
        ways = (counts + sizes).lgamma() - sizes.lgamma() - (counts + 1).lgamma()
        return (ways + counts * log_odds - (counts + sizes) * torch.nn.functional.softplus(log_odds)).to(outputs.dtype)

    def sample(self, weights: Weights, outputs: Tensor, rng: np.random.Generator) -> Array:
        sizes = weights["log_sizes"].exp().numpy(force=True)
        return rng.negative_binomial(sizes, sizes / (sizes + self.expectation(outputs).numpy(force=True)))


class Categorical(Block):
    """Columns with the same number of levels, which is 2 for binary ones. The outputs are logits."""

    def __init__(self, at: list[int], columns: Sequence[Column]) -> None:
        self.width = len(columns[at[0]].levels)
        super().__init__(at, columns)

    def _by_level(self, outputs: Tensor) -> Tensor:
        """Levels x columns: a softmax over a short last axis is slow."""
        return outputs.unflatten(-1, (self.width, -1))

    def _indicators(self, values: Tensor) -> Tensor:
        return values[:, None] == torch.arange(self.width, device=values.device)[:, None]

    def features(self, values: Tensor, seen: Tensor) -> Tensor:
        return ((self._indicators(values).to(values.dtype) - 1 / self.width) * seen[:, None]).flatten(1)

    def independent(self, values: Array, weights: Array) -> tuple[Array, Params]:
        counts = np.array([weights @ (values == level) for level in range(self.width)]) + weights.mean() / 2
        return np.log(counts / counts.sum(axis=0)).ravel(), {}

    def log_density(self, weights: Weights, outputs: Tensor, values: Tensor) -> Tensor:
        return (self._by_level(outputs).log_softmax(-2) * self._indicators(values)).sum(-2)

    def expectation(self, outputs: Tensor) -> Tensor:
        return self._by_level(outputs).softmax(-2).flatten(-2)

    def typical(self, expectation: Tensor) -> Tensor:
        return self._by_level(expectation).argmax(-2).to(expectation.dtype)

    def sample(self, weights: Weights, outputs: Tensor, rng: np.random.Generator) -> Array:
        logits = self._by_level(outputs).numpy(force=True)
        return (logits + rng.gumbel(size=logits.shape)).argmax(-2)


_BLOCKS: dict[str, type[Block]] = {
    "gaussian": Gaussian,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "bernoulli": Categorical,
    "categorical": Categorical,
}


def blocks_of(family: Family) -> list[Block]:
    groups: dict[tuple[type[Block], int], list[int]] = {}
    for j, column in enumerate(family.columns):
        if (name := family.family_of(j).name) not in _BLOCKS:
            raise InputError(f"An autoencoder's families are {', '.join(_BLOCKS)}, but {column} has {name}.")
        groups.setdefault((_BLOCKS[name], len(column.levels)), []).append(j)
    return [kind(at, family.columns) for (kind, _), at in groups.items()]
