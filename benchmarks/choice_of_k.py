"""How often the default choice finds the true number of components, in seeded simulations of many kinds."""

import tempfile
from pathlib import Path

import numpy as np
from harness import Table, in_r, isolated

N_SIMULATIONS, COUNTS = 100, range(1, 8)
STRUCTURES = ["spherical", "diag", "tied", "full"]


def simulation(seed):
    rng = np.random.default_rng([2027, seed])
    n, d, k = rng.choice([150, 300, 600, 1500]), rng.choice([1, 2, 3, 5]), rng.integers(1, 6)
    kind, apart = rng.choice(STRUCTURES), rng.uniform(2.5, 6)
    means = rng.normal(size=(k, d))
    gaps = np.linalg.norm(means[:, None] - means, axis=2) + np.diag([np.inf] * k)
    means *= apart / gaps.min() if k > 1 else 0
    roots = rng.uniform(0.5, 1.4, (k, 1, 1 if kind == "spherical" else d)) * np.eye(d)
    if kind in ("tied", "full"):
        roots = np.linalg.qr(rng.normal(size=(k, d, d)))[0] @ roots
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 6)))
    noise = roots[labels * (kind != "tied")] @ rng.normal(size=(n, d, 1))
    return means[labels] + noise[:, :, 0], int(k)


def emkit(seed, all_structures):
    import emkit as em
    from emkit.families.gaussian import STRUCTURES as CODES

    X, _ = simulation(seed)
    structures = ["tied", "full"] if X.shape[1] == 1 else CODES if all_structures else STRUCTURES
    return em.select(
        em.GaussianMixture(random_state=0), X, n_components=COUNTS, covariance_type=structures
    ).best_params_["n_components"]


def scikit_learn(seed, _):
    from sklearn.mixture import GaussianMixture

    X, _ = simulation(seed)
    return min(
        (GaussianMixture(k, covariance_type=name, random_state=0).fit(X).bic(X), k)
        for k in COUNTS
        for name in STRUCTURES
    )[1]


def mclust(seed, _):
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "rows"), simulation(seed)[0])
        chosen = in_r("mclust", f"cat(Mclust(read.table(a[1]), G = 1:{COUNTS[-1]}, verbose = FALSE)$G)", path)
    return chosen[0]


def choices(library, n_structures, first):
    choose = {"emkit": emkit, "scikit-learn": scikit_learn, "mclust": mclust}[library]
    return [choose(seed, n_structures > len(STRUCTURES)) for seed in range(first, first + 20)]


def row(library, n_structures):
    batches = [isolated(choices, library, n_structures, first) for first in range(0, N_SIMULATIONS, 20)]
    if None in batches:
        return "-", "-", "-"
    errors = np.concatenate(batches) - [simulation(seed)[1] for seed in range(N_SIMULATIONS)]
    return np.sum(errors == 0), np.sum(errors < 0), np.sum(errors > 0)


CASES = [("emkit", 14), ("mclust", 14), ("emkit", 4), ("scikit-learn", 4)]
TABLES = [Table("choice-of-k", ["library", "structures", "true k", "too few", "too many"], CASES, row)]
