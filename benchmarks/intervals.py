"""How often 95% Wald intervals cover the truth, in seeded fits of two bivariate Gaussians to 500 rows.

Usage: python benchmarks/intervals.py [number of fits]. It exits with 1 if any coverage is outside 93-97%.
"""

import sys

import numpy as np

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


def main(n_fits=1000):
    fits = [covered(seed) for seed in range(n_fits)]
    shares = {name: np.mean([fit[name] for fit in fits]) for name in fits[0]}
    for name, share in shares.items():
        print(f"{name:22}{share:7.1%}")
    print(f"{n_fits:,} fits; the simulation's own standard error is {np.sqrt(LEVEL * (1 - LEVEL) / n_fits):.1%}.")
    return not all(ACCEPTED[0] <= share <= ACCEPTED[1] for share in shares.values())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
