"""A fit as one HTML file, which needs nothing else to be read."""

import io
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from markupsafe import Markup

from emkit.data.disk.atomic import replacing, require_replaceable
from emkit.inference.verdict import Diagnosis
from emkit.presentation.summary import Summary

_IN_PLAIN_WORDS = {
    "maximum": "The fit reached a proper maximum.",
    "boundary": "The fit reached a maximum, but with some estimates at the edge of what the model allows.",
    "not_identified": "The data cannot tell some estimates apart: other values fit them just as well.",
    "saddle": "The fit stopped at a point that is not a maximum. Do not rely on it.",
    "not_converged": "The fit stopped before it reached a maximum. Do not rely on it.",
    "degenerate": "Part of the model has collapsed, so its figures mislead. Do not use it.",
    None: "The fit converged and passed the quick checks. The model is too large for the full ones to be run unasked.",
}


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


class Picture(NamedTuple):
    axes: Any
    caption: str


@dataclass(frozen=True)
class Report:
    summary: Summary
    diagnosis: Diagnosis | None
    cautions: Sequence[str]
    data: str
    columns: Grid | None
    choice: str
    candidates: Grid | None
    comparison: Picture | None
    pictures: list[Picture]
    trace: Picture
    call: str
    call_note: str
    version: str

    def write(self, path: str | os.PathLike[str]) -> None:
        strict = jinja2.StrictUndefined
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=strict)
        template = environment.from_string(files("emkit.presentation").joinpath("report.html").read_text("utf-8"))
        header, *rows = self.summary.table()
        verdict = self.diagnosis.verdict if self.diagnosis else None
        notes = [note for note in self.summary.notes if not note.startswith(("Verdict:", "Caution:"))]
        derived = {"verdict": verdict, "plainly": _IN_PLAIN_WORDS[verdict], "estimates": Grid(header, rows)}
        page = template.render(**vars(self), **derived, notes=notes, svg=_svg)
        require_target(path)
        with replacing(path) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="replace")


def require_target(path: str | os.PathLike[str]) -> None:
    require_replaceable(Path(path), "a page of HTML", lambda head: head.lstrip().lower().startswith(b"<!doctype html"))


def _svg(axes: Any) -> Markup:
    """Text stays text, which Matplotlib escapes, and which the reader's own fonts then show in any script."""
    figure = np.ravel(axes)[0].figure
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "emkit"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(text, format="svg", dpi=130, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
