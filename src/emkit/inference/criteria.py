"""Information criteria. Smaller is better."""

import math


def aic(log_likelihood: float, n_parameters: float) -> float:
    return -2 * log_likelihood + 2 * n_parameters


def bic(log_likelihood: float, n_parameters: float, n: float) -> float:
    return -2 * log_likelihood + n_parameters * math.log(n)
