"""The von Mises-Fisher density's constant, whose Bessel function overflows or underflows in many dimensions."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial

from emkit.arrays import Array

_ASYMPTOTIC_FROM = 50.0  # Of hypot(order, concentration).
_N_ASYMPTOTIC = 9
_N_POWERS = 80
_SECANT_STEPS = 12


@cache
def _debye_coefficients() -> Array:
    """Line k has those of u_k(t) / t^k, in powers of t² (DLMF 10.41.9)."""
    t = Polynomial([0, 1])
    u = Polynomial([1])
    table = np.zeros((_N_ASYMPTOTIC, _N_ASYMPTOTIC))
    for k in range(_N_ASYMPTOTIC):
        table[k, : k + 1] = u.coef[k::2]
        u = t**2 * (1 - t**2) * u.deriv() / 2 + ((1 - 5 * t**2) * u).integ() / 8
    return table


def log_peak(concentrations: Array, d: int) -> Array:
    """The log-density in the mean direction. It is analytic, and takes complex numbers."""
    order = d / 2 - 1
    result = np.empty_like(concentrations)
    is_large = np.hypot(order, concentrations.real) >= _ASYMPTOTIC_FROM

    kappa = concentrations[is_large]
    r = np.sqrt(order**2 + kappa**2)
    powers = np.arange(_N_ASYMPTOTIC)
    series = ((1 / r[:, None]) ** powers @ _debye_coefficients() * (order / r[:, None]) ** (2 * powers)).sum(axis=1)
    result[is_large] = order * np.log(order + r) + np.log(2 * np.pi * r) / 2 - np.log(series) - order**2 / (r + kappa)

    kappa = concentrations[~is_large]
    j = np.arange(1, _N_POWERS)
    series = 1 + np.cumprod(kappa[:, None] ** 2 / (4 * j * (order + j)), axis=1).sum(axis=1)
    result[~is_large] = order * math.log(2) + math.lgamma(order + 1) - np.log(series) + kappa
    return result - (order + 1) * math.log(2 * math.pi)


def circular_variance(concentrations: Array, d: int) -> Array:
    """One less the mean cosine with the mean direction. It is the slope of `log_peak`, found here by a complex step."""
    step = 1e-30 * (1 + concentrations)
    return log_peak(concentrations + 1j * step, d).imag / step


def concentration(variances: Array, d: int) -> Array:
    """The inverse of `circular_variance`. The log-odds of that are nearly linear in the log of the concentration."""
    cosines = 1 - variances

    def error(logs: Array) -> Array:
        found = circular_variance(np.exp(logs), d)
        return np.log((1 - found) / found * variances / cosines)

    logs = np.log(cosines * (d - cosines**2) / (variances * (1 + cosines)))  # Banerjee's approximation.
    errors = error(logs)
    slopes = np.ones_like(logs)
    for _ in range(_SECANT_STEPS):
        steps = -errors / slopes
        logs = logs + steps
        if (np.abs(steps) * cosines < 1e-13).all():
            break
        before = errors
        errors = error(logs)
        slopes = np.clip((errors - before) / np.where(steps, steps, 1), 0.5, 2)
    return np.exp(logs)
