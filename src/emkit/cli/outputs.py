"""What the commands print and write."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from emkit.data.files.local import STANDARD_INPUT
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.persistence import plain
from emkit.selection import Selection


def check_targets(inputs: Sequence[Path], targets: Sequence[Path | None]) -> None:
    """Refuse before the work, not after it, and never write over an input or another output."""
    redirected = Path("/dev/stdin")  # Resolves to the file after a shell's <, where the system can tell.
    inputs = [redirected if path == STANDARD_INPUT and redirected.is_file() else path for path in inputs]
    taken = {path.resolve(): "an input" for path in inputs}
    for target in filter(None, targets):
        if target.is_dir() or not target.resolve().parent.is_dir():
            raise InputError(
                f"Cannot write {target}: {'it is a folder' if target.is_dir() else 'its folder does not exist'}."
            )
        if target.suffix.lower() in (".xlsx", ".xls"):
            raise InputError(f"Cannot write {target}: workbooks are only read. Rows are written as .csv or .parquet.")
        if target.resolve() in taken:
            raise InputError(f"{target} is also {taken[target.resolve()]}. Choose another name.")
        taken[target.resolve()] = "another output"


def as_text(model: Estimator, selection: Selection | None) -> str:
    choice = [selection.to_text(5)] if selection else []
    return "\n\n".join([*choice, *model._view.overview(), str(model.summary())])


def as_json(model: Estimator, selection: Selection | None, n_rows: int, left_out: dict[str, str]) -> str:
    result = model._result
    result.infer_if_cheap()
    known = model.get_params()
    has_likelihood = math.isfinite(result.log_likelihood)
    found = {
        "n_components": known.get("n_components"),
        "covariance_type": known.get("covariance_type"),
        "n_rows": n_rows,
        "columns": model._fitted.encoding.names,
        **model._view.details(),
        "left_out": {**left_out, **model._fitted.encoding.left_out},
        "log_likelihood": result.log_likelihood,
        **({"lower_bound": result.history[-1]} if result.variational else {}),
        "n_parameters": model.n_parameters_,
        "bic": model.bic() if has_likelihood else None,
        "aic": model.aic() if has_likelihood else None,
        "converged": model.converged_,
        "n_iter": model.n_iter_,
        **(asdict(result.known_diagnosis) if result.known_diagnosis else {"verdict": None}),
        "cautions": result.cautions(),
        "params": model.params_,
        "standard_errors": model.standard_errors() if result.inference.errors else None,
    }
    return json.dumps(plain(found | ({"candidates": selection.rows_} if selection else {})), allow_nan=False)
