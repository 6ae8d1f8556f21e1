"""EM with a sampled E-step.

Gains say nothing here, and neither does one short step. Each iteration is run in several independent
replicates, whose spread measures the noise. The draws grow whenever the noise hides the step, and the
fit ends when step and noise together, projected by the rate of convergence, stay within the tolerance.
"""

import math

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.e_steps import SampledEStep
from emkit.engine.loop import Iteration, Settings, Steps
from emkit.engine.problem import BrokenConstraintError, Problem, State
from emkit.engine.stopping import StopReason

TOLERANCE = 5e-3
MOST_DRAWS = 200_000
_REPLICATES = 6
_CALM_ITERATIONS = 3


class SampledRun:
    """It chooses the draws of the problem's sampled E-step, and leaves them as they were at the last state."""

    def __init__(self, problem: Problem, start: Params, rng: np.random.Generator) -> None:
        assert isinstance(problem.e_step, SampledEStep)
        self.e_step = problem.e_step
        self.problem = problem
        self.rng = rng
        self.n_draws = self.e_step.n_draws
        self.state = self._evaluate(start)
        self.history = [self.state.objective]
        self._slowest = rng.normal(size=len(problem.space.flatten(start)))
        self._rate = 0.5

    def _evaluate(self, params: Params, seed: int | None = None) -> State:
        self.e_step.n_draws = self.n_draws
        self.e_step.seed = int(self.rng.integers(2**63)) if seed is None else seed
        return self.problem.evaluate(params)

    def _image(self, state: State) -> Array:
        return self.problem.space.flatten(self.problem.update(state))

    def _update_rate(self, scale: Array) -> None:
        """One step of the power method on the EM map, with the same draws at both ends of a difference."""
        space = self.problem.space
        seed = int(self.rng.integers(2**63))
        here = self._image(self._evaluate(self.state.params, seed))
        direction = self._slowest if len(self.history) > 1 else here - space.flatten(self.state.params)
        length = 0.05 / (np.abs(direction / scale).max() or 1)
        probe = space.unflatten(space.flatten(self.state.params) + length * direction)
        if space.inside(probe) and direction.any():
            moved = (self._image(self._evaluate(probe, seed)) - here) / length
            rate = (moved / scale) @ (direction / scale) / np.sum((direction / scale) ** 2)
            self._rate = (self._rate + min(max(rate, 0.0), 0.99)) / 2
            direction = moved + direction
        self._slowest = direction / (np.abs(direction / scale).max() or 1)

    def iterations(self, settings: Settings) -> Steps:
        space = self.problem.space
        tol = TOLERANCE if settings.tol is None else settings.tol
        n_calm = 0
        while len(self.history) <= settings.max_iter:
            scale = space.scale(self.state.params)
            try:
                self._update_rate(scale)
                images = np.array([self._image(self._evaluate(self.state.params)) for _ in range(_REPLICATES)])
            except BrokenConstraintError as broken:
                return StopReason.BROKEN_CONSTRAINT, f"After iteration {len(self.history) - 1}, {broken}."
            step = np.abs((images.mean(axis=0) - space.flatten(self.state.params)) / scale).max()
            noise = (images.std(axis=0, ddof=1) / scale).max() / math.sqrt(_REPLICATES)
            self.state = self._evaluate(space.unflatten(images.mean(axis=0)))
            self.history.append(self.state.objective)
            yield Iteration(len(self.history) - 1, self.problem.guarded(self.state.params), *self.state[1:])
            n_calm = n_calm + 1 if (step + noise) / (1 - self._rate) < tol else 0
            if n_calm == _CALM_ITERATIONS:
                return StopReason.CONVERGED, ""
            if step < 3 * noise and not n_calm:
                if self.n_draws == MOST_DRAWS and tol:
                    detail = f"At {MOST_DRAWS:,} draws it is {noise:.2g} of the parameters' scale."
                    return StopReason.TOO_NOISY, detail
                self.n_draws = min(math.ceil(1.5 * self.n_draws), MOST_DRAWS)
        return StopReason.MAX_ITER, ""
