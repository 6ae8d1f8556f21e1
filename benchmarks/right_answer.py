"""Whether the default choice holds: on samples with and without groups, and on held-out rows of real tables."""

import json
import tempfile
from pathlib import Path

import numpy as np
from harness import HERE, NotInstalledError, Table, in_r, isolated

TABLES_AT = HERE.parents[1] / "shared" / "tables"
N_SAMPLES = 100
BATCH = 20
NAMES = ["attitude", "trees", "mtcars", "swiss", "rock", "usarrests"]
LARGER = ["cats", "diabetes", "iris", "glass", "penguins", "boston", "biopsy", "vehicle"]
LABELLED = [name for name in LARGER if name != "boston"]


def mixing(rng, d):
    """Correlates the columns, and gives them units from 0.01 to 100."""
    if rng.random() < 1 / 3:
        rho = rng.uniform(0.3, 0.8)
        return np.linalg.cholesky(rho + (1 - rho) * np.eye(d)).T * 10 ** rng.uniform(-2, 2, d)
    return (rng.normal(size=(d, d)) + np.eye(d)) * 10 ** rng.uniform(-2, 2, d)


def one_gaussian(seed):
    rng = np.random.default_rng([1, seed])
    d = rng.integers(2, 11)
    return rng.normal(size=(rng.choice([25, 30, 40, 50, 100, 200]), d)) @ mixing(rng, d), 1


def one_skewed_group(seed):
    rng = np.random.default_rng([3, seed])
    d = rng.integers(1, 6)
    mixed = mixing(rng, d)
    correlating = mixed / np.linalg.norm(mixed, axis=0) if seed % 2 else np.eye(d)
    normal = rng.normal(size=(500, d)) @ correlating
    if seed % 3 == 0:
        return np.exp(rng.uniform(0.5, 1) * normal), 1
    if seed % 3 == 1:
        return rng.gamma(rng.uniform(1.5, 3), size=(500, d)) @ correlating, 1
    return normal / np.sqrt(rng.chisquare(4, (500, 1)) / 4), 1


def small_groups(seed):
    """In a triangle or in a line. They are round in half of the samples, and correlated in the others."""
    rng = np.random.default_rng([2, seed])
    k = int(rng.integers(2, 4))
    d = rng.integers(2, 5)
    means = np.zeros((3, d))
    means[1:, :2] = [(5, 0), (2.5, 4.33) if seed % 4 < 2 else (10, 0)]
    rows = rng.normal(size=(20 * k, d)) + means[:k].repeat(20, axis=0)
    return rows @ (mixing(rng, d) if seed % 2 else np.linalg.qr(rng.normal(size=(d, d)))[0]), k


SAMPLES = {
    "One Gaussian; 25 to 200 rows of 2 to 10 columns": one_gaussian,
    "One lognormal, gamma or t(4) group; 500 rows of 1 to 5 columns": one_skewed_group,
    "Two or three groups of 20 rows, 5 deviations apart; 2 to 4 columns": small_groups,
}


def n_groups(library, X, merging):
    if library == "emkit":
        import emkit as em

        model = em.cluster(X, random_state=0).best_estimator_
        return len(set(model.clusters_)) if merging else model.n_components
    if library == "mclust":
        with tempfile.TemporaryDirectory() as folder:
            np.savetxt(path := Path(folder, "rows"), X)
            return in_r("mclust", "cat(Mclust(read.table(a[1]), verbose = FALSE)$G)", path)[0]
    from sklearn.mixture import GaussianMixture

    grid = [(k, name) for k in range(1, 10) for name in ("spherical", "diag", "tied", "full")]
    return min((GaussianMixture(k, covariance_type=name, random_state=0).fit(X).bic(X), k) for k, name in grid)[1]


def n_right(library, kind, first):
    """One Gaussian must get one component. Otherwise it is the clusters that count."""
    samples = map(SAMPLES[kind], range(first, first + BATCH))
    return sum(n_groups(library, X, merging=SAMPLES[kind] is not one_gaussian) == k for X, k in samples)


def samples_row(kind):
    for library in ("emkit", "mclust", "scikit-learn"):
        counts = [isolated(n_right, library, kind, first) for first in range(0, N_SAMPLES, BATCH)]
        yield "-" if None in counts else sum(counts)


def table(name):
    """Its columns, its labels, and the figures that were recorded for the peers."""
    import pandas as pd

    if not TABLES_AT.is_dir():
        raise NotInstalledError("../shared/tables")
    frame = pd.read_csv(TABLES_AT / f"{name}.csv")
    peers = json.loads((TABLES_AT / "peers.json").read_text())[name]
    return frame.drop(columns="label", errors="ignore"), frame.get("label"), peers


def held_out(name):
    """The whole choice is made afresh without each third of the rows, which are then spread over their step."""
    import emkit as em
    from emkit.families.gaussian import STRUCTURES

    frame, _, peers = table(name)
    X = frame.to_numpy(float)
    step = np.array([np.diff(np.unique(column)).min() for column in X.T])
    spread = X + step * np.random.default_rng(0).uniform(-0.5, 0.5, X.shape)
    fold = np.arange(len(X)) % 3
    scores = []
    for own in range(3 if len(X) <= 250 else 1):
        grid = {"n_components": range(1, 10), "covariance_type": STRUCTURES}
        model = em.select(em.GaussianMixture(random_state=0), X[fold != own], **grid).best_estimator_
        scores.append(model.score(spread[fold == own]))
    others = [peers[tool]["held_out"] for tool in ("emkit_02495c6", "mclust", "scikit_learn")]
    gains = np.array([np.mean(scores), *others]) - peers["one_gaussian"]["held_out"]
    return [len(X), *(f"{gain:+,.{2 if gain > -100 else 0}f}" for gain in gains)]


def agreement(names):
    from sklearn.metrics import adjusted_rand_score

    import emkit as em

    indices = []
    for X, labels, peers in map(table, names):
        found = em.cluster(X, random_state=0).best_estimator_.predict_cluster(X)
        others = [peers[tool]["ari"] for tool in ("emkit_02495c6", "mclust", "scikit_learn")]
        indices.append([adjusted_rand_score(labels, found), *others])
    return [f"{index:.2f}" for index in np.mean(indices, axis=0)]


TOOLS = ["emkit", "plain BIC", "mclust", "scikit-learn"]
TABLES = [
    Table("right-count", ["sample", "emkit", "mclust", "scikit-learn"], [(kind,) for kind in SAMPLES], samples_row),
    Table(
        "held-out",
        ["table", "rows", *TOOLS],
        [(name,) for name in NAMES + LARGER],
        lambda name: isolated(held_out, name) or ["-"] * 5,
    ),
    Table(
        "agreement",
        ["table", *TOOLS],
        [(name,) for name in (*LABELLED, "mean")],
        lambda name: isolated(agreement, LABELLED if name == "mean" else [name]) or ["-"] * 4,
    ),
]
