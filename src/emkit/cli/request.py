"""What `emkit fit` was asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Request:
    file: Path
    layout: dict[str, Any]
    """How to read the file."""

    kind: str
    options: dict[str, Any]
    """The flags that only some models take, by name."""

    components: str | None
    columns: str | None
    weights: str | None
    criterion: str
    seed: int
    jobs: int | None
    as_json: bool
    save: Path | None
    labels: Path | None
    report: Path | None
    checkpoint: Path | None
    stream: bool | None
    scheduler: str | None
    command: str
    """As it would be typed."""

    weight_type: str
    design: dict[str, str]
    """The columns that hold a survey's strata and clusters."""
    enumerates: bool
    n_resamples: int | None
    """Of the bootstrap tests, if tests are wanted."""
    full: bool
    """Whether to print every estimate, and not only what fits one screen."""
