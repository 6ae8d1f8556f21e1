"""Default fits: how good, and how long."""

import json
import time

import numpy as np
from harness import HERE, NotInstalledError, Table, best_time, duration, isolated, ratio
from inputs import clusters, shape

REFERENCE = HERE.parents[1] / "shared" / "reference"
SCIKIT_NAMES = {"VVV": "full", "V": "full", "EEE": "tied", "E": "tied", "VVI": "diag", "VII": "spherical"}


def _cases(kind):
    import pandas as pd

    if not REFERENCE.is_dir():
        raise NotInstalledError("../shared/reference")
    for case in json.loads((REFERENCE / "cases.json").read_text()):
        if case["model"]["type"] == kind:
            yield case, pd.read_csv(REFERENCE / case["data"])[case["columns"]].to_numpy()


def _mixture(library, k, **settings):
    if library == "emkit":
        from emkit import GaussianMixture
    else:
        from sklearn.mixture import GaussianMixture
    return GaussianMixture(k, **settings)


def real_data(library, every_structure):
    """For each case, or each that scikit-learn can fit: the mean time and the shortfalls from the best, of 10 seeds."""
    results = []
    thorough = {"n_init": 10, "tol": 1e-6, "max_iter": 1000} if library != "emkit" else {}
    for case, X in _cases("gaussian_mixture"):
        code = case["model"]["covariance"]
        if "peer_default_log_likelihood" in case and (every_structure or code in SCIKIT_NAMES):
            settings = {"covariance_type": SCIKIT_NAMES.get(code, code), **thorough}
            _mixture(library, case["model"]["k"], **settings).fit(X)
            start = time.perf_counter()
            fits = [_mixture(library, case["model"]["k"], random_state=seed, **settings).fit(X) for seed in range(10)]
            seconds, best = (time.perf_counter() - start) / 10, case.get("best_of_many_starts", case)["log_likelihood"]
            results.append((seconds, [best - fit.score(X) * len(X) for fit in fits]))
    return results


def large(library, n, d, k, apart):
    X, _ = clusters(n, d, k, apart)
    seconds, model = best_time(lambda: _mixture(library, k, random_state=0).fit(X), budget=3)
    return seconds, model.score(X) * n


def to_the_same_likelihood(n, d, k, apart, target, patience=30):
    """scikit-learn's time, with a tight tolerance and as many starts as it needs. None if it has not got there."""
    from sklearn.mixture import GaussianMixture

    X, _ = clusters(n, d, k, apart)
    GaussianMixture(k).fit(X[:1000])
    start = time.perf_counter()
    for seed in range(1000):
        model, gain = GaussianMixture(k, random_state=seed, warm_start=True, max_iter=5, tol=1e-7), np.inf
        while gain > 1e-7:
            before = getattr(model, "lower_bound_", -np.inf)
            gain = model.fit(X).lower_bound_ - before
            if model.lower_bound_ * n > target - 0.1:
                return time.perf_counter() - start
            if time.perf_counter() - start > patience:
                return None


def bic_table(name):
    import emkit as em

    case, X = next((case, X) for case, X in _cases("bic_table") if case["id"] == name)
    grid = {"n_components": case["model"]["k"], "covariance_type": case["model"]["covariance"]}
    seconds, chosen = best_time(lambda: em.select(em.GaussianMixture(random_state=0), X, **grid, criterion="bic"), 0)
    theirs = [(row, case["bic"][row["covariance_type"]][row["n_components"] - 1]) for row in chosen.rows_]
    reached = [not row["left_out"] and -row["bic"] > bic - 1e-3 for row, bic in theirs if bic is not None]
    return duration(seconds), f"{sum(reached)} of {len(reached)}"


def large_row(*case):
    ours, reached = isolated(large, "emkit", *case)
    theirs, their_reached = isolated(large, "scikit-learn", *case)
    equally = theirs if their_reached > reached - 0.1 else isolated(to_the_same_likelihood, *case, reached)
    longer = ratio(equally, ours) if equally else f"over {ratio(30, ours)}"
    return duration(ours), ratio(theirs, ours), f"{reached - their_reached:+,.1f}", longer


def real_row(library, every_structure):
    results = isolated(real_data, library, every_structure)
    if results is None:
        return "-", "-", "-"
    found = sum(np.sum(np.less(shortfalls, 0.1)) >= 9 for _, shortfalls in results)
    return len(results), found, duration(sum(seconds for seconds, _ in results))


SIZES = [(1_000_000, 2, 8), (200_000, 10, 10), (20_000, 5, 4), (30_000, 60, 5)]
TABLES = [
    Table(
        "default-fits",
        ["rows x d, k", "separation", "emkit", "scikit-learn's default", "which ends lower by", "to emkit's optimum"],
        [(*size, apart) for size in SIZES for apart in (4, 8, 25)],
        large_row,
        lambda n, d, k, apart: [shape(n, d, k), apart],
    ),
    Table(
        "real-data",
        ["fit", "cases", "best known reached from 9 of 10 seeds", "total time"],
        [("emkit", True), ("emkit", False), ("scikit-learn", False)],
        real_row,
        lambda library, _: [library if library == "emkit" else f"{library}, n_init=10, tol=1e-6"],
    ),
    Table(
        "bic-tables",
        ["table", "time", "mclust's entries reached or beaten"],
        [("faithful_bic_table",), ("iris_bic_table",)],
        lambda name: isolated(bic_table, name) or ("-", "-"),
    ),
]
