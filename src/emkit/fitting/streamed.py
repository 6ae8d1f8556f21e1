"""Rows in files or on Dask's workers: a sample to learn the encoding from, and then passes over them all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from emkit.arrays import Params
from emkit.data import Rows
from emkit.data.annotations import read_labels, read_weights
from emkit.data.out_of_core.chunks import Chunk
from emkit.data.out_of_core.parts import Parts
from emkit.data.out_of_core.stream import Stream
from emkit.data.out_of_core.survey import FormulasOf, survey
from emkit.encoding import Encoding, Observations, Sequenced, responses
from emkit.encoding.sequences import grouped
from emkit.engine import Model, PartitionedModel
from emkit.errors import InputError
from emkit.fitting.abilities import Profiled
from emkit.fitting.fitted import single_threaded

Reader = Callable[[Any, Mapping[str, Any]], Observations]
"""An estimator's way with rows in memory and the other arguments of `fit`."""


def observe_stream(
    read: Reader, stream: Stream, groups: Any, weight_type: str, n_jobs: int | None, formulas_of: FormulasOf
) -> Observations:
    found = survey(stream, n_jobs, formulas_of)
    observed = read(found.sample.table, found.sample.given)
    if observed.label_names:
        raise InputError("For streamed data, labels must be the components' numbers, and not names.")
    if observed.rows.weights is None or (weight_type == "auto" and found.whole_weights):
        weight_type = "frequency"
    unit = found.total_weight / found.n_weighted if observed.weight_unit != 1 else 1.0
    rows = _Streamed(stream, found.total_weight / unit, stream.n_rows, unit, weight_type == "frequency", n_jobs)
    group = groups if isinstance(groups, str) else None
    gaps = found.sample.table.by_key(found.gaps)
    return replace(
        observed, weight_type=weight_type, weight_unit=unit, group=group, out_of_core=rows, streamed_gaps=gaps
    )


@dataclass(frozen=True)
class _Streamed:
    stream: Stream
    n: float
    n_rows: int
    unit: float
    frequencies: bool
    n_jobs: int | None

    def passes(self, encoding: Encoding, model: Model) -> _Passes:
        model = single_threaded(model)
        work_per_row = model.work_per_row if isinstance(model, PartitionedModel) else 100 * encoding.n_features
        parts = self.stream.encoded(partial(_rows, encoding, model, self.unit, self.frequencies), work_per_row)
        return _Passes(model, parts, self.n, self.n_rows, self.n_jobs)


def _rows(encoding: Encoding, model: Any, unit: float, frequencies: bool, chunk: Chunk) -> Rows:
    table = chunk.table
    given = chunk.given
    if "y" in given:
        table = responses.joined(
            table if encoding.named else responses.numbered(table), encoding.names or [], given["y"]
        )
    sequenced = grouped(table, given["groups"]) if "groups" in given else Sequenced(table)
    weights = read_weights(sequenced.weights(given.get("sample_weight")), table, all_zero_allowed=True)
    weights = None if weights is None else weights / unit
    labels = read_labels(given["labels"], table, model.n_components, "labels")[0] if "labels" in given else None
    annotated = Rows(table.values, weights, labels, frequencies, sequence_starts=sequenced.sequence_starts)
    return encoding.rows(model, table, annotated)


@dataclass(frozen=True)
class _Passes:
    model: Any
    parts: Parts
    n: float
    n_rows: int
    n_jobs: int | None
    on_device = False

    def add_up(self, function: Callable[[Rows], Any]) -> Any:
        return self.parts.add_up(function, self.n_jobs)

    def e_step(self, params: Params) -> tuple[Any, float]:
        if isinstance(self.model, Profiled):
            return self.model.with_objective(self.add_up(partial(self.model.sums, params)), self.n)
        return self.add_up(partial(self.model.e_step, params))
