"""The series with their components and bands, and the check of the one-step errors."""

from typing import NamedTuple

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from emkit.arrays import Array
from emkit.data import Rows
from emkit.encoding import Observations
from emkit.encoding.time.frames import ticks
from emkit.estimator import Request, positions
from emkit.inference.analysis import normal_quantile
from emkit.models.components.sequences import numbers, starts_of
from emkit.models.state_space.recursions import residuals
from emkit.models.state_space.recursions.readout import Moments
from emkit.models.state_space.recursions.simulation import intercepts
from emkit.models.state_space.tracking import Tracker, bounds
from emkit.presentation.plots import tables
from emkit.presentation.plots.canvas import GREY, INK, PALE, colour, label, legend

_MOST_STEPS = 2000
_MOST_SERIES = 4
_MOST_STATES = 5
_MOST_SEQUENCES = 12
_DATES_SHOWN = 6
_BAND = normal_quantile(0.95)


class _Timeline:
    """The horizontal axis: the times of a single sequence, or else the steps through several in turn."""

    def __init__(self, observed: Observations, rows: Rows) -> None:
        self.arrangement = own = observed.arrangement
        self.n_all = int(starts_of(observed.rows).sum())
        self.cuts = np.flatnonzero(starts_of(rows))[1:]
        steps = np.arange(len(rows))
        self.x: Array = steps
        self.times = own and own.times
        self.is_timed = self.n_all == 1 and self.times is not None and self.times.values.dtype.kind != "m"
        if own and self.times and self.is_timed:
            given = steps if own.skipped is None else steps[~own.skipped]
            values = dates.date2num(self.times.local) if self.times.are_dates else self.times.values
            self.x = np.interp(steps, given, values[given])
        # In a long series, each stretch of steps is drawn by its range.
        self.firsts = np.unique(np.linspace(0, len(rows), _MOST_STEPS, endpoint=False).astype(int))
        self.is_thinned = len(self.firsts) < len(rows)

    def _broken(self, values: Array) -> Array:
        return np.insert(values.astype(float), self.cuts, np.nan)

    def band(self, ax: Axes, lower: Array, upper: Array, **style: object) -> None:
        lower, upper = (np.where(np.isfinite(end), end, np.nan) for end in (lower, upper))
        if self.is_thinned:
            drawn = self.x[self.firsts], np.fmin.reduceat(lower, self.firsts), np.fmax.reduceat(upper, self.firsts)
        else:
            drawn = self._broken(self.x), self._broken(lower), self._broken(upper)
        ax.fill_between(*drawn, **{"linewidth": 0} | style)

    def line(self, ax: Axes, values: Array, **style: object) -> None:
        if self.is_thinned:
            self.band(ax, values, values, linewidth=0.9, **style)
        else:
            ax.plot(self._broken(self.x), self._broken(values), linewidth=1.2, **style)

    def points(self, ax: Axes, values: Array, **style: object) -> None:
        if self.is_thinned:
            self.band(ax, values, values, color=PALE, **style)
        else:
            ax.plot(self.x, values, ".", color=INK, markersize=3.5 if len(values) < 300 else 1.5, **style)

    def estimate(self, ax: Axes, moments: Moments, j: int, shade: str) -> None:
        own = Moments(moments.means[:, j], moments.variances[:, j])
        self.band(ax, *bounds(own, _BAND), color=shade, alpha=0.25, label="95% band")
        self.line(ax, own.means, color=shade, label="smoothed")

    def finish(self, axes: list[Axes]) -> None:
        name = "step" if self.times is None else self.times.name or "time"
        for ax in axes:
            ax.set_xlim(self.x[0] - 1e-9, self.x[-1] + 1e-9)
            for cut in self.cuts:
                ax.axvline(cut - 0.5, color=PALE, linewidth=0.8, zorder=0)
            if self.times and self.is_timed and self.times.are_dates:
                ax.xaxis.set_major_locator(locator := dates.AutoDateLocator())
                ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
            elif self.times and self.arrangement and not self.is_timed:
                steps, texts, _ = ticks(self.arrangement, np.linspace(0, len(self.x) - 1, _DATES_SHOWN).astype(int))
                ax.set_xticks(steps, [label(text).replace(" ", "\n") for text in texts])
            ax.tick_params(labelbottom=ax is axes[-1])
            ax.xaxis.get_offset_text().set_visible(ax is axes[-1])
        n_shown = len(self.cuts) + 1
        of_all = "" if n_shown == self.n_all else f" of {self.n_all:,}"
        axes[-1].set_xlabel(label(name) + ("" if self.n_all == 1 else f", through {n_shown}{of_all} sequences in turn"))


class _Shown(NamedTuple):
    tracker: Tracker
    rows: Rows
    timeline: _Timeline
    series: dict[int, str]

    @classmethod
    def of(cls, request: Request) -> _Shown:
        fitted = request.view.fitted
        observed = request.observed(needed=True)
        rows = fitted.rows(observed.table, observed.rows)
        tracker = Tracker(fitted, "auto", rows)
        rows = rows[: np.searchsorted(numbers(rows), _MOST_SEQUENCES)]
        chosen = positions(fitted.encoding.series, request.columns)
        chosen = chosen[: 1 if request.canvas.single else _MOST_SERIES if request.columns is None else None]
        return cls(tracker, rows, _Timeline(observed, rows), {j: fitted.encoding.series_names[j] for j in chosen})


def components(request: Request) -> None:
    tracker, rows, timeline, series = _Shown.of(request)
    names = [] if request.canvas.single else tracker.names[:_MOST_STATES]
    has_regression = bool(names) and len(tracker.system.noise) == 1 and rows.covariates is not None
    axes = request.canvas.panels(len(series) + len(names) + has_regression, 1, (7.5, 1.7 if names else 3))
    panels = iter(axes)
    signal = tracker.signal(rows)
    for j, name in series.items():
        timeline.points(ax := next(panels), rows.values[:, j], label="observed")
        timeline.estimate(ax, signal, j, colour(0))
        ax.set_ylabel(label(name))
    legend(axes[0])
    states = tracker.states(rows)
    for i, name in enumerate(names):
        timeline.estimate(ax := next(panels), states, i, colour(1 + i))
        ax.set_ylabel(name.replace("_", " "))
    if has_regression:
        covariates = rows.covariates + tracker.fitted.encoding.covariate_centres
        timeline.line(axes[-1], covariates @ tracker.system.coefficients[0], color=GREY)
        axes[-1].set_ylabel("regression")
    timeline.finish(axes)


def errors(request: Request) -> None:
    tracker, rows, timeline, series = _Shown.of(request)
    found = residuals.standardised(tracker.system, tracker.first.diffuse, rows)
    correlations, n_pairs = residuals.autocorrelations(found, numbers(rows))
    lags = np.arange(1, len(correlations) + 1)
    grid = request.canvas.grid(len(series), 1 if request.canvas.single else 2, (9, 0.6 + 1.9 * len(series)))
    for (in_time, *others), (j, name) in zip(grid, series.items(), strict=True):
        in_time.axhspan(-_BAND, _BAND, color=colour(0), alpha=0.12, linewidth=0)
        timeline.points(in_time, found[:, j])
        in_time.set_ylabel(f"error of {label(name)}")
        for by_lag in others:
            margins = _BAND / np.sqrt(n_pairs[:, j].clip(1))
            by_lag.bar(lags, 2 * margins, 1, -margins, color=colour(0), alpha=0.12, linewidth=0)
            by_lag.bar(lags, correlations[:, j], 0.4, color=INK)
            by_lag.use_sticky_edges = False
            by_lag.locator_params(axis="x", integer=True)
            by_lag.set(ylabel="correlation", xlabel="lag" if by_lag is grid[-1, 1] else "")
    timeline.finish(list(grid[:, 0]))


def loadings(request: Request) -> None:
    """As correlations, which have no units."""
    tracker, rows, *_ = _Shown.of(request)
    encoding = tracker.fitted.encoding
    states = tracker.states(rows).means
    chosen = positions(encoding.series, request.columns)
    correlations = np.zeros((len(chosen), len(tracker.names)))
    for line, values in zip(correlations, (rows.values - intercepts(tracker.system, rows)).T[chosen], strict=True):
        if np.count_nonzero(seen := np.isfinite(values + states.sum(axis=1))) > 2:
            with np.errstate(invalid="ignore"):
                line[:] = np.nan_to_num(np.corrcoef(values[seen], states[seen].T)[0, 1:])
    tables.loadings(request.canvas, correlations, [encoding.series_names[j] for j in chosen])
