"""Measuring, and writing the tables of docs/benchmarks.md.

Each measurement runs in a process of its own, with a time-out, and one at a time.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
TIME_OUT = 300
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
PEER_PYTHON = os.environ.get("EMKIT_PEER_PYTHON", sys.executable)

_not_installed = set()  # What the table that is being measured has had to do without.


class NotInstalledError(Exception):
    """An R package or a data set is not there. Like a missing module, this makes `isolated` return None."""


def isolated(function, *arguments, python=sys.executable, source=None):
    """The function's result, or None if its library is not installed or it runs out of time.

    `source` is the folder of another version of emkit.
    """
    module = Path(function.__code__.co_filename).stem
    program = (
        f"import json, sys, warnings, {module}; warnings.simplefilter('ignore'); "
        f"print(); print(json.dumps({module}.{function.__name__}(*json.loads(sys.argv[1]))))"
    )
    command = [python, "-c", program, json.dumps(arguments)]
    environment = ENVIRONMENT | ({"PYTHONPATH": source} if source else {})
    try:
        done = subprocess.run(command, cwd=HERE, env=environment, capture_output=True, text=True, timeout=TIME_OUT)
    except subprocess.TimeoutExpired:
        print(f"  ({function.__name__}{arguments} took over {TIME_OUT} s)", file=sys.stderr)
        return None
    if done.returncode == 0:
        return json.loads(done.stdout.splitlines()[-1])
    missing = re.search(
        r"(?:ModuleNotFoundError: No module named|NotInstalledError:) '?(?!'?emkit)([^'\n]+)", done.stderr
    )
    if missing is None:
        raise RuntimeError(f"{function.__name__}{arguments} failed:\n{done.stderr[-2000:]}")
    _not_installed.add(missing[1])
    return None


def in_r(package, script, *arguments, rscript="Rscript"):
    """The numbers that an R script prints. Call it within `isolated`, which notes a missing package."""
    if shutil.which(rscript) is None:
        raise NotInstalledError(package)
    program = f"if (!suppressMessages(require({package}))) quit(status = 3); a <- commandArgs(TRUE); {script}"
    command = [rscript, "-e", program, *map(str, arguments)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=TIME_OUT - 10)
    if done.returncode == 3:
        raise NotInstalledError(package)
    done.check_returncode()
    return [float(word) for word in done.stdout.split()]


def best_time(call, budget=1.0):
    """The least time of a few calls after one to warm up, and what the call returns."""
    times, result = [], call()
    while not times or (sum(times) < budget and len(times) < 200):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def require_equal(ours, theirs, what, tolerance=1e-8):
    if not abs(ours - theirs) <= tolerance * abs(ours):
        raise AssertionError(f"{what} gives {theirs}, and emkit {ours}.")


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def ratio(theirs, ours):
    if theirs is None:
        return "-"
    times = theirs / ours
    return f"{times:.{0 if times >= 10 else 1 if times >= 0.1 else 2}f}x"


@dataclass(frozen=True)
class Table:
    """A table of the page, with a row for each case: the cells of `label(*case)`, then those of `measure(*case)`."""

    name: str
    header: list[str]
    cases: list[tuple]
    measure: Callable[..., Iterable]
    label: Callable[..., Iterable] = lambda *case: case


def markdown_row(cells):
    return f"| {' | '.join(map(str, cells))} |"


def _lines(table):
    yield markdown_row(table.header)
    yield "|" + "|".join("---" for _ in table.header) + "|"
    for case in table.cases:
        cells = [*table.label(*case), *table.measure(*case)]
        if len(cells) != len(table.header):
            raise ValueError(f"The table {table.name} has {len(table.header)} columns, but a row is {cells}.")
        yield markdown_row(cells)


def _around(page, name):
    """The text of the page up to the table's first marker, and from its second."""
    before, opening, rest = page.read_text(encoding="utf-8").partition(f"<!-- table {name} -->")
    inside, closing, after = rest.partition("<!-- end -->")
    if not closing or "<!--" in inside:
        raise ValueError(f"{page} needs the lines <!-- table {name} --> and <!-- end -->.")
    return before + opening, closing + after


def publish(table, page=None):
    """Measure the table and print it, a row at a time. Once it is whole, put it between its markers in the page."""
    from emkit.data.disk.atomic import replacing  # Not at the top: the peers' Python may have no emkit.

    _not_installed.clear()
    print(f"\n### {table.name}\n")
    lines = []
    for line in _lines(table):
        print(line, flush=True)
        lines.append(line)
    if page is None:
        return
    if _not_installed:  # The page's figures for that peer would be lost.
        print(f"  (not written, for lack of {', '.join(sorted(_not_installed))})", file=sys.stderr)
        return
    before, after = _around(page, table.name)
    with replacing(page) as draft:
        draft.write_text("\n".join([before, "", *lines, "", after]), encoding="utf-8", newline="\n")
