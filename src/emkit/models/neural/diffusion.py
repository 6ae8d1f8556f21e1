"""Diffusion in continuous time: a chain of ever noisier copies of a row, and a network that undoes the noise.

At the log signal-to-noise ratio t, a copy is z = alpha x + sigma noise, with alpha² = sigmoid(t) = 1 - sigma². The
network predicts v = alpha noise - sigma x. If it says 0, the model is the standard normal and its bound is exact. So
the bound is that log-density, plus the integral over t of alpha² (|v|² - |v - prediction|²) / 2.

A cell is noised, given or absent. Training on all three teaches the one network every conditional and marginal.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
lazy import torch

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.engine import Problem, State
from emkit.families import Family
from emkit.models.neural.model import NeuralModel
from emkit.models.neural.networks import Network, Tensor, Weights, noise_of_rows, one_thread

type Predictor = Callable[[Tensor, Tensor], Tensor]
"""From noisy copies and their t, which has a last axis of 1, to predictions of v."""

NOISIEST = -6.0
CLEANEST = 14.0
_CENTRE = 2.0  # Of the logistic distribution that t is drawn from.
_WIDTH = 2.5
_FADING = 4.0  # The t from which predictions are scaled down with the noise.
_N_STEPS = 64
_N_CHAINS = 16  # For a conditional mean.
_KNOTS = tuple(range(-4, 14, 2))  # The network sees t as a smooth step at each.
_WHOLE_SHARE = 0.5  # Of a batch. In the other rows, some cells are made given or absent.


def noise_levels(quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Values of t, and their density."""
    low, high = (1 / (1 + math.exp((_CENTRE - end) / _WIDTH)) for end in (NOISIEST, CLEANEST))
    shares = low + (high - low) * quantiles
    return _CENTRE + _WIDTH * shares.logit(), shares * (1 - shares) / (_WIDTH * (high - low))


def _signal_and_noise(t: Tensor) -> tuple[Tensor, Tensor]:
    return t.sigmoid().sqrt(), (-t).sigmoid().sqrt()


def gains(predict: Predictor, x: Tensor, noised: Tensor, quantiles: Tensor, noise: Tensor) -> Tensor:
    """One-draw estimates of the bound of the `noised` cells, less their log-density under the standard normal."""
    t, density = noise_levels(quantiles)
    alpha, sigma = _signal_and_noise(t)
    prediction = predict(alpha * x + sigma * noise, t)
    return (prediction * (alpha * noise - sigma * x - prediction / 2) * (noised * alpha**2 / density)).sum(-1)


def lower_bounds(predict: Predictor, cells: Tensor, n_draws: int) -> tuple[Tensor, Tensor]:
    """With their Monte Carlo errors. Each stratum of t has two independent draws, and each is an antithetic pair."""
    n_strata = n_draws // 4
    x = cells.nan_to_num()
    noised = ~cells.isnan()
    draws = noise_of_rows(cells, 2 * n_strata, cells.shape[1] + 1)
    strata = torch.arange(n_strata, device=cells.device).repeat(2)[:, None, None]
    quantiles = (strata + torch.special.ndtr(draws[..., :1])) / n_strata
    noise = draws[..., 1:]
    pairs = (gains(predict, x, noised, quantiles, noise) + gains(predict, x, noised, quantiles, -noise)) / 2
    first, second = pairs.chunk(2)
    standard = -((x.square() + math.log(2 * math.pi)) * noised).sum(-1) / 2
    return standard + pairs.mean(0), torch.linalg.vector_norm(first - second, dim=0) / len(pairs)


def denoised(predict: Predictor, draw: Callable[[], Tensor]) -> Tensor:
    """Run the chain backwards from pure noise, by the second-order stochastic solver of Lu et al. (2022)."""
    z = draw()
    levels = noise_levels(torch.linspace(0, 1, _N_STEPS + 1, dtype=z.dtype, device=z.device))[0]
    earlier = None
    for t, cleaner in pairwise(levels):
        alpha, sigma = _signal_and_noise(t)
        guess = alpha * z - sigma * predict(z, t.expand(*z.shape[:-1], 1))
        # The guess is taken half a step on, along the line from the one before.
        x = guess if earlier is None else guess + (guess - earlier[1]) * (cleaner - t) / (2 * (t - earlier[0]))
        earlier = t, guess
        kept = (t - cleaner).exp()
        new_alpha, new_sigma = _signal_and_noise(cleaner)
        z = new_alpha * (kept * z / alpha + (1 - kept) * x) + new_sigma * (1 - kept).sqrt() * draw()
    return z


class DiffusionModel(NeuralModel):
    first_rate = 5e-3
    n_watching_draws = 8
    n_bound_draws = 32

    def __init__(self, family: Family, hidden: Sequence[int], device: str, n_jobs: int | None) -> None:
        d = len(family.columns)
        self.denoiser = Network("denoiser", 4 * d + len(_KNOTS), hidden, d)
        super().__init__(family, [self.denoiser], {}, device, n_jobs)
        self.steps = np.array([column.step for column in self.columns]) / self.scales

    def predictor(self, weights: Weights, x: Tensor, noised: Tensor, given: Tensor) -> Predictor:
        known = (x * given).clamp(-10, 10)
        context = torch.cat([known, given, ~(noised | given)], dim=-1)

        def predict(z: Tensor, t: Tensor) -> Tensor:
            level = (t - t.new_tensor(_KNOTS)).mul(0.5).tanh()
            inputs = torch.cat([z * noised + known, context.expand(*z.shape[:-1], -1), level], dim=-1)
            # Under a smooth density, v fades with the noise.
            return self.denoiser(weights, inputs) * (_FADING - t).sigmoid().sqrt()

        return predict

    def first_guess(self, rows: Rows, rng: np.random.Generator) -> Params:
        return self.independent(rows) | self.denoiser.hidden_layers(rng)

    def cautions(self, problem: Problem, state: State) -> Iterator[str]:
        if state.stats.figures["gain"][0] <= 0:
            yield "On the held-out rows, it does no better than independent Gaussian columns. Try GaussianMixture."

    def objective(self, weights: Weights, cells: Tensor, generator: torch.Generator) -> Tensor:
        n, d = cells.shape
        uniform = cells.new_empty(n, 3 * d + 4).uniform_(generator=generator)
        jitter, lots, others, kind, share_noised, share_given, offsets = uniform.split([d, d, d, 1, 1, 1, 1], dim=1)
        # Rounded values are spread over their step, or the network would learn a spike on each.
        x = cells.nan_to_num() + (jitter - 0.5) * cells.new_tensor(self.steps)
        # A row that is not whole has from 1 to d - 1 noised cells, and each other one is given or absent.
        is_noised = (kind < _WHOLE_SHARE) | (lots.argsort(dim=1) <= share_noised * (d - 1))
        noised = is_noised & ~cells.isnan()
        given = ~is_noised & ~cells.isnan() & (others < 3 * share_given)  # In two rows of three, all are.
        quantiles = (torch.arange(n, device=cells.device)[:, None] + offsets) / n
        noise = torch.empty_like(cells).normal_(generator=generator)
        return gains(self.predictor(weights, x, noised, given), x, noised, quantiles, noise).mean()

    def bounds(self, weights: Weights, cells: Tensor, n_draws: int) -> tuple[Tensor, Tensor]:
        noised = ~cells.isnan()
        predict = self.predictor(weights, cells.nan_to_num(), noised, torch.zeros_like(noised))
        return lower_bounds(predict, cells, n_draws)

    scores = bounds

    def _drawn(self, weights: Weights, cells: Tensor, rng: np.random.Generator, n_chains: int) -> list[Tensor]:
        """The mean of some draws of the gaps, in antithetic pairs."""

        def draw() -> Tensor:
            noise = self.tensor(rng.standard_normal((-(-n_chains // 2), *cells.shape))).to(cells.dtype)
            return torch.cat([noise, -noise])[:n_chains]

        return [denoised(self.predictor(weights, cells.nan_to_num(), cells.isnan(), ~cells.isnan()), draw).mean(0)]

    def sample(self, params: Params, n_rows: int, rng: np.random.Generator) -> Array:
        return self.completed(params, Rows(np.full((n_rows, len(self.columns)), np.nan), gaps=True), rng)

    @one_thread()
    def completed(self, params: Params, rows: Rows, rng: np.random.Generator | None) -> Array:
        n_chains = _N_CHAINS if rng is None else 1
        of_batch = partial(self._drawn, rng=rng or np.random.default_rng(0), n_chains=n_chains)
        return self.in_own_units(self.in_batches(of_batch, params, self.cells(rows).float(), n_chains, True)[0])
