"""A fitted model on some rows: what it says of their states and of their series."""

import zlib
from functools import cached_property
from typing import Any

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array
from emkit.data import Rows
from emkit.fitting import Fitted
from emkit.models.state_space.encoding import SeriesEncoding
from emkit.models.state_space.model import LinearGaussian
from emkit.models.state_space.recursions import filtering, smoothing
from emkit.models.state_space.recursions.passes import Series
from emkit.models.state_space.recursions.readout import Moments, Readout
from emkit.models.state_space.recursions.simulation import intercepts

FittedSeries = Fitted[LinearGaussian, SeriesEncoding]


def beginning(rows: Rows) -> int:
    """A checksum of the rows up to the first that has a value."""
    return zlib.crc32(np.nan_to_num(rows.values[: rows.informative.argmax() + 1]).astype("<f8"))


def model_for(fitted: FittedSeries, initial: Any, rows: Rows | None) -> LinearGaussian:
    """A first state that was estimated from one sequence says nothing of where another begins."""
    model = fitted.model
    choice = settings.choice("initial", initial, ("auto", "fitted", "diffuse"))
    if choice == "diffuse":
        return model.with_diffuse(np.arange(len(model.form.state_names)), fitted.params)
    if choice == "fitted" or not len(model.form.estimated):
        return model
    is_own = rows is not None and len(Series.of(rows).weights) == 1 and beginning(rows) == fitted.facts["beginning"]
    return model if is_own else model.with_diffuse(model.form.estimated, fitted.params)


def require_room(n_rows: int, n_series: int, n_states: int, with_states: bool = True) -> None:
    """For the gains, and for the covariances if those are kept."""
    product = "Steps x states x (series + states)" if with_states else "Steps x states x series"
    limits.require_cells(product, n_rows * n_states * (n_series + n_states * with_states))


class Tracker:
    def __init__(self, fitted: FittedSeries, initial: Any, rows: Rows | None) -> None:
        self.fitted = fitted
        self.model = model = model_for(fitted, initial, rows)
        self.first = model.first
        self.system = model.system(fitted.params)
        self.names = list(model.form.components)
        self.components = np.array(list(model.form.components.values()))
        self.require_room(0 if rows is None else len(rows))

    def require_room(self, n_rows: int) -> None:
        require_room(n_rows, *self.system.loadings.shape)

    @cached_property
    def shifts(self) -> Array:
        """What the components lack, as they are held, of their values for the user."""
        shifts = np.zeros(len(self.names))
        if self.model.form.is_centred:
            shifts[0] = self.system.offsets[0] - self.system.coefficients[0] @ self.fitted.encoding.covariate_centres
        return shifts

    def states(self, rows: Rows, *, filtered: bool = False, joint: bool = False) -> Moments:
        """Of the components."""
        readout = Readout(self.components, joint)
        if filtered:
            means, variances, *_ = filtering.filtered(self.system, self.first.diffuse, rows, readout)
        else:
            means, variances = smoothing.smoothed(self.system, self.first, Series.of(rows), readout)
        return Moments(means + self.shifts, variances)

    def signal(self, rows: Rows) -> Moments:
        """Of each series without its noise, given all the rows."""
        means, variances = smoothing.smoothed(self.system, self.first, Series.of(rows), Readout(self.system.loadings))
        return Moments(means + intercepts(self.system, rows), variances)

    def filtered(self, rows: Rows) -> filtering.Filtered:
        return filtering.filtered(self.system, self.first.diffuse, rows, Readout(self.components))


def bounds(moments: Moments, quantile: float) -> tuple[Array, Array]:
    """From variances, and not covariances."""
    margins = quantile * np.sqrt(moments.variances)
    centres = np.where(np.isinf(margins), 0, moments.means)
    return centres - margins, centres + margins
