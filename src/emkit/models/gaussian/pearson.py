"""Pearson's (1894) method of moments for two Gaussians: five moments, and an equation of the ninth degree."""

import numpy as np

from emkit.arrays import Array, Params
from emkit.errors import FitError


def moment_solutions(x: Array, weights: Array) -> list[Params]:
    """Every mixture of two Gaussians with the first five moments of x, the most likely first."""
    mean = np.average(x, weights=weights)
    sd = np.sqrt(np.average((x - mean) ** 2, weights=weights))
    z = (x - mean) / (sd or 1)
    m3, m4, m5 = (np.average(z**power, weights=weights) for power in (3, 4, 5))
    products = _mean_products(m3, m4 - 3, m5 - 10 * m3) if sd else np.empty(0)
    solutions = [solution for product in products if (solution := _solution(product, m3, m4, m5))]
    if not solutions:
        raise FitError("No mixture of two Gaussians with different means has the first five moments of these data.")

    def log_likelihood(solution: tuple[Array, Array, Array]) -> float:
        mixing, means, variances = solution
        joint = np.log(mixing / np.sqrt(variances)) - (z[:, None] - means) ** 2 / variances / 2
        return float(weights @ np.logaddexp.reduce(joint, axis=1))

    return [
        {"weights": mixing, "means": (mean + sd * means)[:, None], "covariances": (sd**2 * variances)[:, None, None]}
        for mixing, means, variances in sorted(solutions, key=log_likelihood, reverse=True)
    ]


def _mean_products(k3: float, k4: float, k5: float) -> Array:
    """The nonic, in the cumulants. Its unknown is the product of the two centred means, and so is negative."""
    roots = np.roots([
        24, 0, 84 * k4, 36 * k3**2, 90 * k4**2 + 72 * k3 * k5, 444 * k3**2 * k4 - 18 * k5**2,
        288 * k3**4 - 108 * k3 * k4 * k5 + 27 * k4**3, -63 * k3**2 * k4**2 - 72 * k3**3 * k5,
        -96 * k3**4 * k4, -24 * k3**6,
    ])  # fmt: skip
    return roots.real[(np.abs(roots.imag) < 1e-9) & (roots.real < -1e-9)]


def _solution(product: float, m3: float, m4: float, m5: float) -> tuple[Array, Array, Array] | None:
    p = product
    k4 = m4 - 3
    k5 = m5 - 10 * m3
    denominator = p * (2 * p**3 + 3 * k4 * p + 4 * m3**2) or np.nan
    total = (-8 * m3 * p**3 + 3 * k5 * p**2 + 6 * m3 * k4 * p + 2 * m3**3) / denominator
    means = (total + np.array([-1, 1]) * np.sqrt(total**2 - 4 * p)) / 2
    mixing = np.array([means[1], -means[0]]) / (means[1] - means[0])
    variances = 1 + p - (m3 / p + total) / 3 * means
    fourth = mixing @ (means**4 + 6 * means**2 * variances + 3 * variances**2)
    return (mixing, means, variances) if (variances > 0).all() and abs(fourth - m4) < 1e-6 * m4 else None
