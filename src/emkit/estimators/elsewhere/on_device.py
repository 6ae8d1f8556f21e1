"""Rows on a GPU: a sample is copied to the host, and all the others stay where they are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emkit.data.annotations import read_weights
from emkit.data.containers import as_table
from emkit.data.out_of_core import is_on_device
from emkit.data.out_of_core.survey import sample_size
from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators.observations import Observations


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


def require_device_version(estimator: Any) -> None:
    if not hasattr(estimator, "device"):
        raise InputError(f"{type(estimator).__name__} does not run on a device. GaussianMixture and KMeans do.")


def observe_on_device(read: Callable[..., Observations], X: Any, given: dict[str, Any], device: Any) -> Observations:
    from emkit.data.out_of_core.device import DeviceRows, to_gpu, to_host

    if extra := [role for role, values in given.items() if values is not None and role != "sample_weight"]:
        raise InputError(f"On a device, a fit takes no {extra[0]}.")
    names = None
    if not is_on_device(X):
        table = as_table(X).complete_numbers()
        X = to_gpu(table.values, str(device))
        names = table.names
    rows = DeviceRows(X)
    weights = given.get("sample_weight")
    weights = read_weights(to_host(weights) if is_on_device(weights) else weights, Table(np.empty((X.shape[0], 0))))
    at, sample = rows.sampled(sample_size(X.shape[1]), weights)
    observed = read(Table(sample, names), **given | {"sample_weight": None if weights is None else weights[at]})
    if weights is None:
        return replace(observed, whole=_Resident(rows, float(X.shape[0])))
    return replace(
        observed,
        whole=_Resident(DeviceRows(X, weights / observed.weight_unit), float(weights.sum() / observed.weight_unit)),
    )


def results_on_device(estimator: Any, X: Any, name: str) -> Any:
    from emkit.data.out_of_core.device import DeviceRows

    require_device_version(estimator)
    rows = DeviceRows(X)
    estimator._table(rows.taken(rows.extremes()))
    return _Resident(rows, 0).bound(estimator._fitted).for_each_row(estimator._fitted.params, name)
