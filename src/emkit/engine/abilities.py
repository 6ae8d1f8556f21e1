"""What a model can do, as one protocol for each method. A model has an ability by writing the method.

The engine asks `supports(model, Gradient)`. Data and statistics are the user's own containers, and so are `Any`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from emkit.arrays import Array, Params
from emkit.parameters import Coordinates

MStep = Callable[[Params, Any], Params]


class ExactExpectation(Protocol):
    def e_step(self, params: Params, data: Any) -> tuple[Any, float]:
        """The expected statistics and the log-likelihood at `params`."""


class SampledExpectation(Protocol):
    def sampled_e_step(
        self, params: Params, data: Any, n_draws: int, rng: np.random.Generator
    ) -> tuple[Any, float | None]:
        """Monte Carlo EM: the statistics averaged over draws, and the log-likelihood or None."""


class Maximization(Protocol):
    def m_step(self, params: Params, stats: Any) -> Params:
        """Parameters that raise Q plus the log-prior. Those left out keep their values."""


class ConditionalMaximization(Protocol):
    def conditional_steps(self) -> Sequence[MStep]:
        """ECM: functions like `m_step`, applied in turn, each for some of the parameters."""


class QFunction(Protocol):
    def q(self, params: Params, stats: Any) -> float:
        """The expected complete-data log-likelihood, up to a constant."""


class Gradient(Protocol):
    def gradient(self, params: Params, stats: Any) -> Params:
        """The derivative of Q in each entry, as if all were free."""


class PriorGradient(Protocol):
    def prior_gradient(self, params: Params) -> Params:
        """The derivative of `log_prior`, which is otherwise taken numerically."""


class RandomStarts(Protocol):
    def initial(self, data: Any, rng: np.random.Generator) -> Params:
        """A random start."""


class SampleSize(Protocol):
    def n_observations(self, data: Any) -> float:
        """The n of BIC."""


class ExactLikelihood(Protocol):
    def exact_log_likelihood(self, params: Params, data: Any) -> float:
        """Of a variational model, on data small enough for it: what the lower bound must stay under."""


class ScoreCovariance(Protocol):
    def score_covariance(self, params: Params, data: Any) -> Array:
        """For Louis' formula: the covariance, given the data, of the flattened complete-data score."""


class RowLikelihoods(Protocol):
    def row_log_likelihoods(self, params: Params, data: Any) -> Array:
        """For sandwich errors: the log-likelihood of each independent unit of the data."""


class ClosedForms(Protocol):
    """A model's derivatives at one point, in given coordinates, as if those were linear. Each takes one pass."""

    @property
    def yardstick(self) -> Array:
        """Roughly, the information that one observation gives on each coordinate if nothing is hidden."""

    def sums(self, data: Any) -> Any:
        """What `information` needs of some of the data. It adds up over their parts."""

    def information(self, sums: Any) -> Array:
        """Minus the Hessian of the log-likelihood."""

    def unit_scores(self, data: Any) -> Array:
        """Coordinates x independent units: the gradient of each one's log-likelihood, without its weight."""

    def score_products(self, power: int, data: Any) -> Array:
        """The outer products of the independent units' scores, summed with their weights to a power."""


class Differentiable(Protocol):
    def closed_forms(self, params: Params, stats: Any, coordinates: Coordinates) -> ClosedForms | None:
        """The observed information and the scores without differences, if the model has them here."""


class CompleteInformation(Protocol):
    def complete_information(self, stats: Any, coordinates: Coordinates) -> Array:
        """Minus the Hessian of Q without differences, in coordinates whose origin is where `stats` were taken."""


class ClusteredUnits(Protocol):
    """The independent units are whole sequences, of which there may be too few for a sandwich or a bootstrap."""

    def n_units(self, data: Any) -> float: ...

    def require_units(self, count: float, fewest: int) -> None: ...


class Simulation(Protocol):
    def simulate(self, params: Params, data: Any, rng: np.random.Generator) -> Any:
        """For the parametric bootstrap: new data like `data`, drawn from the model."""


class Resampling(Protocol):
    def resample(self, data: Any, rng: np.random.Generator) -> Any:
        """For the nonparametric bootstrap: the independent units of `data`, drawn with replacement."""


class MovingBoundary(Protocol):
    def on_floor(self, params: Params) -> Params:
        """By parameter, the entries that the M-step keeps on a boundary which depends on the other parameters."""
