"""What the models with a network share: their parameters, their passes over rows, and their one run."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
lazy import torch

from emkit import limits, progress
from emkit.arrays import Array, Params
from emkit.data import Rows, Table
from emkit.data.batches import add_in_order
from emkit.engine import EMRun, Model, Problem, Result, SearchBudget, Settings, begin, finish
from emkit.errors import InputError
from emkit.families import Family
from emkit.fitting import Place, ReadyMade
from emkit.inference.analysis import stopping_finding
from emkit.inference.verdict import Diagnosis
from emkit.models.neural.networks import Network, Tensor, Weights, is_available, one_thread
from emkit.models.neural.training import BATCH, TOLERANCE, Ascent, Split, mean_and_error
from emkit.parameters import Real

N_DRAWS = 128
MOST_WEIGHTS = 10_000_000
_MOST_UNITS = 1 << 19  # Of one layer, in a batch of rows with all their draws.
_FARTHEST = 1e30  # Standard deviations. The density is zero long before.
_SAMPLE = 4000  # Rows.

type Figures = dict[str, Array]
type Estimate = Callable[[Weights, Tensor, int], tuple[Tensor, Tensor]]
"""From the weights, the cells and a number of draws to a value for each row, and its Monte Carlo error."""


class Pass(NamedTuple):
    """What an E-step over all the rows finds."""

    error: float
    """The Monte Carlo error of the total bound."""
    figures: Figures
    """At the end of a fit: what it has to say of itself."""


class NeuralModel(Model, ReadyMade, ABC):
    """Its `cells` are a tensor of rows x columns, with NaN for a gap, in which continuous columns are standardised."""

    variational = True
    trusted = True
    ascends = False
    smooth = False

    can_memorise = True
    """Whether it is flexible enough to need held-out rows."""
    first_rate: float
    """Adam's, at first."""
    n_watching_draws: int
    """For each row, in the bound by which training is judged."""
    n_bound_draws: int
    """In the bound that is reported."""

    def __init__(
        self,
        family: Family,
        networks: Sequence[Network],
        other_shapes: Mapping[str, tuple[int, ...]],
        device: str,
        n_jobs: int | None,
    ) -> None:
        self.family = family
        """It says what each column is, and which values it allows."""
        self.columns = family.columns
        self.continuous = np.array([family.family_of(j).continuous for j in range(len(self.columns))])
        self.centres = np.where(self.continuous, [column.centre for column in self.columns], 0)
        self.scales = np.where(self.continuous, [column.spread for column in self.columns], 1)
        self.networks = networks
        self.device = device
        self.n_jobs = n_jobs
        shapes = {name: shape for network in networks for name, shape in network.shapes().items()} | {**other_shapes}
        limits.require_cells("The number of weights", sum(map(math.prod, shapes.values())), MOST_WEIGHTS)
        self.parameters = {name: Real(shape) for name, shape in shapes.items()}

    # What each model writes.

    @abstractmethod
    def first_guess(self, rows: Rows, rng: np.random.Generator) -> Params: ...

    def independent(self, rows: Rows) -> Params:
        """The parameters under which the columns are independent, and the bound is exact."""
        return {name: np.zeros(own.shape) for name, own in self.parameters.items()}

    @abstractmethod
    def objective(self, weights: Weights, cells: Tensor, generator: torch.Generator) -> Tensor:
        """An estimate of the mean bound of a batch, up to a constant, with fresh noise."""

    @abstractmethod
    def bounds(self, weights: Weights, cells: Tensor, n_draws: int) -> tuple[Tensor, Tensor]:
        """Each row's lower bound, and its Monte Carlo error."""

    @abstractmethod
    def scores(self, weights: Weights, cells: Tensor, n_draws: int) -> tuple[Tensor, Tensor]:
        """The same for the nearest that the model comes to the log-likelihood."""

    @abstractmethod
    def sample(self, params: Params, n_rows: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def completed(self, params: Params, rows: Rows, rng: np.random.Generator | None) -> Array:
        """For the cells that are missing: conditional means or, given `rng`, draws."""

    # Passes over rows.

    def n_observations(self, rows: Rows) -> float:
        return rows.n

    def require_suitable(self, rows: Rows, table: Table) -> None:
        if rows.upper is not None:
            row = int((rows.upper > rows.values).any(axis=1).argmax())
            raise InputError(f"A network takes no intervals, but there is one in {table.place(row)}. Use Mixture.")

    def tensor(self, values: Array) -> Tensor:
        """A model that was fitted on a GPU works without one."""
        device = self.device if is_available(self.device) else "cpu"
        return torch.tensor(np.ascontiguousarray(values), dtype=torch.float64, device=device)

    def cells(self, rows: Rows) -> Tensor:
        return self.tensor(np.clip((rows.numbers - self.centres) / self.scales, -_FARTHEST, _FARTHEST))

    def in_own_units(self, cells: Array) -> Array:
        return self.centres + self.scales * cells

    def in_batches(
        self,
        function: Callable[[Weights, Tensor], Sequence[Tensor]],
        params: Params,
        inputs: Tensor,
        n_draws: int = 1,
        in_turn: bool = False,
    ) -> list[Array]:
        """The function's results for each row of the inputs. One that draws from a generator is applied `in_turn`."""
        weights = {name: inputs.new_tensor(np.ascontiguousarray(own)) for name, own in params.items()}
        widest = max(max(network.n_inputs, *network.hidden, network.n_outputs) for network in self.networks)
        size = max(_MOST_UNITS * (1 if inputs.is_cpu else 64) // (widest * n_draws), 1)

        @torch.no_grad()
        def of_batch(batch: Tensor) -> list[list[Array]]:
            return [[result.double().numpy(force=True) for result in function(weights, batch)]]

        batches = [(batch,) for batch in inputs.split(size)]
        results = add_in_order(of_batch, batches, self.n_jobs if inputs.is_cpu and not in_turn else 1)
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    @one_thread()
    def estimated(
        self, estimate: Estimate, params: Params, rows: Rows, n_draws: int, single: bool = False
    ) -> tuple[Array, Array]:
        """`bounds` or `scores` in the columns' own units, and for speed perhaps in `single` precision."""
        cells = self.cells(rows).float() if single else self.cells(rows)
        values, errors = self.in_batches(lambda weights, own: estimate(weights, own, n_draws), params, cells, n_draws)
        values = (values - ~np.isnan(rows.numbers) @ np.log(self.scales)) * rows.informative
        return values if rows.penalties is None else values - rows.penalties, errors * rows.informative

    def _bounds(self, params: Params, rows: Rows, n_draws: int, usual_rows: int) -> tuple[Array, Array]:
        """With fewer rows than usual, each has more draws."""
        times = int(np.clip(usual_rows // len(rows), 1, 8))
        return self.estimated(self.bounds, params, rows, times * n_draws, single=True)

    def watched_bounds(self, params: Params, rows: Rows) -> Array:
        return self._bounds(params, rows, self.n_watching_draws, _SAMPLE // 2)[0]

    def reported_bounds(self, params: Params, rows: Rows) -> tuple[Array, Array]:
        return self._bounds(params, rows, self.n_bound_draws, _SAMPLE)

    # The fit.

    def e_step(self, params: Params, rows: Rows) -> tuple[Pass, float]:
        rows = rows.spaced(len(rows))  # Those that have weight.
        bounds, errors = self.reported_bounds(params, rows)
        return Pass(float(np.linalg.norm(rows.weight_of_each * errors)), {}), float(rows.weight_of_each @ bounds)

    def m_step(self, params: Params, ascent: Ascent) -> Params:
        return ascent.m_step()

    @one_thread()
    def search(
        self, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        """One run. It ends at the last iteration that was accepted, with the bound of all the rows there."""
        if settings.checkpoint is not None:
            raise InputError("A network's training has no checkpoint. Save a fit, and give its params_ as start.")
        rows = problem.data
        split = Split.of(rows, discrete=not self.continuous.any()) if self.can_memorise else Split.none(rows)
        start = self.first_guess(rows.weighted(split.training).spaced(_SAMPLE), rng) | given
        ascent = Ascent(self, rows, split, start, settings.tol or TOLERANCE, rng)
        run = begin(problem.on(rows, ascent.e_step), start)
        result = finish(run, replace(settings, own_rule=partial(_has_ended, ascent)))
        problem.n_passes += math.ceil(run.n_iter * ascent.n_steps * BATCH / len(rows))

        state = problem.evaluate(ascent.schedule.accepted)
        figures = self.figures(state.params, rows.spaced(_SAMPLE), ascent.held_out.spaced(_SAMPLE // 2))
        figures |= {
            "monte_carlo_error": np.array(state.stats.error),
            "held_out_share": np.array(ascent.held_share),
            "trace": np.array(ascent.history[: len(result.history)]),
        }
        state = state._replace(stats=state.stats._replace(figures=figures))
        return replace(result, state=state, history=np.append(result.history[:-1], state.objective))

    def finding(self, problem: Problem, result: Result, place: Place) -> Diagnosis | None:
        """A network that was stopped early has not yet learned, which is no collapse."""
        return stopping_finding(result) or super().finding(problem, result, place)

    def figure_shapes(self) -> dict[str, tuple[int, ...]]:
        """A pair is a mean over the held-out rows, and its standard error."""
        return {"monte_carlo_error": (), "held_out_share": (), "trace": (-1, 2), "bound": (2,), "gain": (2,)}

    def figures(self, params: Params, rows: Rows, held_out: Rows) -> Figures:
        """From a sample of all the rows, and one of those held out."""
        bounds = self.reported_bounds(params, held_out)[0]
        gains = bounds - self.watched_bounds(self.independent(rows), held_out)
        return {"bound": mean_and_error(bounds, held_out), "gain": mean_and_error(gains, held_out)}


def _has_ended(ascent: Ascent, run: EMRun) -> bool:
    progress.describe(f"Iteration {run.n_iter}, held-out bound {ascent.history[-1][1]:.3f} per row")
    return ascent.schedule.has_ended
