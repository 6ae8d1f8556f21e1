"""What the commands print and write."""

import io
import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from emkit import persistence
from emkit.cli.streaming import paths_of
from emkit.data.disk.atomic import require_writable
from emkit.data.files import output
from emkit.data.files.local import STANDARD_INPUT
from emkit.data.out_of_core.writing import require_outside
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.persistence import plain
from emkit.presentation.text import frame_text
from emkit.selection import Selection
lazy from emkit.models.mixture.base import MixtureEstimator
lazy from emkit.presentation import report

_SCREEN = 37  # Lines. A few more go to standard error.
_MORE = "--full prints every estimate, and --report FILE.html writes a page with pictures."


def check_targets(
    file: Path,
    other_inputs: Sequence[Path] = (),
    *,
    save: Path | None = None,
    labels: Path | None = None,
    report: Path | None = None,
    checkpoint: Path | None = None,
) -> None:
    """Refuse before the work, not after it, and never write over an input, another output or other data."""
    redirected = Path("/dev/stdin")  # Resolves to the file after a shell's <, where the system can tell.
    inputs = [redirected] if file == STANDARD_INPUT and redirected.is_file() else paths_of(file)
    taken = {path.resolve(): "an input" for path in (*inputs, *other_inputs)}
    checks = [
        (save, persistence.require_target),
        (labels, output.require_target),
        (report, _require_report_target),
        (checkpoint, require_writable),
    ]
    for target, check in checks:
        if target is not None:
            if target.resolve() in taken:
                raise InputError(f"{target} is also {taken[target.resolve()]}. Choose another name.")
            taken[target.resolve()] = "another output"
            require_outside(target, file)
            with writing(target):
                check(target)


def prepare_rows(output: Path | None) -> None:
    """On standard output, rows have the same bytes as in a file, on any system."""
    if output is None and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")


def _require_report_target(path: Path) -> None:
    report.require_target(path)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Have any failure name the file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def as_text(model: Estimator, selection: Selection | None, enumeration: Any, full: bool) -> str:
    summary = model.summary()
    if selection and enumeration is not None:
        tables = [
            frame_text(enumeration),
            f"The best by {selection._measure} has {selection._described(selection.rows_[0])}.",
        ]
        tables += [str(model.classification())] if isinstance(model, MixtureEstimator) else []
        return "\n\n".join([*tables, str(summary) if full else summary.brief(_SCREEN)])
    if full:
        return "\n\n".join([str(summary), *([selection.to_text(12)] if selection else [])])
    after = [*(selection._by_size().splitlines() if selection else ()), _MORE]
    return "\n".join([summary.brief(_SCREEN - len(after)), *after])


def as_json(
    model: Estimator, selection: Selection | None, n_rows: int, left_out: dict[str, str], enumeration: Any
) -> str:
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
        "gaps": result.gaps,
        "n_dropped": model.n_dropped_,
        "log_likelihood": result.log_likelihood,
        **({"lower_bound": result.history[-1]} if result.variational else {}),
        "n_parameters": model.n_parameters_,
        "bic": model.bic() if has_likelihood else None,
        "aic": model.aic() if has_likelihood else None,
        "converged": model.converged_,
        "n_iter": model.n_iter_,
        **(asdict(diagnosis) if (diagnosis := model._view.diagnosis()) else {"verdict": None}),
        "cautions": result.cautions(),
        "params": model.params_,
        "standard_errors": model.standard_errors() if result.inference.errors else None,
    }
    if enumeration is not None:
        found["enumeration"] = enumeration.reset_index().to_dict("records")
    return json.dumps(plain(found | ({"candidates": selection.rows_} if selection else {})), allow_nan=False)
