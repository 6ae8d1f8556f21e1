"""Methods with a result for each row, when the rows are elsewhere."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, TypeVar

import numpy as np

from emkit.arrays import Array
from emkit.data.out_of_core import dask_sources, is_dask, is_elsewhere, is_on_device
from emkit.data.out_of_core.chunks import Chunk
from emkit.data.out_of_core.stream import Stream
from emkit.estimators import settings
from emkit.estimators.elsewhere.on_device import results_on_device
from emkit.estimators.elsewhere.streamed import fitted_names, for_parts, new_stream

Method = TypeVar("Method", bound=Callable[..., Any])
_ROLES = ("y", "sample_weight", "labels", "groups", "lengths")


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
            return results_on_device(self, X, method.__name__)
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
        stream = new_stream(self, X, given) if in_groups else Stream.of(X, fitted_names(self._fitted), given)
        if is_dask(X):
            return dask_sources.as_array(stream.parts.then(call), stream.sizes, _no_rows(self, method.__name__, asked))
        return np.concatenate(stream.parts.then(call).gathered(settings.jobs(self.n_jobs)))

    return anywhere  # type: ignore[return-value]


def _light(estimator: Any) -> Any:
    light = object.__new__(type(estimator))
    vars(light).update(vars(estimator), n_jobs=1, _state=for_parts(estimator._fitted))
    return light


def _called(estimator: Any, name: str, asked: Mapping[str, Any], chunk: Chunk) -> Array:
    return getattr(estimator, name)(chunk.table, **asked, **chunk.given)


def _of_partition(call: Callable[[Chunk], Array], partition: Any) -> Array:
    return call(Chunk(partition, {}))


def _no_rows(estimator: Any, name: str, asked: Mapping[str, Any]) -> Array:
    """The type and the further axes of a method's result, which Dask wants to know beforehand."""
    model = estimator._fitted.model
    levels: list[Any] = next(iter(getattr(estimator, "levels_", {}).values()), [])
    k = model.n_components
    of_levels = [len(levels)] * (getattr(getattr(model, "family", None), "name", "") == "categorical")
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
