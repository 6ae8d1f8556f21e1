"""How quickly the explorer answers, and the time and size of plots and reports for a million rows."""

import io
import json
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import numpy as np
from harness import Table, duration, isolated
from inputs import clusters

N_ROWS = 1_000_000


def explorer(d, k, accelerate):
    from emkit.data.table import Table
    from emkit.explorer.sample import Sample
    from emkit.explorer.server import server

    listening, address = server(Sample.of(Table(clusters(10_000, d, 3)[0]), ""))
    threading.Thread(target=listening.serve_forever, daemon=True).start()
    rules, position, times = {"k": k, "assignment": "soft", "accelerate": accelerate, "guard": False}, None, []
    for action in ["first", *"em" * 12]:
        body = json.dumps({"action": action, "rules": rules, "position": position}).encode()
        request = urllib.request.Request(f"{address}act", body, {"Content-Type": "application/json"})
        start = time.perf_counter()
        position = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))["position"]
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:])), max(times[1:])


def pictures(name):
    import emkit as em

    X = clusters(N_ROWS, {"histogram": 1, "ellipses": 2, "pairs": 6, "states": 1, "band": 2}[name], 3)[0]
    if name == "band":
        model = em.MixtureOfExperts(3, gate=True, random_state=0).fit(X[:, :1], X[:, 1])
    else:
        model = (em.HMM if name == "states" else em.GaussianMixture)(3, random_state=0).fit(X)
    start = time.perf_counter()
    np.ravel(model.plot())[0].figure.savefig(io.BytesIO())
    middle = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        model.report(path := Path(folder) / "report.html")
        return middle - start, time.perf_counter() - middle, path.stat().st_size


def explorer_row(*case):
    return map(duration, isolated(explorer, *case))


def pictures_row(name):
    plot, report, size = isolated(pictures, name)
    return duration(plot), duration(report), f"{size / 1e3:.0f} kB"


TABLES = [
    Table(
        "explorer",
        ["columns", "k", "accelerated", "median", "longest"],
        [(1, 2, False), (2, 3, False), (2, 6, False), (1, 4, True)],
        explorer_row,
    ),
    Table(
        "pictures",
        ["kind", "plot, with Matplotlib's import", "report, with errors", "its size"],
        [(name,) for name in ("histogram", "ellipses", "pairs", "states", "band")],
        pictures_row,
    ),
]
