"""Showing that long work goes on: as a bar in a terminal or a notebook, or as an occasional line in a log."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
lazy from multiprocessing import current_process

PATIENCE = 2.0  # Seconds of work before a bar appears.
BETWEEN_LINES = 15.0
_BETWEEN_FRAMES = 0.2
_BAR = 20


@dataclass
class Task:
    description: str
    total: int | None = None
    n_done: int = 0

    def reach(self, n_done: int, total: int) -> None:
        self.n_done = n_done
        self.total = total


class Display:
    """It draws from a thread of its own, so a long pass in a kernel does not hold it up."""

    def __init__(self, as_bar: bool) -> None:
        self.tasks: list[Task] = []
        self._as_bar = as_bar
        self._start = time.monotonic()
        self._width = 0
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        wait = PATIENCE if self._as_bar else BETWEEN_LINES
        while not self._closed.wait(wait):
            with self._lock:
                self._draw(self._text()) if self._as_bar else print(self._text(), file=sys.stderr, flush=True)
            wait = _BETWEEN_FRAMES if self._as_bar else 1.5 * wait

    def _text(self) -> str:
        """Of the outermost task that counts its steps, or else of the innermost."""
        tasks = [Task("Working"), *self.tasks]
        shown = next((own for own in tasks if own.total), tasks[-1])
        minutes, seconds = divmod(int(time.monotonic() - self._start), 60)
        count = ""
        if shown.total:
            bar = f"[{'#' * (_BAR * shown.n_done // shown.total):{_BAR}}] " if self._as_bar else ""
            count = f": {bar}{shown.n_done:,} of {shown.total:,}"
        return f"{shown.description}{count} ({minutes}:{seconds:02})"

    def _draw(self, text: str) -> None:
        """A carriage return is the one control that both terminals and notebooks follow."""
        if text or self._width:
            text = text[: shutil.get_terminal_size().columns - 1]
            print(f"\r{text:{self._width}}", end="" if text else "\r", file=sys.stderr, flush=True)
        self._width = len(text)

    def say(self, message: str) -> None:
        with self._lock:
            self._draw("")
            print(message, file=sys.stderr, flush=True)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._draw("")


_display: ContextVar[Display | None] = ContextVar("display", default=None)


def _is_watched() -> bool:
    """Workers share their parent's terminal, where their bars would write over each other."""
    stream = sys.stderr
    is_open = stream is not None and not getattr(stream, "closed", True) and hasattr(stream, "isatty")
    if not (is_open and (stream.isatty() or type(stream).__module__.startswith("ipykernel"))):
        return False
    return threading.current_thread() is threading.main_thread() and current_process().name == "MainProcess"


@contextmanager
def shown(*, in_log: bool = False) -> Iterator[Display | None]:
    """The display of the tasks begun inside, if there is to be one. `in_log` asks for lines where a bar cannot be."""
    if (display := _display.get()) or os.environ.get("EMKIT_PROGRESS") == "0" or not (in_log or _is_watched()):
        yield display
        return
    display = Display(as_bar=_is_watched())
    try:
        with _display.set(display):
            yield display
    finally:
        display.close()


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Task]:
    own = Task(description, total)
    with shown() as display:
        tasks = display.tasks if display else []
        tasks.append(own)
        try:
            yield own
        finally:
            tasks.pop()


def describe(description: str) -> None:
    """Say what the innermost task is doing now."""
    if (display := _display.get()) and display.tasks:
        display.tasks[-1].description = description


def say(message: str) -> None:
    """Print to standard error, clear of any bar."""
    if display := _display.get():
        display.say(message)
    else:
        print(message, file=sys.stderr, flush=True)
