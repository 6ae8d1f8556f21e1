"""Messages, progress and exit statuses."""

import _thread
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from emkit import progress
from emkit.errors import FitError, InferenceError, InputError
from emkit.presentation.text import printable
lazy from emkit.kernels.compiler import on_compilation


class Terminal:
    def __init__(self, display: progress.Display | None = None) -> None:
        self._display = display
        self._said: set[str] = set()

    def say(self, message: str) -> None:
        """Each message is said once."""
        if message not in self._said:
            self._said.add(message)
            line = "\n".join(map(printable, message.splitlines()))
            self._display.say(line) if self._display else progress.say(line)

    def close(self) -> None:
        """End the progress, before results are printed."""
        if self._display is not None:
            self._display.close()

    def result(self, text: str) -> None:
        self.close()
        print(text, flush=True)


@contextmanager
def reporting() -> Iterator[Terminal]:
    """Turn warnings into lines on standard error, and errors into a line and an exit status."""
    with progress.shown(in_log=True) as display, progress.task("Reading"), _reported(Terminal(display)) as terminal:
        yield terminal


@contextmanager
def _reported(terminal: Terminal) -> Iterator[Terminal]:
    try:
        with (
            warnings.catch_warnings(),
            _keeping_ctrl_c(),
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


@contextmanager
def _keeping_ctrl_c() -> Iterator[None]:
    """Python drops an interrupt that lands in one of the compiler's callbacks, so it is sent again."""
    usual = sys.unraisablehook

    def hook(dropped: sys.UnraisableHookArgs) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, _thread.interrupt_main).start()
        else:
            usual(dropped)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual
