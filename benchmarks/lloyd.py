"""k-means."""

from harness import best_time, duration, isolated, print_table, ratio, require_equal
from inputs import clusters, shape

N_STEPS = 10


def fit(library, n, d, k, default):
    if library == "emkit":
        from emkit import KMeans
    else:
        from sklearn.cluster import KMeans
    X, means = clusters(n, d, k, apart=8 if default else 4)
    settings = {"random_state": 0} if default else {"init": means, "n_init": 1, "tol": 0, "max_iter": N_STEPS}
    seconds, model = best_time(lambda: KMeans(k, **settings).fit(X))
    return seconds if default else seconds / model.n_iter_, model.inertia_, best_time(lambda: model.predict(X), 0.3)[0]


def main():
    def row(case):
        ours, theirs = (isolated(fit, library, *case, False) for library in ("emkit", "scikit-learn"))
        require_equal(ours[1], theirs[1], "scikit-learn")
        our_default, their_default = (isolated(fit, library, *case, True) for library in ("emkit", "scikit-learn"))
        steps = duration(ours[0]), ratio(theirs[0], ours[0]), ratio(theirs[2], ours[2])
        return (
            shape(*case),
            *steps,
            ratio(their_default[0], our_default[0]),
            f"{our_default[1] / their_default[1] - 1:+.2%}",
        )

    header = ["rows x d, k", "emkit's step", "step", "predict", "default fit", "emkit's default inertia"]
    cases = [(1_000_000, 2, 8), (200_000, 32, 64), (300_000, 9, 5), (20_000, 200, 20), (500, 4, 3)]
    print_table("k-means: how many times as long scikit-learn takes", header, map(row, cases))
