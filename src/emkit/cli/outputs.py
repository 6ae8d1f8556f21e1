"""What the commands print and write."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from emkit.data.files.local import STANDARD_INPUT
from emkit.errors import InputError
from emkit.estimators.persistence import plain
from emkit.estimators.selection import Selection
from emkit.presentation.text import profile_text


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


def as_text(model: Any, selection: Selection | None) -> str:
    choice = [selection.to_text(5)] if selection else []
    # With categories, the estimates are too many to take in one by one.
    classes = [profile_text(model.profile())] if getattr(model, "levels_", None) else []
    return "\n\n".join([*choice, *classes, str(model.summary())])


def as_json(model: Any, selection: Selection | None, n_rows: int, left_out: dict[str, str]) -> str:
    diagnosis, has_errors = model._inferred_if_cheap()
    fitted = model._fitted
    has_likelihood = hasattr(model, "log_likelihood_")
    result = {
        "n_components": model.n_components,
        "covariance_type": getattr(model, "covariance_type", None),
        **({"predictors": model.columns_} if hasattr(model, "columns_") and fitted.layout.design else {}),
        **({"family": model.family_, "levels": model.levels_} if hasattr(model, "family_") else {}),
        **({"top_words": model.top_words()} if hasattr(model, "top_words") else {}),
        "n_rows": n_rows,
        "columns": getattr(fitted, "vocabulary", fitted.names),
        "left_out": left_out | getattr(model, "columns_left_out_", {}),
        "log_likelihood": model.log_likelihood_ if has_likelihood else None,
        **({"lower_bound": model.lower_bound_} if fitted.model.variational else {}),
        **({"inertia": model.inertia_} if hasattr(model, "inertia_") else {}),
        "n_parameters": model.n_parameters_,
        "bic": model.bic() if has_likelihood else None,
        "aic": model.aic() if has_likelihood else None,
        "converged": model.converged_,
        "n_iter": model.n_iter_,
        **(asdict(diagnosis) if diagnosis else {"verdict": None}),
        "params": model.params_,
        "standard_errors": model.standard_errors() if has_errors else None,
    }
    return json.dumps(plain(result | ({"candidates": selection.rows_} if selection else {})), allow_nan=False)
