"""Stochastic gradient ascent on a bound, as the two steps of the one EM loop.

An iteration takes some steps of Adam and averages their iterates. It is accepted if the bound has risen, and the
held-out rows do not object. When nothing has been gained for a while, the steps are shortened, and at last it ends.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
lazy import torch
lazy from torch.optim.adam import adam

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.models.neural.networks import Tensor, Weights

FEWEST_ROWS = 10
BATCH = 256
TOLERANCE = 2e-3  # Per row.
_PATIENCE = 5  # Iterations.
_N_CUTS = 3
_CUT = 0.3
_MOST_HELD_OUT = 4000
_MOST_WATCHED = 2000  # Of the rows that are trained on.
_MOST_PER_ROW = 3.0  # Of a change. One row that the encoder misplaces can lose more than all the others gain.


class Bound(Protocol):
    first_rate: float

    def cells(self, rows: Rows) -> Tensor: ...

    def objective(self, weights: Weights, cells: Tensor, generator: torch.Generator) -> Tensor: ...

    def watched_bounds(self, params: Params, rows: Rows) -> Array: ...


class Split(NamedTuple):
    """The weight of each row in training, and as a held-out row."""

    training: Array
    held_out: Array

    @classmethod
    def none(cls, rows: Rows) -> Split:
        """For a model that cannot learn rows by heart. They all stand in for held-out ones."""
        weights = rows.weight_of_each * rows.informative
        return cls(weights, weights)

    @classmethod
    def of(cls, rows: Rows, discrete: bool) -> Split:
        """It ignores the seed, so that all fits to the same rows can be compared on the same tenth."""
        rng = np.random.default_rng(0)
        weights = rows.weight_of_each * rows.informative
        if discrete and rows.frequencies and weights.max() > 1 and (weights == np.floor(weights)).all():
            # In a table of frequencies, to hold out a whole row would be to hide a pattern.
            counts = rng.binomial(weights.astype(np.int64), 0.1)
            if 0 < counts.sum() < weights.sum():
                return cls(weights - counts, counts.astype(float))
        present = rng.permutation(np.flatnonzero(weights))
        chosen = present[: min(max(len(present) // 10, min(len(present) // 5, 50), 1), _MOST_HELD_OUT)]
        held_out = np.zeros(len(rows))
        held_out[chosen] = weights[chosen]
        return cls(weights - held_out, held_out)


def mean_and_error(values: Array, rows: Rows) -> Array:
    """Of a value for each row, as an estimate for rows like them."""
    mean = np.average(values, weights=rows.weights)
    return np.array([mean, np.linalg.norm(rows.weight_of_each * (values - mean)) / rows.n])


@dataclass
class Schedule:
    """Which iterations to accept, when to shorten the steps, and when to stop."""

    accepted: Params
    held_out: Rows
    tol: float
    highest: float = -math.inf
    """The mean bound of the rows that are trained on, at the accepted parameters."""
    at_last_gain: float = -math.inf
    best_held_out: Array | None = None
    n_since_best: int = 0
    n_idle: int = 0
    n_cuts: int = 0

    def note(self, params: Params, training: float, held_out_bounds: Array) -> None:
        self.n_idle += 1
        if self._is_allowed(held_out_bounds) and training > self.highest:
            self.accepted = params
            self.highest = training
            # A gain that the held-out rows have long had no part in is no progress.
            if training > self.at_last_gain + self.tol and self.n_since_best < 2 * _PATIENCE:
                self.at_last_gain = training
                self.n_idle = 0
        if self.n_idle == _PATIENCE:
            self.n_cuts += 1
            self.n_idle = 0

    def _is_allowed(self, bounds: Array) -> bool:
        """Whether the held-out rows are within a standard error of their best."""
        best = bounds if self.best_held_out is None else self.best_held_out
        gain, error = mean_and_error(np.clip(bounds - best, -_MOST_PER_ROW, _MOST_PER_ROW), self.held_out)
        self.n_since_best += 1
        if gain >= 0:
            self.best_held_out = bounds
            self.n_since_best = 0
        return bool(-gain <= error)

    @property
    def shortening(self) -> float:
        return _CUT ** min(self.n_cuts, _N_CUTS - 1)

    @property
    def has_ended(self) -> bool:
        return self.n_cuts == _N_CUTS


class Ascent:
    """The two steps. It is its own statistics, as the M-step goes on from Adam's iterate and not from the average."""

    def __init__(
        self, model: Bound, rows: Rows, split: Split, start: Params, tol: float, rng: np.random.Generator
    ) -> None:
        self.model = model
        self.rng = rng
        self.n = float(rows.weight_of_each @ rows.informative)
        self.held_share = max(1 - float(split.training.sum()) / self.n, 0.0)
        self.watched = rows.weighted(split.training).spaced(_MOST_WATCHED)
        self.held_out = rows.weighted(split.held_out).spaced(_MOST_HELD_OUT)
        self.cumulative = np.cumsum(split.training)
        self.n_steps = int(np.clip(np.count_nonzero(split.training) // 40, 25, 100))

        self.cells = model.cells(rows).float()
        self.generator = torch.Generator(self.cells.device).manual_seed(int(rng.integers(2**63)))
        self.shapes = {name: own.shape for name, own in start.items()}
        self.point = self.cells.new_tensor(np.concatenate([start[name] for name in self.shapes], axis=None))
        self.first_moment = torch.zeros_like(self.point)
        self.second_moment = torch.zeros_like(self.point)
        self.n_taken = self.point.new_zeros(())

        self.schedule = Schedule(start, self.held_out, tol)
        self.history: list[tuple[float, float]] = []
        """The bound per row after each iteration: of the rows that are trained on, and of those held out."""

    def _named(self, vector: Tensor) -> dict[str, Tensor]:
        parts = vector.split([math.prod(shape) for shape in self.shapes.values()])
        return {name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def m_step(self) -> Params:
        # A systematic sample has each row as often as its weight says, so that its noise cancels in the average.
        size = self.n_steps * BATCH
        places = (self.rng.permutation(size) + self.rng.random()) * self.cumulative[-1] / size
        drawn = np.searchsorted(self.cumulative[:-1], places, "right").reshape(self.n_steps, BATCH)
        rate = self.model.first_rate * self.schedule.shortening
        total = torch.zeros_like(self.point)
        for batch in torch.as_tensor(drawn, device=self.cells.device):
            with torch.enable_grad():
                point = self.point.detach().requires_grad_()
                objective = self.model.objective(self._named(point), self.cells[batch], self.generator)
                (gradient,) = torch.autograd.grad(objective, point)
            # The function, as the class of the same name takes seconds to import a compiler.
            adam(
                [self.point], [gradient], [self.first_moment], [self.second_moment], [], [self.n_taken],
                lr=rate, beta1=0.9, beta2=0.99, eps=1e-8, weight_decay=0, amsgrad=False, maximize=True, fused=True,
            )  # fmt: skip
            total += self.point
        return {name: own.double().numpy(force=True) for name, own in self._named(total / len(drawn)).items()}

    def e_step(self, params: Params, _: Rows) -> tuple[Ascent, float]:
        """The bound of all the rows, estimated from some. Every iteration has the same rows and the same noise."""
        training = float(np.average(self.model.watched_bounds(params, self.watched), weights=self.watched.weights))
        bounds = self.model.watched_bounds(params, self.held_out)
        held_out = float(np.average(bounds, weights=self.held_out.weights))
        self.history.append((training, held_out))
        self.schedule.note(params, training, bounds)
        return self, self.n * (training + self.held_share * (held_out - training))
