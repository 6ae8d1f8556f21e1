"""How often 95% Wald intervals cover the truth, in seeded fits of two bivariate Gaussians to 500 rows.

It fails if any coverage is outside 93-97%.
"""

import numpy as np
from harness import Table

import emkit as em

N_ROWS, LEVEL, ACCEPTED = 500, 0.95, (0.93, 0.97)
TRUTH = {
    "weights": np.array([0.4, 0.6]),
    "means": np.array([[0.0, 0.0], [3.5, 2.5]]),
    "covariances": np.array([[[1.0, 0.3], [0.3, 0.8]], [[1.2, -0.4], [-0.4, 1.0]]]),
}


def draw(rng):
    labels = rng.choice(len(TRUTH["weights"]), N_ROWS, p=TRUTH["weights"])
    roots = np.linalg.cholesky(TRUTH["covariances"])[labels]
    return TRUTH["means"][labels] + np.einsum("nij,nj->ni", roots, rng.normal(size=roots.shape[:2]))


def covered(seed):
    model = em.GaussianMixture(2, random_state=seed, n_jobs=1).fit(draw(np.random.default_rng(seed)))
    return {
        f"{name}{list(index)}": lower[index] <= TRUTH[name][index] <= upper[index]
        for name, (lower, upper) in model.conf_int(LEVEL).items()
        for index in np.ndindex(lower.shape)
        if name != "covariances" or index[1] <= index[2]
    }


def row(n_fits):
    fits = [covered(seed) for seed in range(n_fits)]
    coverage = {name: np.mean([fit[name] for fit in fits]) for name in fits[0]}
    if outside := {name: share for name, share in coverage.items() if not ACCEPTED[0] <= share <= ACCEPTED[1]}:
        raise AssertionError(f"The coverage is outside {ACCEPTED}: {outside}.")
    return f"{min(coverage.values()):.1%}", f"{max(coverage.values()):.1%}"


HEADER = ["fits", "lowest coverage", "highest coverage"]
TABLES = [Table("intervals", HEADER, [(1000,)], row, lambda n_fits: [f"{n_fits:,}"])]
