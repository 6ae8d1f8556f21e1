"""A fit's progress on disk, so that it can go on exactly where it was.

The search is quick and is repeated from its seed. Each run to the end is kept with all that its next steps depend on.
"""

import json
import os
import time
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.disk.atomic import replacing
from emkit.engine.run import EMRun
from emkit.engine.stopping import ProjectedRule
from emkit.errors import FitWarning, InputError

_FORMAT = "emkit-checkpoint-1"
_SPARING = 20  # Times as long as a write takes, until the next.
_RETRY_SECONDS = 60


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], identity: dict[str, Any], seed: int) -> None:
        """`identity` has what must be the same when the fit resumes, in JSON's types. The seed is for a new fit."""
        if not isinstance(path, str | os.PathLike) or Path(path).is_dir():
            raise InputError(f"checkpoint must be the path of a file, but is {path!r}.")
        self.path = Path(path)
        self.header = {"format": _FORMAT, "identity": identity, "seed": seed}
        self.arrays: dict[str, Array] = {}
        self._n_runs = 0
        self._due = 0.0
        if self.path.exists():
            self._read(identity)
        else:
            self._write()

    @property
    def seed(self) -> int:
        return int(self.header["seed"])  # type: ignore[call-overload]

    def _read(self, identity: dict[str, Any]) -> None:
        try:
            with open(self.path, "rb") as file, np.load(file, allow_pickle=False) as saved:
                self.arrays = dict(saved)
            self.header = json.loads(str(self.arrays.pop("header")))
            known: Any = self.header["identity"] if self.header["format"] == _FORMAT else None
            changed = [name for name in identity if known.get(name) != identity[name]]
        except ValueError, KeyError, TypeError, AttributeError, EOFError, zipfile.BadZipFile:
            raise InputError(
                f"{self.path} is not a checkpoint of this emkit, and is left as it is. Choose another path."
            ) from None
        if changed:
            raise self._refusal(f"{changed[0]} differs")

    def _refusal(self, why: str) -> InputError:
        return InputError(
            f"{self.path} is the checkpoint of a fit to other data, or with other settings: {why}. Delete it, "
            "or choose another path."
        )

    def _write(self) -> None:
        start = time.monotonic()
        with replacing(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, header=json.dumps(self.header), **self.arrays)  # type: ignore[arg-type]
        self._due = time.monotonic() + _SPARING * (time.monotonic() - start)

    def resume(self, run: EMRun, rule: Callable[[EMRun], bool]) -> None:
        """At the start of a run: take it to where it was, if it has been here before."""
        self._n_runs += 1
        prefix = f"{self._n_runs}."
        saved = {name.removeprefix(prefix): value for name, value in self.arrays.items() if name.startswith(prefix)}
        if not saved:
            self.note(run, rule, now=True)
            return
        run.restore(saved)
        if not abs(run.state.objective - run.history[-1]) <= 50 * run.problem.rounding(run.history[-1]):
            raise self._refusal("the likelihood at its parameters differs")
        if isinstance(rule, ProjectedRule):
            rule.memory = tuple(saved["rule"].tolist())

    def note(self, run: EMRun, rule: Callable[[EMRun], bool], now: bool = False) -> None:
        if now or time.monotonic() >= self._due:
            snapshot = run.snapshot() | {"rule": np.array(rule.memory if isinstance(rule, ProjectedRule) else ())}
            self.arrays |= {f"{self._n_runs}.{name}": value for name, value in snapshot.items()}
            try:
                self._write()
            except OSError as error:  # The fit is worth more than its checkpoint.
                self._due = time.monotonic() + _RETRY_SECONDS
                warnings.warn(f"Cannot write {self.path}: {error.strerror}. The fit goes on.", FitWarning, stacklevel=2)
