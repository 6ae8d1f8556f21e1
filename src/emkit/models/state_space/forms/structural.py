"""Structural time series (Harvey, 1989): a trend and seasons, each a block of states, whose sum is seen with noise."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from emkit import settings
from emkit.arrays import Array
from emkit.encoding.time.calendar import Calendar
from emkit.errors import CannotFitError, InputError
from emkit.models.state_space.constraints import Variance
from emkit.models.state_space.encoding import SeriesEncoding
from emkit.models.state_space.forms.form import MOST_STATES, Form, fixed_setting
from emkit.models.state_space.system import Place, System


class _Block(NamedTuple):
    name: str
    variance: str
    """The name of its parameter."""
    transition: Array
    effect: Array
    """How its states make up the component."""
    disturbed: Array
    """Which of its states get noise."""


def is_diffuse(initial: Any) -> bool:
    return isinstance(initial, str) and initial in ("auto", "diffuse")


def structural_form(encoding: SeriesEncoding, known: Mapping[str, Any]) -> Form:
    if len(series := encoding.series_names) > 1:
        raise InputError(
            f"StructuralSeries is for one series, but there are {len(series):,}: {', '.join(series[:8])}. Pass one "
            f"column, or name it in a formula such as '{series[-1]} ~ 1'. Name any column of times in time= or --time. "
            "For several series, use DynamicFactors."
        )
    has_slope = settings.choice("trend", known["trend"], ("level", "linear")) == "linear"
    one = np.ones(1)
    blocks = [_Block(name, f"{name}_variance", np.eye(1), one, one) for name in ["level", "slope"][: 1 + has_slope]]
    periods = _listed(known["period"])
    blocks += _seasons(periods, _listed(known["harmonics"]), MOST_STATES - len(blocks))

    sizes = [len(block.effect) for block in blocks]
    m = sum(sizes)
    constants = System.zeros(1, m, len(encoding.covariate_names))
    seasons = f"; seasons of {', '.join(f'{period:g}' for period in periods)} steps" if periods else ""
    title = f"Structural series: {series[0]}; local {'linear trend' if has_slope else 'level'}{seasons}"
    form = Form(constants, title, [], {}, fixed_setting(known["fixed"]), is_centred=is_diffuse(known["initial"]))
    form.add("observation_variance", Variance(()), Place("noise", 0))
    for block, own in zip(blocks, np.split(np.arange(m), np.cumsum(sizes)[:-1]), strict=True):
        constants.transition[np.ix_(own, own)] = block.transition
        form.components[block.name] = np.bincount(own, block.effect, m)
        form.state_names += [block.name] if len(own) == 1 else [f"{block.name} {i}" for i in range(len(own))]
        disturbed = own[block.disturbed > 0]
        form.add(block.variance, Variance(()), Place("disturbance", (disturbed, disturbed)))
    constants.loadings[0] = sum(effect for name, effect in form.components.items() if name != "slope")
    if has_slope:
        constants.transition[0, 1] = 1
    if form.is_centred:
        constants.offsets[:] = encoding.centres
        form.first = form.first._replace(diffuse=np.arange(m))
    else:
        form.add_first_state(known["initial"], encoding)
        if len(form.first.stationary):
            raise InputError("A trend and seasons are not stationary. Let initial be 'diffuse' or 'estimated'.")
    form.add_coefficients(encoding, by_series=False)
    return form.finished()


def _listed(setting: Any) -> list[Any]:
    return [] if setting is None else list(setting) if np.ndim(setting) == 1 else [setting]


def require_open_days(setting: Any, calendar: Calendar | None) -> None:
    """Refuse a week or a year that is counted in other days than the steps are."""
    n_open = calendar.weekdays.count("1") if calendar else 0
    if n_open in (0, 7):
        return
    for period in _listed(setting):
        is_week = period in (5, 7, 14) and period % n_open
        is_year = 364 <= period <= 366 or 250 <= period <= 253  # The latter leave out holidays.
        if is_week or is_year:
            raise CannotFitError(
                f"The dates keep to {n_open} days a week. Each of those is a step, holidays included, so a week is "
                f"period={n_open} and a year is period={365.25 * n_open / 7:.2f}, but period is {period:g}. To count "
                "all days, give each a row, with an empty cell. To count rows, pass time=False or --time none."
            )


def _seasons(periods: list[Any], harmonics: list[Any], room: int) -> Iterator[_Block]:
    for period in periods:
        if settings.amount("period", period) < 2:
            raise InputError(f"period is the number of steps in a cycle, and must be at least 2, but is {period!r}.")
    if harmonics and len(harmonics) != len(periods):
        raise InputError(f"harmonics needs a number for each period, but is {harmonics} for the periods {periods}.")
    counts = [int(period // 2) for period in periods]
    if harmonics:
        counts = [settings.whole("harmonics", n, 1, most) for n, most in zip(harmonics, counts, strict=True)]
    if 2 * sum(counts) > room + 1:
        raise InputError(
            f"These seasons take {2 * sum(counts):,} states, and the limit is {MOST_STATES} in all. "
            "Describe them by a few waves each, with a setting such as harmonics=4."
        )
    if len(periods) == 1 and not harmonics and periods[0] % 1 == 0:
        yield _dummies(int(periods[0]))
        return
    taken: set[float] = set()
    for period, count in sorted(zip(periods, counts, strict=True)):
        # The longer of two cycles, such as a week of hours, leaves to the shorter the waves that both have.
        frequencies = [j / period for j in range(1, count + 1) if round(j / period, 12) not in taken]
        if not frequencies:
            raise InputError(f"The period {period:g} adds nothing to the others.")
        taken |= {round(frequency, 12) for frequency in frequencies}
        suffix = f"_{period:g}" if len(periods) > 1 else ""
        yield _waves(frequencies, suffix)


def _dummies(period: int) -> _Block:
    """The effects of a whole cycle add up to noise. The states are the latest but one."""
    transition = np.eye(period - 1, k=-1)
    transition[0] = -1
    latest = np.eye(period - 1)[0]
    return _Block("seasonal", "seasonal_variance", transition, latest, latest)


def _waves(frequencies: list[float], suffix: str) -> _Block:
    """Each is a pair of states that rotates. A wave of two steps needs only one."""
    size = 2 * len(frequencies) - (frequencies[-1] == 0.5)
    transition = np.zeros((size + 1, size + 1))
    for j, frequency in enumerate(frequencies):
        cosine = math.cos(2 * math.pi * frequency)
        sine = math.sin(2 * math.pi * frequency)
        transition[2 * j : 2 * j + 2, 2 * j : 2 * j + 2] = [[cosine, sine], [-sine, cosine]]
    effect = 1.0 - np.arange(size) % 2
    return _Block(f"seasonal{suffix}", f"seasonal_variance{suffix}", transition[:size, :size], effect, np.ones(size))
