"""exp, log and the gamma function on vectors, to within a few units in the last place.

The C library's take one number at a time.
"""

import math
from typing import Any

from emkit.kernels.compiler import part
from emkit.kernels.simd import vectors
from emkit.kernels.simd.vectors import if_greater

# log 2 in two parts, the first so short that its product with any exponent is exact.
_LOG_2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
_LOG_2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_LOG2_E = 1 / math.log(2)
_SQRT_2 = math.sqrt(2)
_ROUNDER = 1.5 * 2**52 + 1023  # Adding it leaves a rounded, biased exponent in the lowest bits.
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_BERNOULLI = {14: 7 / 6, 12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}
_DIGAMMA_SERIES = tuple(number / n for n, number in _BERNOULLI.items())
_LOG_GAMMA_SERIES = tuple(number / n / (n - 1) for n, number in _BERNOULLI.items())
_HALF_LOG_2_PI = math.log(2 * math.pi) / 2


@part
def exp(x: Any) -> Any:
    """For -708 < x < 709; elsewhere the result means nothing."""
    shifted = x * _LOG2_E + _ROUNDER
    power_of_2 = shifted - _ROUNDER
    rest = x - power_of_2 * _LOG_2_HIGH - power_of_2 * _LOG_2_LOW
    return _polynomial(rest, _EXP_SERIES) * vectors.into_exponent(shifted)


@part
def log(x: Any) -> Any:
    """For positive, normal x, by log m = 2 atanh((m - 1) / (m + 1)) with m near 1."""
    power_of_2 = vectors.with_exponent_of_2_52(vectors.exponent_bits(x)) - (2.0**52 + 1023)
    mantissa = vectors.with_exponent_of_one(vectors.fraction_bits(x))
    power_of_2 = if_greater(mantissa, _SQRT_2, power_of_2 + 1.0, power_of_2)
    mantissa = if_greater(mantissa, _SQRT_2, mantissa * 0.5, mantissa)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(ratio * ratio, _ATANH_SERIES)
    return power_of_2 * _LOG_2_HIGH + (series * ratio + power_of_2 * _LOG_2_LOW)


@part
def _rising(x: Any) -> tuple[Any, Any]:
    """x (x + 1) ... (x + 9), and its derivative. Ten steps up, Stirling's series has all the digits."""
    product = x
    derivative = x * 0.0 + 1.0
    for step in range(1, 10):
        derivative = derivative * (x + step) + product
        product = product * (x + step)
    return product, derivative


@part
def _polynomial(x: Any, coefficients: Any) -> Any:
    value = x * coefficients[0] + coefficients[1]
    for term in range(2, len(coefficients)):
        value = value * x + coefficients[term]
    return value


@part
def digamma(x: Any) -> Any:
    """For 1e-300 < x < 1e30."""
    product, derivative = _rising(x)
    inverse = 1.0 / (x + 10.0)
    series = inverse * (0.5 + inverse * _polynomial(inverse * inverse, _DIGAMMA_SERIES))
    return log(x + 10.0) - series - derivative / product


@part
def log_gamma(x: Any) -> Any:
    """For 1e-300 < x < 1e30."""
    inverse = 1.0 / (x + 10.0)
    series = inverse * _polynomial(inverse * inverse, _LOG_GAMMA_SERIES) + _HALF_LOG_2_PI
    return (x + 9.5) * log(x + 10.0) - (x + 10.0) + series - log(_rising(x)[0])
