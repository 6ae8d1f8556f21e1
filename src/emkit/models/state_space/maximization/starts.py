"""Starts for any layout: loadings from principal components, and variances as shares of each series' changes."""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.models.components.sequences import numbers
from emkit.models.state_space.system import System

_MOST_ROWS = 20_000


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


def drawn(held: System, free: System, sketch: Sketch, rng: np.random.Generator, boldness: float) -> System:
    """A random start. With a `boldness` of 0 it is typical, and with 1 the variances differ by powers of ten."""
    p, m = held.loadings.shape
    start = System(*(matrix.copy() for matrix in held))

    def fill(matrix: str, values: Array) -> None:
        np.copyto(getattr(start, matrix), values, where=getattr(free, matrix))

    def shares(count: int) -> Array:
        return 0.2 * np.exp(boldness * rng.uniform(-5, 1.5, count))

    persistence = 0.7 + boldness * rng.uniform(-0.6, 0.25, m)
    fill("transition", np.diag(persistence) + rng.normal(0, 0.1 / m, (m, m)))
    fill("noise", shares(p) * sketch.spreads**2)

    # A state's units come from a fixed loading, or else from those of a state that has one.
    sharpness = ((held.loadings / sketch.spreads[:, None]) ** 2).max(axis=0)
    variances = 1 / np.where(sharpness > 0, sharpness, 100 * sharpness.max() or 1.0)
    fill("disturbance", np.diag(shares(m) * variances))
    fill("first_covariance", np.diag(10 * variances))

    if len(loaded := np.flatnonzero(free.loadings.any(axis=0))):
        loadings = np.zeros((p, m))
        loadings[:, loaded] = _components(sketch, len(loaded), rng, boldness)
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
