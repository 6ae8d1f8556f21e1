"""Each measurement runs in a process of its own, with a time-out, and one at a time."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
TIME_OUT = 300
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
PEER_PYTHON = os.environ.get("EMKIT_PEER_PYTHON", sys.executable)


def isolated(function, *arguments, python=sys.executable):
    """The function's result, or None if its library is not installed or it runs out of time."""
    module = Path(function.__code__.co_filename).stem
    program = (
        f"import json, sys, warnings, {module}; warnings.simplefilter('ignore'); "
        f"print(); print(json.dumps({module}.{function.__name__}(*json.loads(sys.argv[1]))))"
    )
    command = [python, "-c", program, json.dumps(arguments)]
    try:
        done = subprocess.run(command, cwd=HERE, env=ENVIRONMENT, capture_output=True, text=True, timeout=TIME_OUT)
    except subprocess.TimeoutExpired:
        print(f"  ({function.__name__}{arguments} took over {TIME_OUT} s)", file=sys.stderr)
        return None
    if done.returncode and "ModuleNotFoundError" not in done.stderr:
        raise RuntimeError(f"{function.__name__}{arguments} failed:\n{done.stderr[-2000:]}")
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def in_r(package, script, *arguments):
    """The numbers that an R script prints, or None if R or the package is not installed."""
    if shutil.which("Rscript") is None:
        return None
    program = f"if (!suppressMessages(require({package}))) quit(status = 3); a <- commandArgs(TRUE); {script}"
    command = ["Rscript", "-e", program, *map(str, arguments)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=TIME_OUT - 10)
    if done.returncode == 3:
        return None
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
    return "-" if theirs is None else f"{theirs / ours:.{int(theirs / ours < 10)}f}x"


def print_table(title, header, rows):
    """As Markdown, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
