"""The recursions of a chain that changes from step to step, or remembers earlier states, or the age of a stay.

There may be thousands of phases, so long data go in stretches. Only the message at the start of each is kept, and
the others are found again on the way back.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.data.batches import add
from emkit.kernels.chains.phases import BEST, LOGS, SCALED, exponentiate
from emkit.models.components.sequences import starts_of
from emkit.models.hmm.recursions.base import Expected, Filtered, LogDensity, Recursions, Statistics
from emkit.models.hmm.recursions.lattice import Forward, Lattice, Steps
from emkit.models.hmm.transitions.chain import Chain

_CELLS = 1 << 21  # Rows x phases in a stretch.


class GeneralRecursions(Recursions):
    def __init__(self, log_density: LogDensity, chain: Chain, data: Rows, memory: int) -> None:
        super().__init__(log_density, chain, data)
        self.lattice = partial(Lattice, chain, memory)
        self.starts = starts_of(data)
        self.kinds = np.zeros(len(data), np.int64) if chain.kinds is None else chain.kinds

    def _stretches(self, lattice: Lattice) -> list[tuple[Rows, slice]]:
        size = max(_CELLS >> lattice.size.bit_length() - 1, 64)
        return [(self.data, slice(0, len(self.data)))] if len(self.data) <= size else self.data.batches(size)

    def _log_densities(self, rows: Rows, place: slice) -> Array:
        return np.ascontiguousarray(self.log_density(rows))

    def _steps(self, lattice: Lattice, rows: Rows, place: slice) -> tuple[Steps, Array]:
        densities = self._log_densities(rows, place)
        if rows.labels is not None:
            densities[(rows.labels >= 0) & (rows.labels != lattice.states[:, None])] = -np.inf
        best = np.maximum(np.maximum.reduce(densities), -1e300)
        densities -= best
        if lattice.rule == SCALED:
            exponentiate(densities.ravel())
        return Steps(self.kinds[place], self.starts[place], densities, rows.weight_of_each), best

    def _forwards(self, lattice: Lattice, before: Array | None = None) -> Iterator[tuple[Steps, Forward, Array]]:
        """For each stretch. Last come the rows' log-densities given the past."""
        message = lattice.initial if before is None else before
        for rows, place in self._stretches(lattice):
            steps, best = self._steps(lattice, rows, place)
            found = lattice.forward(steps, message)
            message = found.messages[-1]
            yield steps, found, best + (np.log(found.masses) if lattice.rule == SCALED else found.masses)

    def _backwards(self, lattice: Lattice) -> tuple[float, Iterator[tuple[Rows, slice, Steps, Forward]]]:
        """The log-likelihood, and the stretches from the last to the first."""
        log_likelihood = 0.0
        entering = []
        for steps, found, predictive in self._forwards(lattice):
            log_likelihood += float(steps.weights @ predictive)
            entering.append(found.messages[0].copy())

        def stretches(last: tuple[Steps, Forward]) -> Iterator[tuple[Rows, slice, Steps, Forward]]:
            *earlier, (final, _) = zip(self._stretches(lattice), entering, strict=True)
            yield *final, *last
            for (rows, place), message in reversed(earlier):
                steps, _ = self._steps(lattice, rows, place)
                yield rows, place, steps, lattice.forward(steps, message)

        return log_likelihood, stretches((steps, found))

    def _expected(self, use: Callable[[Rows, slice, Array], Any], rule: int = SCALED) -> Expected:
        lattice = self.lattice(rule)
        log_likelihood, stretches = self._backwards(lattice)
        future = lattice.of(np.ones(lattice.size))
        moves = np.zeros(lattice.matrices.shape)
        stays = np.zeros(lattice.ages.shape)
        total = None
        for rows, place, steps, found in stretches:
            if (posterior := lattice.backward(steps, found, future, moves, stays)) is None:
                return self._expected(use, LOGS)
            term = posterior.sum(axis=1), posterior[:, steps.starts].sum(axis=1), use(rows, place, posterior)
            total = term if total is None else add(total, term)
        assert total is not None
        counts = lattice.counts(*total[:2], moves.reshape(self.chain.transition.shape), stays)
        return Expected(log_likelihood, counts, total[2])

    def expected(self, statistics: Statistics) -> Expected:
        return self._expected(lambda rows, _, posterior: statistics(rows, posterior))

    def log_likelihood(self) -> float:
        return self._expected(lambda *_: 0).log_likelihood

    def smoothed(self) -> Array:
        result = np.empty((len(self.data), self.k))

        def write(rows: Rows, place: slice, posterior: Array) -> int:
            result[place] = posterior.reshape(self.k, -1, len(rows)).sum(axis=1).T
            return 0

        self._expected(write)
        return result

    def filtered(self, before: Array | None = None) -> Filtered:
        lattice = self.lattice(LOGS)
        states = []
        predictive = []
        for steps, found, own in self._forwards(lattice, before):
            joint = (found.predicted + steps.likelihoods.T).reshape(len(own), self.k, -1)
            states.append(np.logaddexp.reduce(joint, axis=2) - found.masses[:, None])
            predictive.append(own)
        return Filtered(np.concatenate(states), np.concatenate(predictive), found.messages[-1].copy())

    def predicted(self) -> Array:
        logs = np.concatenate([found.predicted for _, found, _ in self._forwards(self.lattice(LOGS))])
        return np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))

    def _paths(self, rule: int, n_paths: int, lots: Callable[[int], Array]) -> Array:
        lattice = self.lattice(rule)
        paths = np.zeros((n_paths, len(self.data) + 1), np.int64)
        next_kinds = np.r_[self.kinds[1:], 0]
        next_starts = np.r_[self.starts[1:], True]
        for rows, place, _, found in self._backwards(lattice)[1]:
            end = place.start + len(rows)
            for path in paths:
                successors = next_kinds[place], next_starts[place]
                path[place.start : end] = lattice.trace_back(
                    *successors, found.messages[1:], lots(len(rows)), path[end]
                )
        return lattice.states[lattice.histories[paths[:, :-1]]]

    def path(self) -> Array:
        return self._paths(BEST, 1, lambda _: np.empty(0))[0]

    def drawn_paths(self, n_paths: int, rng: np.random.Generator) -> Array:
        return self._paths(LOGS, n_paths, rng.random)
