"""The variational autoencoder: a standard normal point, a decoder from it to the cells, and an encoder for q."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
lazy import torch

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.engine import Problem, State
from emkit.families import Family
from emkit.models.neural.cells import Block, Gaussian, blocks_of
from emkit.models.neural.model import N_DRAWS, Figures, NeuralModel, Pass
from emkit.models.neural.networks import Network, Tensor, Weights, noise_of_rows, one_thread
from emkit.models.neural.posterior import Normal, importance_draws, laplace, log_prior
from emkit.models.neural.training import mean_and_error

IN_USE = 0.01  # The variance over the rows of a dimension's posterior mean, as in Burda et al. (2016).
_FOR_GAPS = (64, 64)  # No linear map gives the posterior under every pattern of gaps.
_FIRST_NOISE = 0.3  # Of the variance.
_IMPUTING_DRAWS = 384  # Gaps often leave several modes.
_WIDE_GAP = 2.0  # Per row.


def _rough_factors(centred: Array, n_factors: int, n_refinements: int) -> tuple[Array, Array]:
    """Loadings, factors x columns, on their principal axes relative to the noise, and the noise variances."""
    variances = np.sum(centred**2, axis=0) + 1e-6
    noise = np.full(len(variances), _FIRST_NOISE * variances.mean())
    for step in range(n_refinements + 1):
        _, lengths, axes = np.linalg.svd(centred / np.sqrt(noise), full_matrices=False)
        loadings = np.sqrt(np.maximum(lengths[:n_factors, None] ** 2 - 1, 0.01) * noise) * axes[:n_factors]
        if step < n_refinements:
            noise = np.maximum(variances - np.sum(loadings**2, axis=0), 0.005 * variances)
    return loadings, noise


class Autoencoder(NeuralModel):
    first_rate = 1e-2
    n_watching_draws = 4
    n_bound_draws = 32
    remedy = "The columns look independent, or the rows are too few. Use GaussianMixture(1) or Mixture(1)."

    def __init__(
        self, family: Family, n_latent: int, hidden: Sequence[int], gaps: bool, device: str, n_jobs: int | None
    ) -> None:
        self.n_latent = n_latent
        self.can_memorise = bool(hidden)
        self.gaps = gaps
        """Whether the fit's rows had any. The encoder is then told where they are."""
        self.column_blocks = blocks_of(family)
        self.n_outputs = sum(block.n_outputs for block in self.column_blocks)
        n_inputs = self.n_outputs + (len(family.columns) if gaps else 0)
        self.encoder = Network("encoder", n_inputs, hidden or (_FOR_GAPS if gaps else ()), 2 * n_latent)
        self.decoder = Network("decoder", n_latent, hidden, self.n_outputs)
        dispersions = {block.dispersion: (len(block.at),) for block in self.column_blocks if block.dispersion}
        super().__init__(family, [self.encoder, self.decoder], dispersions, device, n_jobs)

    # The two networks.

    def _by_block(self, cells: Tensor) -> Iterator[tuple[Block, Tensor, Tensor]]:
        """With its values, and which of them are known."""
        for block in self.column_blocks:
            own = cells if len(self.column_blocks) == 1 else cells[:, block.at]
            yield block, own.nan_to_num(), ~own.isnan()

    def _features(self, cells: Tensor) -> list[Tensor]:
        return [block.features(values, seen) for block, values, seen in self._by_block(cells)]

    def encode(self, weights: Weights, cells: Tensor) -> Normal:
        inputs = torch.cat([*self._features(cells), *([cells.isnan()] if self.gaps else [])], dim=1)
        mean, log_deviations = self.encoder(weights, inputs).chunk(2, dim=1)
        return Normal(mean, log_deviations.clamp(-15, 2).exp())

    def decode(self, weights: Weights, points: Tensor) -> Sequence[Tensor]:
        """The outputs for each block."""
        outputs = self.decoder(weights, points)
        return (
            [outputs]
            if len(self.column_blocks) == 1
            else outputs.split([own.n_outputs for own in self.column_blocks], dim=-1)
        )

    def log_conditional(self, weights: Weights, cells: Tensor, points: Tensor) -> Tensor:
        """Of each row's known cells, given its latent point."""
        pairs = zip(self._by_block(cells), self.decode(weights, points), strict=True)
        terms = [(block.log_density(weights, own, values) * seen).sum(-1) for (block, values, seen), own in pairs]
        return sum(terms[1:], terms[0])

    def log_joint(self, weights: Weights, cells: Tensor, points: Tensor) -> Tensor:
        return self.log_conditional(weights, cells, points) + log_prior(points)

    # The bound and the likelihood.

    def objective(self, weights: Weights, cells: Tensor, generator: torch.Generator) -> Tensor:
        q = self.encode(weights, cells)
        points = q.points(torch.empty_like(q.mean).normal_(generator=generator))
        return (self.log_conditional(weights, cells, points).sum() - q.divergences().sum()) / len(cells)

    def bounds(self, weights: Weights, cells: Tensor, n_draws: int) -> tuple[Tensor, Tensor]:
        """As the mean of log p - log q, which has no variance if q is the posterior, over antithetic pairs."""
        q = self.encode(weights, cells)
        noise = noise_of_rows(cells, n_draws // 2, self.n_latent)
        points = q.points(torch.cat([noise, -noise]))
        pairs = (self.log_joint(weights, cells, points) - q.log_density(points)).unflatten(0, (2, -1)).mean(0)
        return pairs.mean(0), pairs.std(0) / math.sqrt(len(pairs))

    def _weighted_points(self, weights: Weights, cells: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return importance_draws(partial(self.log_joint, weights, cells), self.encode(weights, cells), noise)

    def scores(self, weights: Weights, cells: Tensor, n_draws: int) -> tuple[Tensor, Tensor]:
        _, log_weights = self._weighted_points(weights, cells, noise_of_rows(cells, 2 * n_draws, self.n_latent))
        return log_weights.logsumexp(0) - math.log(n_draws), log_weights.softmax(0).std(0) * math.sqrt(n_draws)

    # Between rows and latent points.

    @one_thread()
    def encoded(self, params: Params, rows: Rows) -> list[Array]:
        """The means of q, and its divergences from the prior by dimension."""

        def of_batch(weights: Weights, cells: Tensor) -> tuple[Tensor, Tensor]:
            q = self.encode(weights, cells)
            return q.mean, q.divergences()

        return self.in_batches(of_batch, params, self.cells(rows))

    @one_thread()
    def embedded(self, params: Params, rows: Rows) -> Array:
        """The means of q, or for a row with gaps, of which the encoder may have seen none, the posterior's mode."""

        def modes(weights: Weights, cells: Tensor) -> list[Tensor]:
            noise = noise_of_rows(cells, N_DRAWS, self.n_latent)
            return [laplace(partial(self.log_joint, weights, cells), self.encode(weights, cells), noise).mean]

        points = self.encoded(params, rows)[0]
        if len(gappy := np.flatnonzero(np.isnan(rows.numbers).any(axis=1))):
            points[gappy] = self.in_batches(modes, params, self.cells(rows[gappy]), N_DRAWS)[0]
        return points

    def _joined(self, parts: Sequence[Tensor]) -> list[Tensor]:
        return [torch.cat(parts, dim=1)[:, np.argsort([j for block in self.column_blocks for j in block.at]).tolist()]]

    def _drawn(self, weights: Weights, points: Tensor, rng: np.random.Generator) -> list[Tensor]:
        pairs = zip(self.column_blocks, self.decode(weights, points), strict=True)
        return self._joined([points.new_tensor(block.sample(weights, own, rng)) for block, own in pairs])

    def _expected(self, weights: Weights, points: Tensor, shares: Tensor | float) -> list[Tensor]:
        """Each cell's mean or likeliest level, under a mixture over the first axis of the points."""
        pairs = zip(self.column_blocks, self.decode(weights, points), strict=True)
        return self._joined([block.typical((shares * block.expectation(own)).sum(0)) for block, own in pairs])

    @one_thread()
    def decoded(self, params: Params, points: Array) -> Array:
        cells = self.in_batches(lambda weights, own: self._expected(weights, own[None], 1), params, self.tensor(points))
        return self.in_own_units(cells[0])

    @one_thread()
    def sample(self, params: Params, n_rows: int, rng: np.random.Generator) -> Array:
        points = self.tensor(rng.standard_normal((n_rows, self.n_latent)))
        return self.in_own_units(self.in_batches(partial(self._drawn, rng=rng), params, points, in_turn=True)[0])

    @one_thread()
    def completed(self, params: Params, rows: Rows, rng: np.random.Generator | None) -> Array:
        def of_batch(weights: Weights, cells: Tensor) -> list[Tensor]:
            if rng is None:
                noise = noise_of_rows(cells, 2 * _IMPUTING_DRAWS, self.n_latent)
                points, log_weights = self._weighted_points(weights, cells, noise)
                return self._expected(weights, points, log_weights.softmax(0)[..., None])
            noise = cells.new_tensor(rng.standard_normal((2 * _IMPUTING_DRAWS, len(cells), self.n_latent)))
            points, log_weights = self._weighted_points(weights, cells, noise)
            chosen = (log_weights + cells.new_tensor(rng.gumbel(size=log_weights.shape))).argmax(0)
            return self._drawn(weights, points.take_along_dim(chosen[None, :, None], 0)[0], rng)

        cells = self.cells(rows).clamp(-1e12, 1e12).float()
        return self.in_own_units(self.in_batches(of_batch, params, cells, _IMPUTING_DRAWS, rng is not None)[0])

    def noise_variances(self, params: Params) -> Array:
        """NaN for a column that is not Gaussian."""
        variances = np.full(len(self.columns), np.nan)
        for block in self.column_blocks:
            if isinstance(block, Gaussian):
                variances[block.at] = np.exp(params["log_noise"]) + block.least_noise
        return variances * self.scales**2

    # The start and the verdict.

    def independent(self, rows: Rows) -> Params:
        """The model that ignores its latent point."""
        params = super().independent(rows)
        fits = [block.independent(rows.numbers[:, block.at], rows.weight_of_each) for block in self.column_blocks]
        params["decoder.bias"] = np.concatenate([outputs for outputs, _ in fits])
        return params | {name: own for _, dispersion in fits for name, own in dispersion.items()}

    def first_guess(self, rows: Rows, rng: np.random.Generator) -> Params:
        """Near a factor analysis, so that the networks have only to bend a plane, and q does not begin collapsed."""
        params = self.independent(rows) | self.encoder.hidden_layers(rng) | self.decoder.hidden_layers(rng)
        features = torch.cat(self._features(self.cells(rows).float()), dim=1).double().numpy(force=True)
        shares = rows.weight_of_each / rows.n
        centre = shares @ features
        centred = np.sqrt(shares)[:, None] * (features - centre)
        loadings, noise = _rough_factors(centred, self.n_latent, n_refinements=0 if self.decoder.hidden else 10)
        # The encoder begins as that model's exact posterior.
        q = len(loadings)
        variances = 1 / (1 + np.sum(loadings**2 / noise, axis=1))
        to_points = (loadings / noise).T * variances
        params["encoder.linear"][: self.n_outputs, :q] = to_points
        params["encoder.bias"][:q] = -centre @ to_points
        params["encoder.bias"][self.n_latent : self.n_latent + q] = np.log(variances) / 2
        gaussian = np.concatenate([np.full(own.n_outputs, isinstance(own, Gaussian)) for own in self.column_blocks])
        params["decoder.linear"][:q] = loadings * gaussian
        return params | ({"log_noise": np.log(noise[gaussian])} if gaussian.any() else {})

    def figure_shapes(self) -> dict[str, tuple[int, ...]]:
        by_dimension = dict.fromkeys(("activity", "divergences"), (self.n_latent,))
        return super().figure_shapes() | by_dimension | {"score": (2,), "kl_gap": (2,), "overall_gain": ()}

    def figures(self, params: Params, rows: Rows, held_out: Rows) -> Figures:
        means, divergences = self.encoded(params, rows)
        independent = self.independent(rows)
        overall_gains = self.watched_bounds(params, rows) - self.watched_bounds(independent, rows)
        bounds = self.reported_bounds(params, held_out)[0]
        scores = self.estimated(self.scores, params, held_out, N_DRAWS, single=True)[0]
        return {
            "activity": np.average((means - np.average(means, 0, rows.weights)) ** 2, 0, rows.weights),
            "divergences": np.average(divergences, 0, rows.weights),
            "overall_gain": np.average(overall_gains, weights=rows.weights),
            "score": mean_and_error(scores, held_out),
            "bound": mean_and_error(bounds, held_out),
            "kl_gap": mean_and_error(scores - bounds, held_out).clip(0),
            "gain": mean_and_error(scores - self.watched_bounds(independent, held_out), held_out),
        }

    def collapse(self, params: Params, stats: Pass, rows: Rows) -> str | None:
        if not (n_in_use := np.count_nonzero(stats.figures["activity"] > IN_USE)):
            return "The posterior has collapsed onto the prior: no latent dimension is in use."
        # Each dimension gains about d from noise alone, and the margin is what BIC asks of one factor.
        by_chance = len(self.columns) * (n_in_use + math.log(rows.n) / 2)
        held_out_gain, error = stats.figures["gain"]
        if rows.n * stats.figures["overall_gain"] < by_chance or held_out_gain < -error:
            return "The posterior has as good as collapsed: the latent point explains no more than chance would."
        return None

    def cautions(self, problem: Problem, state: State) -> Iterator[str]:
        if (gap := state.stats.figures["kl_gap"][0]) > _WIDE_GAP:
            yield (
                f"The bound is loose, by {gap:.1f} per held-out row: the encoder misplaces some rows that it has not "
                "seen, and so may transform. score_samples and impute search for each row's place themselves."
            )
