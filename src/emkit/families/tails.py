"""Log-probabilities of tails and intervals, which stay accurate where the probabilities themselves underflow."""

from collections.abc import Callable

import numpy as np
from scipy import special

from emkit.arrays import Array

_UNDERFLOW = 1e-280
_DEPTH = 60  # Of the continued fractions, which are used only far out, where they settle in a few terms.


def log_one_minus_exp(x: Array) -> Array:
    return np.where(x > -0.7, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def log_between(
    lower: Array,
    upper: Array,
    log_cdf: Callable[[Array], Array],
    log_sf: Callable[[Array], Array],
    log_pdf: Callable[[Array], Array],
) -> Array:
    """As a difference of whichever tails are the smaller, or by the density where the interval is too short."""
    with np.errstate(all="ignore"):
        below_upper = log_cdf(upper)
        above_lower = log_sf(lower)
        if not (np.isfinite(lower) & np.isfinite(upper)).any():
            return np.minimum(below_upper, above_lower)
        from_below = below_upper < above_lower
        whole = np.where(from_below, below_upper, above_lower)
        log_ratio = np.minimum(np.where(from_below, log_cdf(lower), log_sf(upper)) - whole, 0)
        result = np.where(whole == -np.inf, whole, whole + log_one_minus_exp(log_ratio))
        if (short := (log_ratio > -1e-5) & np.isfinite(upper - lower)).any():
            result = np.where(short, log_pdf(lower / 2 + upper / 2) + np.log(upper - lower), result)
    return result


def _log_or_expansion(probability: Array, expansion: Callable[..., Array], *arguments: Array) -> Array:
    result = np.log(probability)
    x = arguments[-1]
    if (far := (probability < _UNDERFLOW) & (x > 0) & (x < np.inf)).any():  # At the ends it is truly zero.
        expanded = expansion(*(argument[far] for argument in np.broadcast_arrays(*arguments)))
        result[far] = np.where(np.isnan(expanded), -np.inf, expanded)
    return result


def log_gamma_cdf(a: Array, x: Array) -> Array:
    def series(a: Array, x: Array) -> Array:
        return a * np.log(x) - x - special.gammaln(a + 1) + np.log(special.hyp1f1(1, a + 1, x))

    return _log_or_expansion(special.gammainc(a, x), series, a, x)


def log_gamma_sf(a: Array, x: Array) -> Array:
    def fraction(a: Array, x: Array) -> Array:
        rest = np.zeros_like(x)
        for i in range(_DEPTH, 0, -1):
            rest = i * (a - i) / (x + 2 * i + 1 - a + rest)
        return a * np.log(x) - x - special.gammaln(a) - np.log(x + 1 - a + rest)

    return _log_or_expansion(special.gammaincc(a, x), fraction, a, x)


def log_beta_cdf(a: Array, b: Array, x: Array) -> Array:
    def fraction(a: Array, b: Array, x: Array) -> Array:
        rest = np.zeros_like(x)
        for m in range(_DEPTH, 0, -1):
            rest = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / (1 + rest)
            rest = -(a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1)) / (1 + rest)
        return a * np.log(x) + b * np.log1p(-x) - np.log(a) - special.betaln(a, b) - np.log1p(rest)

    return _log_or_expansion(special.betainc(a, b, x), fraction, a, b, x)


def log_t_cdf(t: Array, df: Array) -> Array:
    result = np.log(special.stdtr(df, t))
    if (far := (result < -600) & np.isfinite(t)).any():
        result = np.where(far, log_beta_cdf(df / 2, np.array(0.5), df / (df + t * t)) - np.log(2), result)
    return result


def log_normal_pdf(z: Array) -> Array:
    return -(z * z + np.log(2 * np.pi)) / 2


def log_normal_between(lower: Array, upper: Array) -> Array:
    return log_between(lower, upper, special.log_ndtr, lambda z: special.log_ndtr(-z), log_normal_pdf)


def normal_moments_between(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The mean and the mean square of a standard normal that is known to lie in an interval."""
    with np.errstate(all="ignore"):
        # Mirrored so that the near end is the upper one, every density can be taken relative to that end's.
        sign = np.where(lower + upper > 0, -1.0, 1.0)
        far = np.minimum(sign * lower, sign * upper)
        near = np.maximum(sign * lower, sign * upper)
        decay = np.nan_to_num(np.exp((near - far) * (near + far) / 2))
        mills_far, mills_near = (np.sqrt(np.pi / 2) * special.erfcx(-end / np.sqrt(2)) for end in (far, near))
        at_near = 1 / (mills_near - decay * mills_far)
        mean = at_near * (decay - 1)
        square = 1 + np.nan_to_num(at_near * decay * far) - np.nan_to_num(at_near * near)
        middle = (far + near) / 2
        short = (near - far) * (1 - far) < 1e-4
        return sign * np.where(short, middle, mean), np.where(short, middle**2, square)


def quantiles_between(
    lower: Array, upper: Array, levels: Array, log_probability: Callable[[Array, Array], Array], unit: float
) -> Array:
    """Of a distribution cut down to an interval: by bisection, on a scale that reaches any magnitude."""
    origin = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0.0))
    low, high = (np.clip(np.arcsinh((end - origin) / unit), -330, 330) + 0 * levels for end in (lower, upper))
    wanted = log_probability(lower, upper) + np.log(np.minimum(levels, 1 - levels))
    for _ in range(56):
        middle = (low + high) / 2
        x = origin + unit * np.sinh(middle)
        nearer_tail = log_probability(np.where(levels < 0.5, lower, x), np.where(levels < 0.5, x, upper))
        too_low = (nearer_tail < wanted) == (levels < 0.5)
        low = np.where(too_low, middle, low)
        high = np.where(too_low, high, middle)
    return np.clip(origin + unit * np.sinh((low + high) / 2), lower, upper)


def log_beta(a: Array, b: Array) -> Array:
    """SciPy's loses digits as one argument grows, which would drown the differences that give a Newton step."""
    large = np.maximum(a, b)
    small = np.minimum(a, b)
    if not (far := large > 50).any():
        return special.betaln(a, b)

    def stirling_rest(x: Array) -> Array:
        return (1 / 12 - (1 / 360 - 1 / (1260 * x * x)) / (x * x)) / x

    result = np.empty(np.shape(far))
    result[~far] = special.betaln(large[~far], small[~far])
    large = large[far]
    small = small[far]
    ratio = small - (large - 0.5) * np.log1p(small / large) - small * np.log(large + small)
    result[far] = special.gammaln(small) + ratio + stirling_rest(large) - stirling_rest(large + small)
    return result
