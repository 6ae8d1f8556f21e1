"""Fits and predictions for rows in files, on Dask's workers, or on a device.

The encoding is learned, and the search is run, on a sample in memory. Then the passes go over all the rows.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np

from emkit import progress, settings
from emkit.arrays import Array, FilePath
from emkit.data.annotations import require_same_order
from emkit.data.cells.missing import missing_in
from emkit.data.out_of_core import dask_sources, is_dask, is_elsewhere, is_streamed
from emkit.data.out_of_core.chunks import Chunk
from emkit.data.out_of_core.stream import Stream, all_names_of, names_of
from emkit.encoding import Observations, Sequenced, incomplete
from emkit.encoding.survey import SurveyDesign
from emkit.encoding.time.finding import TimeSource, Timing
from emkit.errors import InputError
from emkit.estimator import stream_order
from emkit.estimator.reading import require_coded_columns, vetted, with_design_apart
from emkit.fitting.streamed import observe_stream
from emkit.tensors import is_on_device
lazy from emkit.data.out_of_core.device import DeviceRows
lazy from emkit.data.out_of_core.writing import write_beside
lazy from emkit.estimator.base import Estimator
lazy from emkit.fitting.device import Resident, observe_on_device

NoRows = Callable[[Any, Mapping[str, Any]], Array]
"""From an estimator and a method's other arguments to its result for no rows, which Dask wants beforehand."""

_ROLES = ("y", "sample_weight", "labels", "groups", "lengths", "time")


def observe(estimator: Estimator, X: Any, given: Mapping[str, Any], again: bool) -> Observations:
    """As the estimator's own `_read`, or `_read_again`, wherever the rows are."""
    require_same_order(X, given)
    observed = _observe(estimator, X, given, again)
    if again:
        return observed
    known = estimator.get_params(deep=False)
    if is_streamed(X):
        missing_in(known).require_among([*all_names_of(X), *observed.table.keys])
    else:
        require_coded_columns(X, observed.table, known)
    return vetted(observed, known, as_sample=estimator.spec.objective != "inertia")


def _observe(estimator: Estimator, X: Any, given: Mapping[str, Any], again: bool) -> Observations:
    read = estimator._read_again if again else estimator._read
    known = estimator.get_params(deep=False)
    gpu = None if again else gpu_named(known.get("device"))
    if isinstance(design := given.get("sample_weight"), SurveyDesign):
        if gpu or is_elsewhere(X):
            raise InputError("A SurveyDesign needs all the rows in memory, and these are streamed or on a device.")
        return replace(read(*with_design_apart(X, given, known, estimator._columns_wanted)), survey=repr(design))
    if is_streamed(X):
        if gpu:
            raise InputError("Streamed data are fitted on the CPU. Leave out device=.")
        with progress.task("Reading"):
            return _observe_stream(estimator, X, given, again)
    if gpu or is_on_device(X):
        return observe_on_device(read, X, given, gpu, _device_module(estimator))
    return read(X, given)


def _observe_stream(estimator: Estimator, X: Any, given: Mapping[str, Any], again: bool) -> Observations:
    known = estimator.get_params(deep=False)
    open_stream = partial(_stream, estimator, X, _new_given(estimator, X, given) if again else given, again)
    stream, source = open_stream(with_times=True)
    is_dated = source is not None and bool(source.columns) and not source.timing.as_given
    found = stream_order.Arranged(stream, source.timing if source else None, 0, False)
    if is_dated or incomplete.drops(known):
        arrange = _light(estimator)._arranged_again if again else estimator._with()._arranged
        found = stream_order.arranged(stream, arrange, source)
    if found.is_changed:
        stream = found.stream
    elif source is not None and source.columns:
        # Rows that are in order need not have their dates read at every pass.
        stream, _ = open_stream(with_times=False)
    read = estimator._read_again if again else estimator._read
    weight_type = known.get("weight_type", "frequency")
    n_jobs = settings.jobs(known.get("n_jobs"))
    formulas_of = (lambda _: None) if again else estimator._formulas
    observed = observe_stream(read, stream, given.get("groups"), weight_type, n_jobs, formulas_of)
    facts = Sequenced(observed.table, timing=found.timing or Timing(), n_dropped=found.n_dropped)
    return replace(observed, arrangement=facts)


def gpu_named(device: Any) -> str | None:
    if device is None or str(device) == "cpu":
        return None
    if not re.fullmatch(r"cuda(:\d+)?", str(device)):
        raise InputError(f"device must be None, 'cpu', 'cuda' or such as 'cuda:1', but is {device!r}.")
    return str(device)


def _device_module(estimator: Estimator) -> str:
    if estimator.spec.device is None:
        raise InputError(f"{estimator.spec.name} does not run on a device. GaussianMixture and KMeans do.")
    if missing_in(estimator.get_params(deep=False)):
        raise InputError("On a device the data must be complete, so missing_values can name no code there.")
    return estimator.spec.device


def _has_groups(given: Mapping[str, Any]) -> bool:
    return given.get("groups") is not None or given.get("lengths") is not None


def _stream(
    estimator: Estimator, X: Any, given: Mapping[str, Any], again: bool, with_times: bool
) -> tuple[Stream, TimeSource | None]:
    """For sequences, its chunks are given each column that may be the times."""
    encoding = estimator._fitted.encoding if again else None
    source = None
    times: dict[str, Any] = {}
    if estimator.spec.unit == "sequence":
        if not _has_groups(given):
            raise InputError(
                f"{estimator.spec.name} streams many sequences, marked by groups= or lengths=. "
                "A single one must be in memory."
            )
        timing, measured = (encoding.timing, encoding.names or ()) if encoding else (estimator._timing(), ())
        X, times, source = stream_order.dated(X, given, timing, measured)
        if not times or source.timing.as_given:
            stream_order.require_no_lost_steps(X)
    given = {role: own for role, own in given.items() if role != "time"}
    if encoding is None:
        taken = [name for name in (*given.values(), *times.values()) if isinstance(name, str)]
        others = [name for name in names_of(X) or () if name not in taken]
        wanted = (estimator._columns_wanted(others) or others) if others and "y" not in given else None
    else:
        wanted = encoding.names if encoding.named else None
    known = estimator._fitted.settings if again else estimator.get_params(deep=False)
    return Stream.of(X, wanted, given | (times if with_times else {}), missing_in(known)), source


def _new_given(estimator: Estimator, X: Any, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """If data for a fitted model have the column that marked its groups, that marks theirs."""
    group = estimator._fitted.encoding.group
    return {**given, "groups": group} if not _has_groups(given) and group in (names_of(X) or ()) else given


def _to_predict(estimator: Estimator, X: Any, given: Mapping[str, Any]) -> Stream:
    stream, source = _stream(estimator, X, _new_given(estimator, X, given), again=True, with_times=True)
    if source is None:
        return stream
    return replace(stream, parts=stream.parts.then(partial(stream_order.with_time_argument, source)))


def write_predictions(estimator: Estimator, X: Any, path: FilePath | None, groups: Any, time: Any = None) -> None:
    if not is_streamed(X):
        raise InputError("write_predictions is for a scan or a Dask collection. For rows in memory, use predict.")
    columns = estimator._view.predictions
    chunks = _to_predict(estimator, X, {"groups": groups, "time": time}).parts
    write_beside(X, (columns(*chunk) for chunk in chunks), path)


def a_label(estimator: Any, asked: Mapping[str, Any]) -> Array:
    return np.empty(0, np.int64)


def a_number(estimator: Any, asked: Mapping[str, Any]) -> Array:
    return np.empty(0)


def by_component(estimator: Any, asked: Mapping[str, Any]) -> Array:
    return np.empty((0, estimator._fitted.model.n_components))


def row_by_row[Method: Callable[..., Any]](no_rows: NoRows) -> Callable[[Method], Method]:
    """Lets a method with a result for each row take rows that are not in memory.

    The result is lazy for Dask, stays on a device, and is gathered for a scan.
    """

    def decorate(method: Any) -> Any:
        signature = inspect.signature(method)

        @wraps(method)
        def anywhere(self: Estimator, X: Any, *positional: Any, **keywords: Any) -> Any:
            if not is_elsewhere(X):
                return method(self, X, *positional, **keywords)
            if is_on_device(X):
                return _on_device(self, X, method.__name__)
            arguments = signature.bind(self, X, *positional, **keywords).arguments
            asked = {name: value for name, value in arguments.items() if name not in ("self", "X")}
            given = {role: asked.pop(role) for role in _ROLES if asked.get(role) is not None}
            call = partial(_called, _light(self), method.__name__, asked)
            encoding = self._fitted.encoding
            if "groups" in signature.parameters and (self.spec.unit == "sequence" or encoding.grouped):
                stream = _to_predict(self, X, given)
            elif is_dask(X) and not given:
                return dask_sources.mapped(X, partial(_of_partition, call), no_rows(self, asked))
            else:
                stream = Stream.of(
                    X, encoding.names if encoding.named else None, given, missing_in(self._fitted.settings)
                )
            if is_dask(X):
                return dask_sources.as_array(stream.parts.then(call), stream.sizes, no_rows(self, asked))
            return np.concatenate(stream.parts.then(call).gathered(settings.jobs(self.n_jobs)))

        return anywhere

    return decorate


def _on_device(estimator: Estimator, X: Any, method: str) -> Any:
    module = _device_module(estimator)
    rows = DeviceRows(X)
    with rows.selected():
        estimator._table(rows.taken(rows.extremes()))
    fitted = estimator._fitted
    return Resident(rows, module).passes(fitted.encoding, fitted.model).for_each_row(fitted.params, method)


def _light(estimator: Estimator) -> Estimator:
    light = object.__new__(type(estimator))
    vars(light).update(vars(estimator), n_jobs=1, _state=estimator._fitted.for_parts())
    return light


def _called(estimator: Estimator, name: str, asked: Mapping[str, Any], chunk: Chunk) -> Array:
    return getattr(estimator, name)(chunk.table, **asked, **chunk.given)


def _of_partition(call: Callable[[Chunk], Array], partition: Any) -> Array:
    return call(Chunk(partition, {}))
