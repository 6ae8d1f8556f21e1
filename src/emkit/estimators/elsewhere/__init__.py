"""Fits and predictions for rows that are elsewhere: in files, on Dask's workers, or on a device.

The model is laid out, and the search is run, on a sample in memory. Then the passes go over all the rows.
"""

import re
from typing import Any

from emkit.data.out_of_core import is_elsewhere, is_on_device, is_streamed
from emkit.errors import InputError
from emkit.estimators.elsewhere.on_device import observe_on_device, require_device_version
from emkit.estimators.elsewhere.results import row_by_row
from emkit.estimators.elsewhere.streamed import first_stream, new_stream, observe_stream
from emkit.estimators.observations import Observations

__all__ = ["is_elsewhere", "new_stream", "observe", "row_by_row"]


def observe(estimator: Any, X: Any, given: dict[str, Any], again: bool = False) -> Observations:
    """As the estimator's own `_observe`, or `_observe_again`, wherever the rows are."""
    read, gpu = (estimator._observe_again, None) if again else (estimator._observe, _gpu_asked_for(estimator))
    if is_streamed(X):
        if gpu:
            raise InputError("Streamed data are fitted on the CPU. Leave out device=.")
        return observe_stream(estimator, read, (new_stream if again else first_stream)(estimator, X, given), given)
    if gpu or is_on_device(X):
        require_device_version(estimator)
        return observe_on_device(read, X, given, gpu)
    return read(X, **given)


def _gpu_asked_for(estimator: Any) -> str | None:
    device = getattr(estimator, "device", None)
    if device is None or str(device) == "cpu":
        return None
    if not re.fullmatch(r"cuda(:\d+)?", str(device)):
        raise InputError(f"device must be None, 'cpu', 'cuda' or such as 'cuda:1', but is {device!r}.")
    return str(device)
