"""A fit as one HTML file, which needs nothing else to be read."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from markupsafe import Markup

from emkit.data.disk.atomic import replacing, require_replaceable
from emkit.inference.verdict import Diagnosis
from emkit.presentation import words
from emkit.presentation.grid import Grid
from emkit.presentation.summary import Summary


class Picture(NamedTuple):
    axes: Any
    """They fit a phone."""
    caption: str
    wide: Any = None
    """The same for larger screens, if it gains from the room."""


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
        verdict = self.diagnosis.verdict if self.diagnosis else None
        notes = [note for note in self.summary.notes if not note.startswith(("Verdict:", "Caution:"))]
        page = template.render(
            **vars(self),
            verdict=verdict,
            plainly=words.VERDICTS[verdict],
            notes=notes,
            svg=partial(_svg, serials=count()),
        )
        require_target(path)
        with replacing(path) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="replace")


def require_target(path: str | os.PathLike[str]) -> None:
    require_replaceable(Path(path), "a page of HTML", lambda head: head.lstrip().lower().startswith(b"<!doctype html"))


def _svg(axes: Any, serials: Iterator[int]) -> Markup:
    """Text stays text, which Matplotlib escapes, and which the reader's own fonts then show in any script.

    Each picture has ids of its own, since one that is hidden lends the others no clip path.
    """
    figure = np.ravel(axes)[0].figure
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": str(next(serials))}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(text, format="svg", dpi=130, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
