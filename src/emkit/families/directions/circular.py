"""The von Mises family, for angles in radians."""

from typing import Any

import numpy as np
from scipy.special import i0e, i1e
lazy from scipy.stats import vonmises

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.abilities import Collapse, RowCounts
from emkit.families.defaults import Profile
from emkit.families.gaussian import rounding
from emkit.families.gaussian.degeneracy import narrow_on_few_rows, spike_on_few_rows
from emkit.families.univariate.exponential_family import ExponentialFamily
from emkit.parameters import Constraint, Positive, Real

_LEAST_CONCENTRATION = 1e-8
_MOST_CONCENTRATION = 1e8  # The mean cosine then has eight digits left to tell it from 1.
_LARGE = 1e3  # From this concentration on, the series for the mean cosine is better than Newton's method.
_TURN = 2 * np.pi


def wrapped(angles: Array, about: Array | float = 0.0) -> Array:
    """Within half a turn of `about`."""
    return angles - _TURN * np.round((angles - about) / _TURN)


def _mean_cosine(concentrations: Array) -> Array:
    return i1e(concentrations) / i0e(concentrations)


def _concentration(cosines: Array) -> Array:
    """The inverse of `_mean_cosine`."""
    variances = np.maximum(1 - cosines, 0.1 / _MOST_CONCENTRATION)
    cosines = np.maximum(cosines, _LEAST_CONCENTRATION / 10)
    kappa = np.minimum(cosines * (2 - cosines**2) / (variances * (1 + cosines)), _LARGE)
    for _ in range(4):
        found = _mean_cosine(kappa)
        kappa = np.minimum(kappa - (found - cosines) / (1 - found / kappa - found**2), _LARGE)
    return np.where(kappa < _LARGE, kappa, 1 / (2 * variances) + 1 / 4 + 3 * variances / 8)


class _Angles(Real):
    """A large change is one radian, wherever on the circle."""

    @property
    def signed(self) -> Array:
        return np.zeros(self.shape, bool)

    def scale(self, value: Array) -> Array:
        return np.ones(np.shape(value))


class VonMises(ExponentialFamily):
    """Angles in radians, with `mean_angles` between -pi and pi, and `concentrations`.

    The data may be from -pi to pi or from 0 to 2 pi. A concentration near 0 is the uniform distribution, and a large
    one is like a Gaussian whose variance is one over it.
    """

    name = "von_mises"
    support = "angles in radians, between -2 pi and 2 pi"
    rotates = True

    def allows(self, values: Array) -> Array:
        return np.abs(values) < 6.3  # A whole turn, rounded up.

    def constraints(self) -> dict[str, Constraint]:
        concentrations = Positive(self.shape, floor=_LEAST_CONCENTRATION, ceiling=_MOST_CONCENTRATION)
        return {"mean_angles": _Angles(self.shape), "concentrations": concentrations}

    def initial(self) -> Params:
        return {"mean_angles": self.filled(0.0), "concentrations": self.filled(1.0)}

    def units(self, params: Params) -> Params:
        kappa = params["concentrations"]
        return {"mean_angles": np.minimum((kappa * _mean_cosine(kappa) + 1e-300) ** -0.5, 100)}

    def ceilings(self, params: Params) -> Params:
        floor = rounding.floor(self.columns, self.n_components)
        return {"concentrations": self.filled(1 / np.maximum(floor, 1 / _MOST_CONCENTRATION))}

    def terms(self, x: Array, trials: Array | None) -> tuple[list[Array], Array | float]:
        return [np.cos(x), np.sin(x)], -np.log(_TURN)

    def natural(self, mean_angles: Array, concentrations: Array) -> tuple[list[Array], Array]:
        log_partition = np.log(i0e(concentrations)) + concentrations
        return [concentrations * np.cos(mean_angles), concentrations * np.sin(mean_angles)], log_partition

    def estimate(self, averages: Array, params: Params) -> Params:
        # A mean that crosses pi goes on beyond it, as a step of a whole turn would mislead the acceleration.
        angles = wrapped(np.arctan2(averages[1], averages[0]), params["mean_angles"])
        angles = self.parameters["mean_angles"].impose(angles)
        kappa = _concentration(averages[0] * np.cos(angles) + averages[1] * np.sin(angles))
        most = self.ceilings(params)["concentrations"]
        return {"mean_angles": angles, "concentrations": np.clip(kappa, _LEAST_CONCENTRATION, most)}

    def slopes(self, sums: Array, exposures: Array, mean_angles: Array, concentrations: Array) -> Params:
        cosines = np.cos(mean_angles)
        sines = np.sin(mean_angles)
        return {
            "mean_angles": concentrations * (sums[1] * cosines - sums[0] * sines),
            "concentrations": sums[0] * cosines + sums[1] * sines - exposures * _mean_cosine(concentrations),
        }

    def reported(self, params: Params, reference: Params | None = None) -> Params:
        """Bring the mean angles within half a turn of zero, or of the reference's.

        Parameters
        ----------
        params, reference : dict

        Returns
        -------
        dict
        """
        angles = wrapped(params["mean_angles"], reference["mean_angles"] if reference else 0.0)
        return params | {"mean_angles": self.parameters["mean_angles"].impose(angles)}

    def cdf(self, x: Array, mean_angles: Array, concentrations: Array) -> Array:
        """Evaluate the distribution function.

        Parameters
        ----------
        x, mean_angles, concentrations : ndarray

        Returns
        -------
        ndarray
            The probability of an angle between -pi and x.
        """
        return vonmises.cdf(wrapped(x), concentrations, mean_angles) - vonmises.cdf(-np.pi, concentrations, mean_angles)

    def draw(self, rng: np.random.Generator, mean_angles: Array, concentrations: Array) -> Array:
        return rng.vonmises(mean_angles, concentrations)

    def features(self, rows: Rows) -> Array:
        return np.nan_to_num(np.c_[np.cos(rows.numbers), np.sin(rows.numbers)])

    def location(self, params: Params) -> Array:
        return wrapped(params["mean_angles"])

    def profile(self, params: Params) -> Profile:
        return self.by_column({"mean angle": params["mean_angles"], "concentration": params["concentrations"]})

    def expected(self, params: Params, rows: Rows, component: int) -> Array:
        return np.broadcast_to(params["mean_angles"][component], rows.values.shape)

    def impute(self, params: Params, rows: Rows, responsibilities: Array, rng: np.random.Generator | None) -> Array:
        """Fill each gap with a draw or, without a generator, with the direction of the mean on the circle."""
        if rng is not None:
            return super().impute(params, rows, responsibilities, rng)
        resultants = _mean_cosine(params["concentrations"]) * np.exp(1j * params["mean_angles"])
        return np.angle(responsibilities.T @ resultants)

    def widths(self, params: Params, stats: Any, counts: Array) -> Array:
        return 1 / (params["concentrations"] + 3 / np.pi**2)  # At 0, the variance of the uniform.

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        variances = self.widths(params, stats, counts)
        judged = self.parameters["concentrations"].free.any(axis=1)
        for c in np.flatnonzero(judged & (variances < 2 / _MOST_CONCENTRATION).any(axis=1)).tolist():
            return c, f"rests on {count_rows()[c]:.0f} rows, which all have the same angle"
        if self.n_components == 1:
            return None
        floor = rounding.rounding_variances(self.columns)
        if (variances < rounding.SPIKE * floor).any() and (
            found := spike_on_few_rows(variances / floor, 1 / floor, count_rows(), 2, judged)
        ):
            return found
        return narrow_on_few_rows(
            (variances / rounding.of_others(variances, counts)).min(axis=1), count_rows, 2, judged
        )
