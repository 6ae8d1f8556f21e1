"""Messages, progress and exit statuses."""

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
lazy from rich import progress
lazy from rich.console import Console

from emkit.errors import FitError, InferenceError, InputError
from emkit.presentation.text import printable
lazy from emkit.kernels.compiler import on_compilation

_PATIENCE = 0.7  # Seconds of work before a progress bar appears.


class Terminal:
    def __init__(self) -> None:
        self._bar: Any = None
        self._state: dict[str, Any] = {"description": "Reading", "completed": 0, "total": None}
        self._said: set[str] = set()
        self._timer = threading.Timer(_PATIENCE, self._show_bar)
        if sys.stderr.isatty():
            self._timer.start()

    def _show_bar(self) -> None:
        columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn()
        bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task(**self._state)
        bar.start()
        self._bar = bar

    def progress(self, description: str, completed: float = 0, total: float | None = None) -> None:
        self._state = {"description": description, "completed": completed, "total": total}
        if self._bar is not None:
            self._bar.update(0, **self._state)

    def say(self, message: str) -> None:
        """Each message is said once."""
        if message not in self._said:
            self._said.add(message)
            print("\n".join(map(printable, message.splitlines())), file=sys.stderr, flush=True)

    def close(self) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._bar is not None:
            self._bar.stop()

    def result(self, text: str) -> None:
        self.close()
        print(text, flush=True)


@contextmanager
def reporting() -> Iterator[Terminal]:
    """Turn warnings into lines on standard error, and errors into a line and an exit status."""
    terminal = Terminal()
    try:
        with (
            warnings.catch_warnings(),
            on_compilation(
                lambda: terminal.say("Compiling for this machine. This happens once, if there is a writable cache.")
            ),
        ):
            warnings.showwarning = lambda message, *_, **__: terminal.say(f"Warning: {message}")
            yield terminal
    except BrokenPipeError:  # Such as from `| head`. Python would complain again as it flushed at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, InferenceError, FitError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        terminal.say(
            f"Error: {error.filename}: {error.strerror}." if isinstance(error, OSError) and named else f"Error: {error}"
        )
        raise typer.Exit(1 if isinstance(error, FitError) else 2) from None
    finally:
        terminal.close()
