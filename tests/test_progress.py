"""Long work shows its progress where someone watches, and stays silent elsewhere."""

import io
import sys
import threading
import time

import numpy as np
import pytest

import emkit as em
from emkit import progress

X = np.random.default_rng(0).normal(size=(60, 2))


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0.001)
    monkeypatch.setattr(progress, "BETWEEN_LINES", 0.001)
    monkeypatch.delenv("EMKIT_PROGRESS", raising=False)


def wait_for(text):
    for _ in range(2000):
        if text in sys.stderr.getvalue():
            return
        time.sleep(0.01)
    pytest.fail(f"{text!r} is not in {sys.stderr.getvalue()!r}")


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_selection_counts_its_candidates_and_wipes_its_bar(kind, monkeypatch):
    monkeypatch.setattr(sys, "stderr", kind())
    em.select(em.GaussianMixture(), X, n_components=[1, 2], progress=lambda n_done, _: wait_for(f"] {n_done} of 2"))
    assert "\rComparing models: [##########          ] 1 of 2 (0:" in sys.stderr.getvalue()
    assert sys.stderr.getvalue().endswith(" " * 20 + "\r")
    assert "\n" not in sys.stderr.getvalue()


def test_a_message_gets_a_line_of_its_own(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress.task("Fitting"):
        wait_for("Fitting")
        progress.say("Hello")
    assert " \rHello\n" in sys.stderr.getvalue()


def test_a_log_gets_whole_lines(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    with progress.shown(in_log=True), progress.task("Resampling", 8) as task, progress.task("Fitting"):
        task.n_done = 3
        wait_for("Resampling: 3 of 8 (0:")
    assert "\r" not in sys.stderr.getvalue()


@pytest.mark.parametrize(("kind", "setting"), [(io.StringIO, "1"), (Terminal, "0")])
def test_nothing_is_started_in_a_script_or_when_turned_off(kind, setting, monkeypatch):
    monkeypatch.setattr(sys, "stderr", kind())
    monkeypatch.setenv("EMKIT_PROGRESS", setting)
    before = threading.active_count()
    with progress.task("Fitting"):
        assert threading.active_count() == before
