"""New sequences, paths of states, and values for gaps."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array
from emkit.data import Rows, Table, as_table
from emkit.encoding import Sequenced
from emkit.encoding.sequences import as_column, is_list_of_sequences, read_lengths, starts_from
from emkit.encoding.time.finding import Timing
from emkit.encoding.time.times import Times, read_times
from emkit.errors import InputError
from emkit.estimator import AnyFitted, Estimator, reading
from emkit.families.autoregression import series
from emkit.models.components import imputation
from emkit.models.components.sequences import positions, starts_of
from emkit.models.hmm import simulation
from emkit.models.hmm.calls.decoding import recursions_on, states_from
from emkit.models.hmm.first_states import initial_for
from emkit.models.hmm.recursions.base import Recursions

_PATHS = 100


def sample(
    self: Estimator,
    n_samples: int = 1,
    random_state: Any = None,
    *,
    lengths: Any = None,
    initial: Any = "auto",
    given: Any = None,
    time: Any = None,
) -> tuple[Any, Array]:
    """Draw a new sequence, or several.

    Parameters
    ----------
    n_samples : int
    random_state : int or generator, optional
    lengths : list of int, optional
        Of several sequences, in place of `n_samples`.
    initial : str or array
        Where they start.
    given : data frame, optional
        For a model with a formula or a transition_formula: the covariates. A row is drawn for each.
    time : array, optional
        In continuous time: a number or a date for each row, as in the fit. By default they are one unit apart.

    Returns
    -------
    rows : array or data frame
    states : array of int
    """
    fitted = self._fitted
    encoding = fitted.encoding
    if (given is None) != (encoding.design is None):
        raise InputError("given= has the covariates to draw for. A model with a formula needs it, and no other.")
    if time is not None and encoding.interval is None:
        raise InputError("Only a model in continuous time draws its rows at given times.")
    times = None if time is None else read_times(time, None)
    if times is not None:
        encoding.timing.require_same_unit(times)
    n_rows = limits.count("n_samples", n_samples if times is None else len(times.values), encoding.n_features)
    if given is None and times is None and lengths is not None:
        total = int(read_lengths(lengths).sum(dtype=float))
        n_rows = limits.count("the sum of lengths", total, encoding.n_features)
    like = encoding.to_come(n_rows, given)
    like = replace(like, sequence_starts=starts_from(len(like) if lengths is None else lengths, len(like)))
    if encoding.interval is not None:
        like = replace(like, elapsed=_elapsed(like, times or Times(np.arange(len(like)))))
    initial = initial_for(fitted, initial)
    values, states = simulation.sample(fitted.model, fitted.params, initial, like, self._generator(random_state))
    return encoding.as_data(Rows(values)), states


def sample_paths(
    self: Estimator,
    X: Any,
    n_paths: int = 1,
    random_state: Any = None,
    *,
    lengths: Any = None,
    groups: Any = None,
    time: Any = None,
    initial: Any = "auto",
) -> Array:
    """Draw paths of states from their joint distribution given the data.

    Parameters
    ----------
    X, lengths, groups, time
        As in `fit`.
    initial : str or array
        Where the sequences start.
    n_paths : int
    random_state : int or generator, optional

    Returns
    -------
    array of int, paths x rows
    """
    recursions, sequenced = recursions_on(self, X, lengths, groups, time, initial)
    rng = self._generator(random_state)
    n_paths = limits.count("n_paths", n_paths, len(sequenced.table.values))
    return sequenced.restored(states_from(self, recursions).drawn_paths(n_paths, rng).T).T


def impute(
    self: Estimator,
    X: Any,
    *,
    draw: bool = False,
    random_state: Any = None,
    lengths: Any = None,
    groups: Any = None,
    time: Any = None,
    initial: Any = "auto",
) -> Any:
    """Replace each missing value or interval, given the whole of its sequence.

    Parameters
    ----------
    X, lengths, groups, time
        As in `fit`.
    initial : str or array
        Where the sequences start.
    draw : bool
        Whether to draw at random, rather than take the mean. Each call then draws the parameters too.
    random_state : int or generator, optional

    Returns
    -------
    A copy of X, of the same type
    """
    rng = self._generator(random_state) if settings.switch("draw", draw) else None
    drawn = self._at_drawn_parameters(rng)
    fitted = drawn._fitted
    recursions, sequenced = recursions_on(drawn, X, lengths, groups, time, initial)
    filled = _filled(fitted, states_from(drawn, recursions), rng)
    if fitted.encoding.is_regression and (inputs := fitted.encoding.design.formulas.inputs):
        is_unknown = np.isnan(sequenced.table.of_columns(inputs).values).any(axis=1, keepdims=True)
        filled = np.where(is_unknown, np.nan, filled)  # Without covariates, a response has no mean.
    filled = sequenced.restored(filled)
    if not is_list_of_sequences(X):
        return _filled_sequence(self, X, filled, groups, time)
    owners = np.cumsum(starts_of(recursions.data)) if sequenced.owners is None else sequenced.owners
    pieces = np.split(filled, 1 + np.flatnonzero(np.diff(owners)))
    return [_filled_sequence(self, part, piece, None, time) for part, piece in zip(X, pieces, strict=True)]


def _filled_sequence(self: Estimator, part: Any, filled: Array, groups: Any, time: Any) -> Any:
    given = as_column(part) if np.ndim(part) == 1 else part
    wanted = reading.measured_columns(self._fitted.encoding, given, groups, time)
    result = self._fitted.encoding.filled(given, self._table(as_table(given, wanted)), filled)
    return result if given is part else result[:, 0]


def _elapsed(rows: Rows, times: Times) -> Array:
    if len(times.values) != len(rows):
        raise InputError(f"time must have a value for each of {len(rows)} rows, but has {len(times.values)}.")
    elapsed = Sequenced(Table(rows.values), rows.sequence_starts, times=times, timing=Timing(continuous=True)).elapsed()
    assert elapsed is not None
    if (wrong := ~(elapsed > 0) & ~starts_of(rows)).any():
        raise InputError(f"time must rise within each sequence, but does not at row {wrong.argmax()}.")
    return elapsed


def _filled(fitted: AnyFitted, recursions: Recursions, rng: np.random.Generator | None) -> Array:
    """An autoregression's gaps depend on the whole path, so their means are taken over the same seeded paths."""
    rows = recursions.data
    if (family := fitted.model.autoregression) is None:
        posterior = recursions.smoothed() if rng is None else np.eye(recursions.k)[recursions.drawn_paths(1, rng)[0]]
        return imputation.impute(fitted.model.family, fitted.params, rows, posterior.__getitem__, None, rng)
    if rows.complete:
        return rows.numbers
    has_past = positions(rows) >= family.lags.order
    paths = recursions.drawn_paths(1 if rng else _PATHS, rng or np.random.default_rng(0))
    return reduce(np.add, (series.completed(family, fitted.params, own, rows, has_past, rng) for own in paths)) / len(
        paths
    )
