"""Scratch files and folders. They are private, and are removed even if the process is told to end.

SIGTERM and SIGHUP end Python without running `finally` or `atexit`. So while there is any scratch, and the program
has no handler of its own, ours removes it and then lets the signal do as it would have done.
"""

import os
import shutil
import signal
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from types import FrameType

_SIGNALS = [own for own in signal.Signals if own.name in ("SIGTERM", "SIGHUP")]
_owners: dict[Path, int] = {}  # A forked child inherits this, and must leave its parent's files alone.


def track(path: Path) -> None:
    """Have `path` removed if the process is told to end before `remove` is called."""
    _owners[path] = os.getpid()
    _swap_handlers(signal.SIG_DFL, _end)


def remove(path: Path) -> None:
    if _owners.get(path) == os.getpid():
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    _owners.pop(path, None)
    if not _owners:
        _swap_handlers(_end, signal.SIG_DFL)


def _swap_handlers(old: object, new: signal._HANDLER) -> None:
    with suppress(ValueError):  # Only the main thread may.
        for number in _SIGNALS:
            if signal.getsignal(number) is old:
                signal.signal(number, new)


def _end(number: int, _: FrameType | None) -> None:
    for path in list(_owners):
        remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # A container's first process outlives such a signal.


class ScratchFolder:
    """It is removed with this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="emkit-"))
        track(self.path)
        weakref.finalize(self, remove, self.path)
