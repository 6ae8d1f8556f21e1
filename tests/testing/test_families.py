"""The coherence suite on every family: with complete rows, with gaps, and with intervals."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import emkit as em
from emkit import families as f
from emkit.families.columns import Columns
from emkit.families.loglinear import Joint
from emkit.families.stack import Stack
from emkit.testing import CHECKS, Column, Trial


def levels(*sizes):
    return [Column(j, levels=tuple(range(size))) for j, size in enumerate(sizes)]


MEANS, MATRICES = [[0, 0, 1], [6, 4, -3]], [[[1, 0.5, 0], [0.5, 2, -0.4], [0, -0.4, 1]], np.eye(3) / 2]
ITEMS = [
    [[0.8, 0.15, 0.05], [0.7, 0.3, 0], [0.1, 0.2, 0.7], [0.6, 0.3, 0.1]],
    [[0.1, 0.2, 0.7], [0.15, 0.85, 0], [0.75, 0.15, 0.1], [0.1, 0.1, 0.8]],
]
LOGISTIC = em.Density(
    lambda x, loc, scale: -(z := np.abs(x - loc) / scale) - 2 * np.log1p(np.exp(-z)) - np.log(scale),
    {"loc": em.Real(), "scale": em.Positive()},
    log_cdf=lambda x, loc, scale: -np.logaddexp(0, (loc - x) / scale),
    draw=lambda rng, loc, scale: rng.logistic(loc, scale),
)
GEOMETRIC = em.Density(
    lambda x, p: x * np.log1p(-p) + np.log(p),
    {"p": em.Probability()},
    draw=lambda rng, p: rng.geometric(p) - 1,
    discrete=True,
)


def tables(logs):
    return softmax(logs, axis=-1)


STEPS = np.multiply.outer([[-1.2, -1, -1.5, -0.8], [1, 1.3, 0.9, 1.1]], range(3)) + np.array([0, 0.4, 0])
CELLS = np.indices((2, 3, 2, 2, 2)).reshape(5, -1)
LINKED = np.array([[-1.5] * 5, [1.2] * 5]) @ CELLS + 0.6 * (CELLS[0] - 0.5) * (CELLS[1] - 1)
FAMILIES = {
    "gaussian": (f.Gaussian(), {"means": [0, 6], "covariances": [1, 2]}, 1),
    "gaussian-tied": (f.Gaussian("tied"), {"means": [0, 6], "covariances": [2, 2]}, 1),
    "gaussian-full": (f.Gaussian(), {"means": MEANS, "covariances": MATRICES}, 3),
    "gaussian-diag": (f.Gaussian("diag"), {"means": MEANS, "covariances": [[1, 2, 1], [0.5, 1, 3]]}, 3),
    "t": (f.StudentT(), {"means": [0, 9], "scale_matrices": [1, 2], "df": [4, 4]}, 1),
    "t-separate": (f.StudentT("separate"), {"means": MEANS, "scale_matrices": MATRICES, "df": [3, 6]}, 3),
    "t-fixed": (f.StudentT(5, "diag"), {"means": MEANS, "scale_matrices": np.ones((2, 3)), "df": [5, 5]}, 3),
    "lognormal": (f.Lognormal(), {"log_means": [0, 3], "log_covariances": [0.3, 0.2]}, 1),
    "lognormal-full": (f.Lognormal(), {"log_means": MEANS, "log_covariances": MATRICES}, 3),
    "exponential": (f.Exponential(), {"means": [1, 30]}, 1),
    "exponential-3": (f.Exponential(), {"means": [[1, 2, 9], [12, 30, 1]]}, 3),
    "gamma": (f.Gamma(), {"shapes": [3, 40], "scales": [1, 0.5]}, 1),
    "weibull": (f.Weibull(), {"shapes": [1.5, 6], "scales": [1, 8]}, 1),
    "beta": (f.Beta(), {"alphas": [2, 30], "betas": [12, 8]}, 1),
    "von_mises": (f.VonMises(), {"mean_angles": [[3.1, 0.5], [0, -2]], "concentrations": [[9, 3], [4, 20]]}, 2),
    "von_mises_fisher": (f.VonMisesFisher(), {"directions": [[0, 0.6, 0.8], [1, 0, 0]], "concentrations": [9, 30]}, 3),
    "poisson": (f.Poisson(), {"rates": [[1, 9], [8, 2]]}, 2),
    "negative_binomial": (f.NegativeBinomial(), {"means": [[2, 30], [30, 3]], "sizes": [[2, 5], [6, 2]]}, 2),
    "binomial": (f.Binomial(12), {"probabilities": [0.2, 0.75]}, [Column(0, trials=12)]),
    "bernoulli": (f.Bernoulli(), {"probabilities": [[0.15] * 5, [0.8] * 5]}, levels(2, 2, 2, 2, 2)),
    "categorical": (f.Categorical(), {"probabilities": ITEMS}, levels(3, 2, 3, 3)),
    "ordinal": (f.Ordinal(), {"probabilities": tables(STEPS)}, levels(3, 3, 3, 3)),
    "joint": (
        Joint([[0, 1]], [False, True, False, False, False]),
        {"probabilities": tables(LINKED[:, None])},
        levels(2, 3, 2, 2, 2),
    ),
    "multinomial": (f.Multinomial(total=20), {"probabilities": [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]}, 3),
    "zero_inflated_poisson": (f.ZeroInflated(f.Poisson()), {"rates": [3, 15], "zero_probabilities": [0.2, 0.2]}, 1),
    "zero_inflated_gamma": (
        f.ZeroInflated(f.Gamma()),
        {"shapes": [5, 40], "scales": [1, 0.7], "zero_probabilities": [0.05, 0.05]},
        1,
    ),
    "own-logistic": (LOGISTIC, {"loc": [100, 180], "scale": [5, 8]}, 1),
    "own-geometric": (GEOMETRIC, {"p": [[0.6, 0.05], [0.05, 0.5]]}, 2),
    "unlike": (
        Stack([f.Exponential(), f.Gaussian()], [[0], [1]]),
        {"weights": [0.5, 0.5], "exponential.means": 1.0, "gaussian.means": 8.0, "covariances": 1.0},
        1,
    ),
    "mixed": (
        Columns([f.Gaussian("diag"), f.Poisson(), f.Bernoulli()], [[0], [2], [1]]),
        {"means": [0, 4], "covariances": [1, 1], "rates": [2, 7], "probabilities": [0.2, 0.7]},
        [Column(0), Column(1, levels=(0, 1)), Column(2)],
    ),
}
TRIALS = [
    (name, kind)
    for name, (family, _, columns) in FAMILIES.items()
    for kind in ["complete"]
    + ["gaps"] * (not family.directional)
    + ["intervals"] * (family.censorable and (columns == 1 or "diag" in name))
]


@pytest.mark.parametrize(("name", "kind"), TRIALS)
def test_family_is_coherent(name, kind):
    for check in CHECKS:
        check(Trial(*FAMILIES[name], gaps=kind == "gaps", intervals=kind == "intervals"))


def test_a_scipy_density_passes_the_public_check():
    gumbel = stats.gumbel_r
    family = em.Density(
        gumbel.logpdf, {"loc": em.Real(), "scale": em.Positive()}, draw=lambda rng, **p: rng.gumbel(**p)
    )
    assert em.testing.check_family(family, {"loc": [0, 10], "scale": [1, 1.5]}) is None
