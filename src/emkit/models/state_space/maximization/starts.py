"""Starts for any layout: loadings from principal components, and variances as shares of each series' changes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.models.components.sequences import numbers
from emkit.models.state_space.system import Layout, System

_MOST_ROWS = 20_000
_MOST_NEEDED = 8
_SLIGHT = 1e-4


class Sketch(NamedTuple):
    """Of the series, less a rough regression on the covariates."""

    coefficients: Array
    means: Array
    firsts: Array
    """Each series' first value."""
    spreads: Array
    """The standard deviations of their changes."""
    filled: Array
    """Centred, with the gaps interpolated."""

    @classmethod
    def of(cls, rows: Rows, spreads: Array) -> Sketch:
        """`spreads` are those of the series themselves, for any that has too few values here."""
        if "sketch" in rows.kept:
            return rows.kept["sketch"]
        sequences = numbers(rows)
        covariates = np.empty((len(rows), 0)) if rows.covariates is None else rows.covariates
        p = len(spreads)
        shown = np.arange(min(len(rows), _MOST_ROWS))
        found = cls(
            np.zeros((p, covariates.shape[1])), np.zeros(p), np.zeros(p), spreads.copy(), np.zeros((len(shown), p))
        )
        for j, column in enumerate(rows.values.T):
            if not len(at := np.flatnonzero(~np.isnan(column) & (rows.weight_of_each > 0))[:_MOST_ROWS]):
                continue
            values = column[at].astype(float)
            follows = np.diff(sequences[at]) == 0
            if covariates.size and follows.any():
                changes = np.diff(covariates[at], axis=0)[follows]
                units = np.abs(changes).max(axis=0) + 1e-9 * np.abs(covariates[at]).max(axis=0) + 1e-300
                found.coefficients[j] = np.linalg.lstsq(changes / units, np.diff(values)[follows], 1e-6)[0] / units
                values -= covariates[at] @ found.coefficients[j]
                found.spreads[j] = max(np.diff(values)[follows].std(), 1e-6 * spreads[j])
            found.means[j] = values.mean()
            found.firsts[j] = values[0]
            found.filled[:, j] = np.interp(shown, at, values - found.means[j])
        rows.kept["sketch"] = found
        return found


class Starts:
    """Optima mostly differ in which variances vanish. So after a typical start, each has its turn to dominate the
    others, and then the starts are random."""

    def __init__(self, layout: Layout, sketch: Sketch, rng: np.random.Generator) -> None:
        self.layout = layout
        self.sketch = sketch
        self.rng = rng
        self.loaded = np.flatnonzero(layout.free.loadings.any(axis=0))
        numbers = layout.placed(np.arange(1, 1 + layout.space.n_entries)).disturbance.diagonal()
        owners = np.where(layout.free.disturbance.diagonal(), numbers, 0)
        self.sources = [] if len(self.loaded) else [owners == own for own in np.unique(owners[owners > 0])]
        """The states that share each free variance."""
        self.n_needed = min(2 + max(len(self.sources) + len(self.loaded), 1), _MOST_NEEDED)
        """Before any agreement can be trusted."""

    def typical(self) -> Params:
        p, m = self.layout.free.loadings.shape
        return self._with(np.full(p, 0.25), np.full(m, 0.2), boldness=0)

    def __iter__(self) -> Iterator[Params]:
        """Those after the typical one."""
        p, m = self.layout.free.loadings.shape
        for states in self.sources:
            yield self._with(np.full(p, 0.02), np.where(states, 1, _SLIGHT))
        if self.sources:
            yield self._with(np.full(p, 0.5), np.full(m, _SLIGHT))
        while True:
            noise = np.exp(self.rng.uniform(-2 if len(self.loaded) else -6, 0, p)) / 2
            yield self._with(noise, np.exp(self.rng.uniform(-7, 0, m)))

    def _with(self, of_noise: Array, of_states: Array, boldness: float = 1) -> Params:
        """These shares of the series' changes."""
        return self.layout.params(self._system(of_noise, of_states, boldness))

    def _system(self, of_noise: Array, of_states: Array, boldness: float) -> System:
        held = self.layout.held
        free = self.layout.free
        sketch = self.sketch
        p, m = held.loadings.shape
        start = System(*(matrix.copy() for matrix in held))

        def fill(matrix: str, values: Array) -> None:
            np.copyto(getattr(start, matrix), values, where=getattr(free, matrix))

        if free.transition.any():
            persistence = 0.7 + boldness * self.rng.uniform(-1, 0.25, m)
            fill("transition", np.diag(persistence) + self.rng.normal(0, 0.1 / m, (m, m)))
        fill("noise", of_noise * sketch.spreads**2)

        # A state's units come from a fixed loading, or else from those of a state that has one.
        sharpness = ((held.loadings / sketch.spreads[:, None]) ** 2).max(axis=0)
        variances = 1 / np.where(sharpness > 0, sharpness, 10 * sharpness.max() or 1.0)
        fill("disturbance", np.diag(of_states * variances))
        fill("first_covariance", np.diag(10 * variances))

        if len(self.loaded):
            loadings = np.zeros((p, m))
            loadings[:, self.loaded] = _components(sketch, len(self.loaded), self.rng, boldness)
            loadings *= np.where(np.vecdot(loadings.T, held.loadings.T / sketch.spreads**2) < 0, -1, 1)
            own = start.disturbance.diagonal()
            fill("loadings", loadings / np.sqrt(np.where(own > 0, own, variances)))
        fill("coefficients", sketch.coefficients)

        whitened = start.loadings / sketch.spreads[:, None]
        if free.offsets.any():  # The states must take the levels of the series whose offsets are held.
            levels = (sketch.means - held.offsets) / sketch.spreads
            typical = np.linalg.lstsq(whitened[~free.offsets], levels[~free.offsets])[0]
            fill("offsets", sketch.means - start.loadings @ typical)
        if free.first_mean.any():
            fill("first_mean", np.linalg.lstsq(whitened, (sketch.firsts - start.offsets) / sketch.spreads)[0])
        return start


def _components(sketch: Sketch, count: int, rng: np.random.Generator, boldness: float) -> Array:
    """Loadings, with zeros above the diagonal, of states that change by about 1 in a step."""
    filled = sketch.filled
    weights = np.exp(boldness * rng.normal(size=filled.shape[1])) / (filled.std(axis=0) + 1e-9 * sketch.spreads)
    scores, lengths, axes = np.linalg.svd(filled * weights, full_matrices=False)
    loadings = rng.normal(0, 0.05, (len(weights), count)) * sketch.spreads[:, None]
    n_found = min(count, len(lengths))
    steps = lengths[:n_found] * np.diff(scores[:, :n_found], axis=0).std(axis=0)
    loadings[:, :n_found] += 0.5 * steps * axes[:n_found].T / weights[:, None]
    if count > len(weights):
        return loadings
    return np.linalg.qr(loadings.T, "r").T
