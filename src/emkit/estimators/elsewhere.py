"""Fits and predictions for rows that are elsewhere: in files, on Dask's workers, or on a device.

The model is laid out, and the search is run, on a sample in memory. Then the passes go over all the rows.
"""

import copy
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, TypeVar

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.annotations import read_labels, read_weights
from emkit.data.containers import as_table
from emkit.data.rows import Rows
from emkit.data.streams import dask_sources, is_dask, is_on_device, is_streamed
from emkit.data.streams.chunks import Chunk
from emkit.data.streams.parts import Parts
from emkit.data.streams.stream import Stream, names_of
from emkit.data.streams.survey import sample_size, survey
from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators import settings
from emkit.estimators.observations import WEIGHT_TYPES, Observations
from emkit.estimators.sequences import grouped

Method = TypeVar("Method", bound=Callable[..., Any])
_ROLES = ("y", "sample_weight", "labels", "groups", "lengths")


def is_elsewhere(X: Any) -> bool:
    return is_streamed(X) or is_on_device(X)


def observe(estimator: Any, X: Any, given: dict[str, Any], again: bool = False) -> Observations:
    """As the estimator's own `_observe`, or `_observe_again`, wherever the rows are."""
    device = None if again else getattr(estimator, "device", None)
    if device not in (None, "cpu") and not re.fullmatch(r"cuda(:\d+)?", str(device)):
        raise InputError(f"device must be None, 'cpu', 'cuda' or such as 'cuda:1', but is {device!r}.")
    read = estimator._observe_again if again else estimator._observe
    if is_on_device(X) or (device not in (None, "cpu") and not is_streamed(X)):
        _require_device_version(estimator)
        return _observe_on_device(read, X, given, device)
    if not is_streamed(X):
        return read(X, **given)
    if device not in (None, "cpu"):
        raise InputError("Streamed data are fitted on the CPU. Leave out device=.")
    stream = (new_stream if again else _first_stream)(estimator, X, given)
    n_columns = len(names_of(X) or ()) or (X.shape[1] if hasattr(X, "shape") else X.n_columns)
    found = survey(stream, n_columns, settings.jobs(estimator.n_jobs))
    if not found.total_weight:
        raise InputError("Every sample_weight is zero, so there is nothing to fit.")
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


def _first_stream(estimator: Any, X: Any, given: Mapping[str, Any]) -> Stream:
    taken = [name for name in given.values() if isinstance(name, str)]
    others = dict.fromkeys(name for name in names_of(X) or () if name not in taken)
    by_family = others and hasattr(estimator, "_wanted") and given.get("y") is None
    return _stream(estimator, X, given, estimator._wanted(others, None) if by_family else None)


def new_stream(estimator: Any, X: Any, given: Mapping[str, Any]) -> Stream:
    """Of data for a fitted model. If they have the column that marked its groups, that marks theirs."""
    fitted = estimator._fitted
    if not _has_groups(given) and getattr(fitted, "group", None) in (names_of(X) or ()):
        given = {**given, "groups": fitted.group}
    return _stream(estimator, X, given, _names(fitted))


def _names(fitted: Any) -> list[str] | None:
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
        light = _for_parts(fitted)
        parts = self.stream.encoded(partial(_rows, light, self.unit, self.frequencies))
        return _StreamedPasses(light.model, parts, self.n, self.n_rows, fitted.model.n_jobs)


def _rows(fitted: Any, unit: float, frequencies: bool, chunk: Chunk) -> Rows:
    table, given = chunk.table, chunk.given
    if "y" in given:
        from emkit.estimators import responses

        table = responses.joined(table if fitted.named else responses.numbered(table), fitted.names, given["y"])
    weights, restarts = given.get("sample_weight"), None
    if "groups" in given:
        sequenced = grouped(table, given["groups"])
        weights, restarts = sequenced.weights(weights), sequenced.restarts
    weights = read_weights(weights, table, all_zero_allowed=True)
    labels = read_labels(given["labels"], table, fitted.model.n_components, "labels")[0] if "labels" in given else None
    return fitted.rows(
        table, Rows(table.values, None if weights is None else weights / unit, labels, frequencies, restarts=restarts)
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


@dataclass(frozen=True)
class _Resident:
    rows: Any
    n: float

    @property
    def n_rows(self) -> int:
        return int(self.rows.X.shape[0])

    def bound(self, fitted: Any) -> Any:
        from emkit.models.on_device import OnDevice

        kept = (
            fitted.layout.schema.positions[fitted.layout.redundancy.kept]
            if hasattr(fitted, "layout")
            else range(fitted.n_features)
        )
        if list(kept) != sorted(kept):
            raise InputError("On a device, the model must take the columns in their order.")
        return OnDevice(fitted.model, self.rows, kept, self.n)


def _require_device_version(estimator: Any) -> None:
    if not hasattr(estimator, "device"):
        raise InputError(f"{type(estimator).__name__} does not run on a device. GaussianMixture and KMeans do.")


def _observe_on_device(read: Callable[..., Observations], X: Any, given: dict[str, Any], device: Any) -> Observations:
    from emkit.data.streams.device import DeviceRows, to_gpu, to_host

    if extra := [role for role, values in given.items() if values is not None and role != "sample_weight"]:
        raise InputError(f"On a device, a fit takes no {extra[0]}.")
    names = None
    if not is_on_device(X):
        table = as_table(X).complete_numbers()
        X, names = to_gpu(table.values, str(device)), table.names
    rows, weights = DeviceRows(X), given.get("sample_weight")
    weights = read_weights(to_host(weights) if is_on_device(weights) else weights, Table(np.empty((X.shape[0], 0))))
    at = rows.sampled(sample_size(X.shape[1]))
    observed = read(Table(rows.taken(at), names), **given | {"sample_weight": None if weights is None else weights[at]})
    if weights is None:
        return replace(observed, whole=_Resident(rows, float(X.shape[0])))
    return replace(
        observed,
        whole=_Resident(DeviceRows(X, weights / observed.weight_unit), float(weights.sum() / observed.weight_unit)),
    )


def row_by_row(method: Method) -> Method:
    """Lets a method with a result for each row take rows that are elsewhere.

    The result is lazy for Dask, stays on a device, and is gathered for a scan.
    """
    signature = inspect.signature(method)

    @wraps(method)
    def anywhere(self: Any, X: Any, *positional: Any, **keywords: Any) -> Any:
        if not is_elsewhere(X):
            return method(self, X, *positional, **keywords)
        if is_on_device(X):
            return _on_device(self, X, method.__name__)
        asked = {
            name: value
            for name, value in signature.bind(self, X, *positional, **keywords).arguments.items()
            if name not in ("self", "X")
        }
        given = {role: asked.pop(role) for role in _ROLES if asked.get(role) is not None}
        call = partial(_called, _light(self), method.__name__, asked)
        in_groups = "groups" in signature.parameters and (hasattr(self, "filter") or self._fitted.layout.grouped)
        if is_dask(X) and not given and not in_groups:
            return dask_sources.mapped(X, partial(_of_partition, call), _no_rows(self, method.__name__, asked))
        stream = new_stream(self, X, given) if in_groups else Stream.of(X, _names(self._fitted), given)
        if is_dask(X):
            return dask_sources.as_array(stream.parts.then(call), stream.sizes, _no_rows(self, method.__name__, asked))
        return np.concatenate(stream.parts.then(call).gathered(settings.jobs(self.n_jobs)))

    return anywhere  # type: ignore[return-value]


def _for_parts(fitted: Any) -> Any:
    """A copy that travels without the record of its fit, and leaves the threads to the parts."""
    light = replace(fitted, record=None, online=None, model=copy.copy(fitted.model))
    light.model.n_jobs = 1
    return light


def _light(estimator: Any) -> Any:
    light = object.__new__(type(estimator))
    vars(light).update(vars(estimator), n_jobs=1, _state=_for_parts(estimator._fitted))
    return light


def _called(estimator: Any, name: str, asked: Mapping[str, Any], chunk: Chunk) -> Array:
    return getattr(estimator, name)(chunk.table, **asked, **chunk.given)


def _of_partition(call: Callable[[Chunk], Array], partition: Any) -> Array:
    return call(Chunk(partition, {}))


def _no_rows(estimator: Any, name: str, asked: Mapping[str, Any]) -> Array:
    """The type and the further axes of a method's result, which Dask wants to know beforehand."""
    model = estimator._fitted.model
    levels: list[Any] = next(iter(getattr(estimator, "levels_", {}).values()), [])
    k, of_levels = (
        model.n_components,
        [len(levels)] * (getattr(getattr(model, "family", None), "name", "") == "categorical"),
    )
    if name == "predict":
        return np.empty(0, (object if of_levels else float) if hasattr(estimator, "predict_experts") else np.int64)
    further = {
        "predict_experts": [k, *of_levels],
        "predict_quantiles": np.shape(asked.get("probabilities", range(3))),
        "level_probabilities": [len(levels)],
        "transform": [getattr(getattr(model, "family", None), "n_factors", k)],
        "score_samples": [],
        "log_density": [],
    }
    return np.empty((0, *further.get(name, [k + getattr(model, "noisy", False)])))


def _on_device(estimator: Any, X: Any, name: str) -> Any:
    from emkit.data.streams.device import DeviceRows

    _require_device_version(estimator)
    rows = DeviceRows(X)
    estimator._table(rows.taken(rows.extremes()))
    return _Resident(rows, 0).bound(estimator._fitted).for_each_row(estimator._fitted.params, name)
