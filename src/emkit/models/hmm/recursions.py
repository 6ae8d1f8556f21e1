"""Forward-backward and Viterbi over any number of sequences.

All sequences are taken as one chain that restarts now and then. Long data are cut into blocks of strands,
which are independent and small enough to stay in the cache. Each block checks its own arithmetic, and
here we check that neighbours agree where they meet. If anything fails, the exact recursions take over.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.data.batches import add_in_order, add_up
from emkit.kernels.chains import decoding, smoothing, stepwise
from emkit.kernels.chains.strands import STRANDS, lay_out
from emkit.kernels.posterior import weights_and_labels
from emkit.models.components.sequences import starts_of
from emkit.models.hmm.chain import Chain
from emkit.models.hmm.seams import Seams, Unsure

LogDensity = Callable[[Rows], Array]
_FEWEST_FOR_STRANDS = 400
_CELLS = 2048  # Steps x states in a strand, so that a block stays in the cache.
_INNER = STRANDS - 2
_NEGLIGIBLE = 1e-18  # A posterior probability that cannot change a sum.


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
    cells = Rows(data.values, gaps=data.gaps, upper=data.upper, trials=data.trials, covariates=data.covariates)
    return Block(cells[at], notes, slice(first, min(first + _INNER * n_steps, len(data))))


def expected_by_run(
    log_density: LogDensity, statistics: Callable[[Rows, Array], Any], chains: Chain, data: Rows
) -> tuple[Array, Array, Array, Any]:
    """As `Recursions.expected`, for a chain in each of several runs, on data that are short enough for one block.

    With as many rounds as strands, they always settle. Where the floor may have mattered, the result is not finite.
    """
    if (block := data.kept.get("one block")) is None:
        block = data.kept["one block"] = _block(data, starts_of(data), math.ceil(len(data) / _INNER) | 1, 0)
    n_runs, k = chains.initial.shape
    table = np.ascontiguousarray(log_density(block.rows))
    log_likelihoods = np.empty(n_runs)
    firsts = np.empty((n_runs, k))
    moves = np.empty((n_runs, k, k))
    for run, own in enumerate(table.reshape(n_runs, k, -1)):
        own[:], _, moves[run], firsts[run], _, log_likelihoods[run] = smoothing.smooth(
            own, block.notes, chains.initial[run], chains.transition[run], STRANDS, _NEGLIGIBLE
        )
    return log_likelihoods, firsts, moves * chains.transition, statistics(block.rows, table)


class Recursions:
    def __init__(
        self, log_density: LogDensity, chain: Chain, data: Rows, work_per_row: float, n_jobs: int | None
    ) -> None:
        self.log_density = log_density
        self.chain = chain
        self.data = data
        self.work_per_row = work_per_row
        self.n_jobs = n_jobs
        self.k = len(chain.initial)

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

    def expected(self, statistics: Callable[[Rows, Array], Any]) -> tuple[float, Array, Array, Any]:
        """The log-likelihood, the expected first states and moves, and the `statistics` of the posterior."""
        if fast := self._smoothed(
            lambda block, posterior, _: statistics(block.rows, posterior), _NEGLIGIBLE, keep=True
        ):
            return fast
        predictive, posterior, firsts, moves = self._exactly()
        stats = add_up(lambda batch, at: statistics(batch, posterior[at].T), self.data, self.work_per_row, self.n_jobs)
        return float(self.data.weight_of_each @ predictive), firsts, moves, stats

    def log_likelihood(self) -> float:
        fast = self._smoothed(lambda *_: None, 1.0, keep=False)
        return fast[0] if fast else float(self.data.weight_of_each @ self.filtered()[1])

    def drawn_paths(self, n_paths: int, rng: np.random.Generator) -> Array:
        filtered = self.filtered()[0]
        paths = np.empty((n_paths, len(self.data)), np.int64)
        for path in paths:
            lots = rng.random(len(path))
            stepwise.draw_posterior(
                filtered, starts_of(self.data), self.chain.logs[1], lots, path, *np.empty((2, self.k))
            )
        return paths

    def smoothed(self) -> Array:
        """Rows x states, times the weights."""
        result = np.empty((len(self.data), self.k))

        def write(block: Block, responsibilities: Array, _: Array) -> None:
            result[block.place] = block.in_time_order(responsibilities.reshape(self.k, -1, STRANDS))

        return result if self._smoothed(write, 1e-100, keep=False) else self._exactly()[1]

    def predictive(self) -> Array:
        """The log-density of each row given those before it."""
        result = np.empty(len(self.data))

        def write(block: Block, _: Array, predictive: Array) -> None:
            result[block.place] = block.in_time_order(predictive)

        # The check covers the total. Each term is right too if no state had to be kept alive by the floor.
        mixing = self.chain.transition.min() > 1e-50 and self.chain.initial.min() > 1e-50
        return result if mixing and self._smoothed(write, 1.0, keep=False) else self.filtered()[1]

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

    def filtered(self, densities: Array | None = None, log_next: Array | None = None) -> tuple[Array, Array, Array]:
        """The filtered log-probabilities, `predictive`, and the log-probabilities of the state after the last row."""
        densities = self.densities() if densities is None else densities
        log_initial, log_matrix = self.chain.logs
        predicted = (log_initial if log_next is None else log_next).copy()
        outputs = np.empty(densities.shape), np.empty(len(densities)), predicted
        into = np.ascontiguousarray(self.chain.transition.T), np.ascontiguousarray(log_matrix.T)
        stepwise.forward(densities, starts_of(self.data), log_initial, *into, *outputs, np.empty(self.k))
        return outputs

    def _exactly(self) -> tuple[Array, Array, Array, Array]:
        messages, predictive, _ = self.filtered(densities := self.densities())
        moves = np.zeros((self.k, self.k))
        firsts = np.zeros(self.k)
        chain = (self.chain.transition, self.chain.logs[1])
        rows = starts_of(self.data), self.data.weight_of_each
        stepwise.backward(densities, *rows, *chain, messages, moves, firsts, *np.zeros((4, self.k)))
        return predictive, messages, firsts, moves
