"""k-means."""

from harness import Table, best_time, duration, isolated, ratio, require_equal
from inputs import clusters, shape_label

N_STEPS = 10


def fit(library, n, d, k, kind):
    if library == "emkit":
        from emkit import KMeans
    else:
        from sklearn.cluster import KMeans
    X, means = clusters(n, d, k, apart=4 if kind == "steps" else 8)
    steps = {"init": means, "n_init": 1, "tol": 0, "max_iter": N_STEPS}
    settings = {"steps": steps, "one start": {"n_init": 1}, "default": {}}[kind] | {"random_state": 0}
    seconds, model = best_time(lambda: KMeans(k, **settings).fit(X))
    seconds /= model.n_iter_ if kind == "steps" else 1
    return seconds, model.inertia_, best_time(lambda: model.predict(X), 0.3)[0]


def row(*case):
    (ours, theirs), single, default = (
        [isolated(fit, library, *case, kind) for library in ("emkit", "scikit-learn")]
        for kind in ("steps", "one start", "default")
    )
    require_equal(ours[1], theirs[1], "scikit-learn")
    fits = (f"{ratio(peer[0], own[0])}, {own[1] / peer[1] - 1:+.2%}" for own, peer in (single, default))
    return duration(ours[0]), ratio(theirs[0], ours[0]), ratio(theirs[2], ours[2]), *fits


HEADER = ["rows x d, k", "emkit's step", "step", "predict", "n_init=1, emkit's inertia", "default fit, emkit's inertia"]
CASES = [(1_000_000, 2, 8), (200_000, 32, 64), (300_000, 9, 5), (20_000, 200, 20), (500, 4, 3)]
TABLES = [Table("k-means", HEADER, CASES, row, shape_label)]
