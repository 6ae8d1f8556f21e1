"""A fit's result as the `record` of a model file, and back."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.data import fields
from emkit.encoding.observations import WEIGHT_TYPES
from emkit.engine import StopReason
from emkit.errors import InputError
from emkit.fitting.result import FitResult, Inference
from emkit.inference.analysis import Errors
from emkit.inference.verdict import VERDICTS, Diagnosis
from emkit.parameters import Space


def described(result: FitResult) -> dict[str, Any]:
    record = vars(result) | vars(result.detached().inference)
    record |= {name: asdict(record[name]) for name in ("finding", "diagnosis", "errors") if record[name]}
    for name in ("finding", "diagnosis"):
        record[name] = record[name] and {key: own for key, own in record[name].items() if key != "cautions"}
    return {name: value for name, value in record.items() if name not in ("params", "inference", "analysis")}


def restored(saved: Mapping[str, Any], space: Space, params: Params) -> FitResult:
    history = np.array(saved["history"], float).ravel()
    n = float(saved["n"])
    n_informative = float(saved.get("n_informative") or n)
    if not (len(history) and 0 < n < math.inf and 0 < n_informative < math.inf):
        raise InputError("the record has no history or no observations")
    inference = Inference(
        refusal=str(saved["refusal"]),
        diagnosis=_diagnosis(saved["diagnosis"]),
        cautions=None if saved.get("cautions") is None else tuple(fields.listed(saved["cautions"], "cautions", str)),
        errors=None if saved["errors"] is None else _errors(saved["errors"], space, params),
        why_no_errors=str(saved.get("why_no_errors", "")),
    )
    return FitResult(
        params=params,
        log_likelihood=math.nan if saved["log_likelihood"] is None else float(saved["log_likelihood"]),
        history=history,
        stop_reason=StopReason(saved["stop_reason"]),
        n=n,
        n_informative=None if n_informative == n else n_informative,
        n_passes=fields.whole(saved["n_passes"], "n_passes"),
        n_starts=fields.whole(saved["n_starts"], "n_starts"),
        n_best=fields.whole(saved["n_best"], "n_best"),
        finding=_diagnosis(saved["finding"]),
        weight_type=fields.text(saved["weight_type"], "weight_type", WEIGHT_TYPES),
        design_dof=None if saved.get("design_dof") is None else max(fields.whole(saved["design_dof"], "design_dof"), 1),
        notes=fields.listed(saved["notes"], "notes", str),
        gaps={name: fields.whole(n, "a count of gaps") for name, n in dict(saved.get("gaps", {})).items()},
        variational=bool(saved.get("variational")),
        inference=inference,
    )


def _diagnosis(saved: Mapping[str, Any] | None) -> Diagnosis | None:
    if saved is None:
        return None
    reason, advice = (fields.text(saved[name], name) for name in ("reason", "advice"))
    return Diagnosis(fields.text(saved["verdict"], "the verdict", VERDICTS), reason, advice)


def _errors(saved: Mapping[str, Any], space: Space, params: Params) -> Errors:
    values, marks = (
        space.read({name: saved[part][name] for name in space.constraints}, part) for part in ("values", "on_boundary")
    )
    if (space.flatten(values) <= 1e-300 * np.abs(space.flatten(params))).any():
        raise InputError("a standard error is negative, or zero beside its estimate")
    return Errors(values, {name: own != 0 for name, own in marks.items()})
