"""Forward-backward and Viterbi for a homogeneous chain, over any number of sequences.

All sequences are taken as one chain that restarts now and then. Long data are cut into blocks of strands,
which are independent and small enough to stay in the cache. Each block checks its own arithmetic, and
here we check that neighbours agree where they meet. If anything fails, the exact recursions take over.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.data.batches import add_in_order, add_up
from emkit.data.rows import joined
from emkit.kernels.chains import decoding, smoothing, stepwise
from emkit.kernels.chains.strands import STRANDS, lay_out
from emkit.kernels.posterior import weights_and_labels
from emkit.models.components.sequences import starts_of
from emkit.models.hmm.recursions.base import Expected, Filtered, LogDensity, Recursions, Statistics
from emkit.models.hmm.recursions.seams import Seams, Unsure
from emkit.models.hmm.transitions.chain import Chain, PathCounts

_FEWEST_FOR_STRANDS = 400
_CELLS = 2048  # Steps x states in a strand, so that a block stays in the cache.
_INNER = STRANDS - 2
_NEGLIGIBLE = 1e-18  # A posterior probability that cannot change a sum.
_OF_CELLS = "upper", "trials", "covariates", "totals", "total_loadings", "penalties"


class Block(NamedTuple):
    rows: Rows
    """In the order steps x strands."""
    notes: Array
    place: slice
    """Of the inner strands among all the rows."""

    @property
    def n_rounds(self) -> int:
        return min(max(3, 4096 // len(self.notes)), STRANDS)

    def in_time_order(self, values: Array) -> Array:
        """From (anything x) steps x strands to the block's own rows (x anything)."""
        return values[..., 1:-1].T.reshape(-1, *values.shape[:-2])[: self.place.stop - self.place.start]


BlockPass = Callable[[Block], tuple[Any, Array, Array]]
"""Gives a term of a sum, and the messages that entered each strand forwards and backwards."""


def _block(data: Rows, sequence_starts: Array, n_steps: int, first: int) -> Block:
    at = np.empty(n_steps * STRANDS, np.int64)
    notes = np.empty((n_steps, 3, STRANDS))
    lay_out(first - n_steps, sequence_starts, *weights_and_labels(data.weights, data.labels), at, notes)
    cells = Rows(data.values, gaps=data.gaps, **{name: getattr(data, name) for name in _OF_CELLS})
    return Block(cells[at], notes, slice(first, min(first + _INNER * n_steps, len(data))))


def _only_block(data: Rows) -> Block:
    if "only block" not in data.kept:
        data.kept["only block"] = _block(data, starts_of(data), math.ceil(len(data) / _INNER) | 1, 0)
    return data.kept["only block"]


def pooled_blocks(data_sets: Sequence[Rows]) -> tuple[Rows, Array] | None:
    """The rows of one block after another, and which of them each data set has. None unless they are equally long."""
    if len(set(map(len, data_sets))) > 1:
        return None
    blocks = [_only_block(rows) for rows in data_sets]
    pool = joined([block.rows for block in blocks])
    pool.derived("notes", lambda _: [block.notes for block in blocks])
    return pool, np.eye(len(blocks)).repeat(len(blocks[0].rows), axis=1)


def _laid_out(data: Rows, n_runs: int) -> tuple[Rows, Sequence[Array], Sequence[int]]:
    """The rows of one block or of a pool, the notes of each block, and the block of each run."""
    if data.weights is None or data.weights.ndim == 1:
        block = _only_block(data)
        return block.rows, [block.notes], [0] * n_runs
    notes: list[Array] = data.derived("notes", lambda _: [])
    return data.weighted(None), notes, data.weights[:: len(data) // len(notes)].argmax(axis=0).tolist()


def expected_by_run(log_density: LogDensity, statistics: Statistics, chains: Chain, data: Rows) -> Expected:
    """As `Recursions.expected`, for a chain in each of several runs, on data that are short enough for one block.

    With as many rounds as strands, they always settle. Where the floor may have mattered, the result is not finite.
    """
    n_runs, k = chains.initial.shape
    rows, notes, blocks = _laid_out(data, n_runs)
    densities = log_density(rows).reshape(n_runs, k, len(notes), -1)
    posterior = np.zeros(densities.shape)
    log_likelihoods = np.empty(n_runs)
    firsts = np.empty((n_runs, k))
    moves = np.empty((n_runs, k, k))
    for run, block in enumerate(blocks):
        posterior[run, :, block], _, moves[run], firsts[run], _, log_likelihoods[run] = smoothing.smooth(
            densities[run, :, block], notes[block], chains.initial[run], chains.transition[run], STRANDS, _NEGLIGIBLE
        )
    counts = PathCounts.of_markov(firsts, moves * chains.transition)
    return Expected(log_likelihoods, counts, statistics(rows, posterior.reshape(n_runs * k, -1)))


class HomogeneousRecursions(Recursions):
    def __init__(
        self, log_density: LogDensity, chain: Chain, data: Rows, work_per_row: float, n_jobs: int | None
    ) -> None:
        super().__init__(log_density, chain, data)
        self.work_per_row = work_per_row
        self.n_jobs = n_jobs

    def _strand_lengths(self) -> Iterator[int]:
        """Those that suit the cache, and then longer ones, for a chain that is slow to forget."""
        n = len(self.data)
        for stretch in (1, 3, 9, 27) if n >= _FEWEST_FOR_STRANDS else ():
            n_blocks = math.ceil(n / (_INNER * stretch * max(_CELLS // self.k, 256 if self.k < 32 else 128)))
            if stretch == 1 or self.k * n / n_blocks < 1e7:
                n_steps = math.ceil(n / (_INNER * (n_blocks + n_blocks % 2 * (n_blocks > 1))))
                yield n_steps | 1  # If it is odd, the states' lines do not compete for one set of the cache.
            if n_blocks <= 2:
                return

    def _over_blocks(self, function: BlockPass, rtol: float, atol: float, keep: bool = False) -> Any:
        """The sum over the blocks, or None if strands of no length give a sure one.

        With `keep`, the blocks stay with the data for the next pass.
        """
        data = self.data
        sequence_starts = starts_of(self.data)
        known_length, known_blocks = data.kept.get("blocks", (0, {})) if keep else (0, {})

        def of_block(number: int, n_steps: int, blocks: dict[int, Block], seams: Seams) -> Any:
            block = blocks.get(number) or _block(data, sequence_starts, n_steps, number * _INNER * n_steps)
            if keep:
                blocks[number] = block
            value, forwards, backwards = function(block)
            seams.require_agreement(number, forwards, backwards)
            return value

        for n_steps in (length for length in self._strand_lengths() if length >= known_length):
            blocks: dict[int, Block] = known_blocks if n_steps == known_length else {}
            seams = Seams(rtol, atol)
            tasks = [(number, n_steps, blocks, seams) for number in range(math.ceil(len(data) / (_INNER * n_steps)))]
            with suppress(Unsure):
                total = add_in_order(of_block, tasks, self.n_jobs)
                if keep:
                    data.kept["blocks"] = n_steps, blocks
                return total
        return None

    def _smoothed(
        self, use: Callable[[Block, Array, Array], Any], negligible: float, keep: bool
    ) -> tuple[float, Array, Array, Any] | None:
        """The log-likelihood, the first states, the moves and the sum of `use`, unless the fast way is unsafe."""
        chain = self.chain

        def of_block(block: Block) -> tuple[Any, Array, Array]:
            responsibilities, predictive, moves, firsts, entering, log_likelihood = smoothing.smooth(
                self.log_density(block.rows), block.notes, chain.initial, chain.transition, block.n_rounds, negligible
            )
            if not math.isfinite(log_likelihood):
                raise Unsure
            total = log_likelihood, firsts, moves * chain.transition, use(block, responsibilities, predictive)
            return total, entering[0], entering[1]

        return self._over_blocks(of_block, 10 * smoothing.AGREEMENT, 0, keep)

    def expected(self, statistics: Statistics) -> Expected:
        if fast := self._smoothed(
            lambda block, posterior, _: statistics(block.rows, posterior), _NEGLIGIBLE, keep=True
        ):
            return Expected(fast[0], PathCounts.of_markov(*fast[1:3]), fast[3])
        predictive, posterior, firsts, moves = self._exactly()
        stats = add_up(lambda batch, at: statistics(batch, posterior[at].T), self.data, self.work_per_row, self.n_jobs)
        return Expected(float(self.data.weight_of_each @ predictive), PathCounts.of_markov(firsts, moves), stats)

    def log_likelihood(self) -> float:
        fast = self._smoothed(lambda *_: None, 1.0, keep=False)
        return fast[0] if fast else float(self.data.weight_of_each @ self.filtered().predictive)

    def drawn_paths(self, n_paths: int, rng: np.random.Generator) -> Array:
        filtered = self.filtered().states
        paths = np.empty((n_paths, len(self.data)), np.int64)
        for path in paths:
            lots = rng.random(len(path))
            stepwise.draw_posterior(
                filtered, starts_of(self.data), self.chain.logs[1], lots, path, *np.empty((2, self.k))
            )
        return paths

    def smoothed(self) -> Array:
        result = np.empty((len(self.data), self.k))

        def write(block: Block, responsibilities: Array, _: Array) -> None:
            result[block.place] = block.in_time_order(responsibilities.reshape(self.k, -1, STRANDS))

        return result if self._smoothed(write, 1e-100, keep=False) else self._exactly()[1]

    def predictive(self) -> Array:
        result = np.empty(len(self.data))

        def write(block: Block, _: Array, predictive: Array) -> None:
            result[block.place] = block.in_time_order(predictive)

        # The check covers the total. Each term is right too if no state had to be kept alive by the floor.
        mixing = self.chain.transition.min() > 1e-50 and self.chain.initial.min() > 1e-50
        return result if mixing and self._smoothed(write, 1.0, keep=False) else self.filtered().predictive

    def path(self) -> Array:
        result = np.empty(len(self.data), np.int64)
        log_initial, log_matrix = self.chain.logs
        log_into = np.ascontiguousarray(np.maximum(log_matrix.T, -1e300))

        def of_block(block: Block) -> tuple[int, Array, Array]:
            path, scores, states, settled = decoding.decode(
                self.log_density(block.rows), block.notes, log_initial, log_into, block.n_rounds
            )
            if not settled:
                raise Unsure
            result[block.place] = path[1:-1].ravel()[: block.place.stop - block.place.start]
            return 1, scores, states

        if self._over_blocks(of_block, rtol=0, atol=10 * decoding.AGREEMENT):
            return result
        densities = self.densities()
        stepwise.viterbi(densities, starts_of(self.data), log_initial, log_matrix, np.empty(densities.shape), result)
        return result

    def densities(self) -> Array:
        """Rows x states, with every state but a known one ruled out."""
        densities = np.empty((len(self.data), self.k))

        def fill(batch: Rows, place: slice) -> None:
            densities[place] = self.log_density(batch).T
            if batch.labels is not None:
                densities[place][(batch.labels[:, None] >= 0) & (batch.labels[:, None] != np.arange(self.k))] = -np.inf

        add_up(fill, self.data, self.work_per_row, self.n_jobs)
        return densities

    def filtered(self, before: Array | None = None) -> Filtered:
        return self._filtered(self.densities(), before)

    def predicted(self) -> Array:
        after = np.exp(np.roll(self.filtered().states, 1, axis=0)) @ self.chain.transition
        return np.where(starts_of(self.data)[:, None], self.chain.initial, after)

    def _filtered(self, densities: Array, before: Array | None = None) -> Filtered:
        log_initial, log_matrix = self.chain.logs
        predicted = log_initial.copy() if before is None else np.logaddexp.reduce(before[:, None] + log_matrix)
        outputs = np.empty(densities.shape), np.empty(len(densities)), predicted
        into = np.ascontiguousarray(self.chain.transition.T), np.ascontiguousarray(log_matrix.T)
        stepwise.forward(densities, starts_of(self.data), log_initial, *into, *outputs, np.empty(self.k))
        return Filtered(*outputs[:2], outputs[0][-1].copy())

    def _exactly(self) -> tuple[Array, Array, Array, Array]:
        messages, predictive, _ = self._filtered(densities := self.densities())
        moves = np.zeros((self.k, self.k))
        firsts = np.zeros(self.k)
        chain = (self.chain.transition, self.chain.logs[1])
        rows = starts_of(self.data), self.data.weight_of_each
        stepwise.backward(densities, *rows, *chain, messages, moves, firsts, *np.zeros((4, self.k)))
        return predictive, messages, firsts, moves
