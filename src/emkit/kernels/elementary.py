"""exp and log on vectors, to within a few units in the last place. The C library's take one number at a time."""

import math
from typing import Any

from emkit.kernels.compiler import part
from emkit.kernels.vectors import (
    exponent_bits,
    fraction_bits,
    if_greater,
    into_exponent,
    with_exponent_of_2_52,
    with_exponent_of_one,
)

# log 2 in two parts, the first so short that its product with any exponent is exact.
_LOG_2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
_LOG_2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_LOG2_E = 1 / math.log(2)
_SQRT_2 = math.sqrt(2)
_ROUNDER = 1.5 * 2**52 + 1023  # Adding it leaves a rounded, biased exponent in the lowest bits.
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))


@part
def exp(x: Any) -> Any:
    """For -708 < x < 709; elsewhere the result means nothing."""
    shifted = x * _LOG2_E + _ROUNDER
    power_of_2 = shifted - _ROUNDER
    rest = x - power_of_2 * _LOG_2_HIGH - power_of_2 * _LOG_2_LOW
    series = rest * _EXP_SERIES[0] + _EXP_SERIES[1]
    for term in range(2, len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[term]
    return series * into_exponent(shifted)


@part
def log(x: Any) -> Any:
    """For positive, normal x, by log m = 2 atanh((m - 1) / (m + 1)) with m near 1."""
    power_of_2 = with_exponent_of_2_52(exponent_bits(x)) - (2.0**52 + 1023)
    mantissa = with_exponent_of_one(fraction_bits(x))
    power_of_2 = if_greater(mantissa, _SQRT_2, power_of_2 + 1.0, power_of_2)
    mantissa = if_greater(mantissa, _SQRT_2, mantissa * 0.5, mantissa)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = square * _ATANH_SERIES[0] + _ATANH_SERIES[1]
    for term in range(2, len(_ATANH_SERIES)):
        series = series * square + _ATANH_SERIES[term]
    return power_of_2 * _LOG_2_HIGH + (series * ratio + power_of_2 * _LOG_2_LOW)
