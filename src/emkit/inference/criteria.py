"""Information criteria. Smaller is better."""

import math


def aic(log_likelihood: float, n_parameters: float) -> float:
    return -2 * log_likelihood + 2 * n_parameters


def bic(log_likelihood: float, n_parameters: float, n: float) -> float:
    return -2 * log_likelihood + n_parameters * math.log(n)


def sabic(log_likelihood: float, n_parameters: float, n: float) -> float:
    """Sclove's BIC with an adjusted sample size."""
    return bic(log_likelihood, n_parameters, (n + 2) / 24)


def caic(log_likelihood: float, n_parameters: float, n: float) -> float:
    """Bozdogan's consistent AIC."""
    return bic(log_likelihood, n_parameters, n) + n_parameters


def relative_entropy(entropy: float, n: float, k: int) -> float:
    """From 0 to 1, and here larger is better. One class has none."""
    return float(1 - entropy / (n * math.log(k))) if k > 1 else math.nan
