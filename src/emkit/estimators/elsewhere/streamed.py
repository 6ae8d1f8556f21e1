"""Rows in files or on Dask's workers: a sample to lay out the model on, and then passes over them all."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from emkit.arrays import Params
from emkit.data.annotations import read_labels, read_weights
from emkit.data.out_of_core.chunks import Chunk
from emkit.data.out_of_core.parts import Parts
from emkit.data.out_of_core.stream import Stream, names_of
from emkit.data.out_of_core.survey import survey
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.estimators import settings
from emkit.estimators.observations import WEIGHT_TYPES, Observations
from emkit.estimators.sequences import grouped


def observe_stream(
    estimator: Any, read: Callable[..., Observations], stream: Stream, given: Mapping[str, Any]
) -> Observations:
    """`read` is the estimator's way with rows in memory. It gets the sample."""
    found = survey(stream, settings.jobs(estimator.n_jobs))
    observed = read(found.sample.table, **dict.fromkeys(given.keys() - {"lengths"}) | dict(found.sample.given))
    if observed.label_names:
        raise InputError("For streamed data, labels must be the components' numbers, and not names.")
    kind = settings.choice("weight_type", getattr(estimator, "weight_type", "frequency"), WEIGHT_TYPES)
    kind = "frequency" if observed.rows.weights is None or (kind == "auto" and found.whole_weights) else kind
    unit = found.total_weight / found.n_weighted if observed.weight_unit != 1 else 1.0
    whole = _Streamed(stream, found.total_weight / unit, unit, kind == "frequency")
    group = given["groups"] if isinstance(given.get("groups"), str) else None
    return replace(observed, weight_type=kind, weight_unit=unit, group=group, whole=whole)


def _stream(estimator: Any, X: Any, given: Mapping[str, Any], wanted: Collection[str] | None) -> Stream:
    if hasattr(estimator, "filter") and not _has_groups(given):
        raise InputError(
            "An HMM streams many sequences, marked by groups= or lengths=. A single one must be in memory."
        )
    return Stream.of(X, wanted, given)


def _has_groups(given: Mapping[str, Any]) -> bool:
    return given.get("groups") is not None or given.get("lengths") is not None


def first_stream(estimator: Any, X: Any, given: Mapping[str, Any]) -> Stream:
    taken = [name for name in given.values() if isinstance(name, str)]
    others = dict.fromkeys(name for name in names_of(X) or () if name not in taken)
    by_family = others and hasattr(estimator, "_wanted") and given.get("y") is None
    return _stream(estimator, X, given, estimator._wanted(others, None) if by_family else None)


def new_stream(estimator: Any, X: Any, given: Mapping[str, Any]) -> Stream:
    """Of data for a fitted model. If they have the column that marked its groups, that marks theirs."""
    fitted = estimator._fitted
    if not _has_groups(given) and getattr(fitted, "group", None) in (names_of(X) or ()):
        given = {**given, "groups": fitted.group}
    return _stream(estimator, X, given, fitted_names(fitted))


def fitted_names(fitted: Any) -> list[str] | None:
    return fitted.names if getattr(fitted, "named", True) else None


@dataclass(frozen=True)
class _Streamed:
    """All the rows, before there is a model for them."""

    stream: Stream
    n: float
    unit: float
    frequencies: bool

    @property
    def n_rows(self) -> int:
        return self.stream.n_rows

    def bound(self, fitted: Any) -> "_StreamedPasses":
        light = for_parts(fitted)
        parts = self.stream.encoded(partial(_rows, light, self.unit, self.frequencies), light.model.work_per_row)
        return _StreamedPasses(light.model, parts, self.n, self.n_rows, fitted.model.n_jobs)


def _rows(fitted: Any, unit: float, frequencies: bool, chunk: Chunk) -> Rows:
    table = chunk.table
    given = chunk.given
    if "y" in given:
        from emkit.estimators import responses

        table = responses.joined(table if fitted.named else responses.numbered(table), fitted.names, given["y"])
    weights = given.get("sample_weight")
    sequence_starts = None
    if "groups" in given:
        sequenced = grouped(table, given["groups"])
        weights = sequenced.weights(weights)
        sequence_starts = sequenced.sequence_starts
    weights = read_weights(weights, table, all_zero_allowed=True)
    labels = read_labels(given["labels"], table, fitted.model.n_components, "labels")[0] if "labels" in given else None
    return fitted.rows(
        table,
        Rows(
            table.values,
            None if weights is None else weights / unit,
            labels,
            frequencies,
            sequence_starts=sequence_starts,
        ),
    )


@dataclass(frozen=True)
class _StreamedPasses:
    model: Any
    parts: Parts
    n: float
    n_rows: int
    n_jobs: int | None

    def add_up(self, function: Callable[[Rows], Any]) -> Any:
        return self.parts.add_up(function, self.n_jobs)

    def e_step(self, params: Params) -> tuple[Any, float]:
        if hasattr(self.model, "with_objective"):  # That of k-means is no sum over the rows.
            return self.model.with_objective(self.add_up(partial(self.model.sums, params)), self.n)
        return self.add_up(partial(self.model.e_step, params))


def for_parts(fitted: Any) -> Any:
    """A copy that travels without the record of its fit, and leaves the threads to the parts."""
    light = replace(fitted, record=None, online=None, model=copy.copy(fitted.model))
    light.model.n_jobs = 1
    return light
