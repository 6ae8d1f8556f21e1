"""A response, or its logarithm, that is the linear predictor plus a scale times an error. It may be censored."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.families import lognormal
from emkit.families.abilities import Collapse, Expectation, RowCounts
from emkit.families.expansions import shapes
from emkit.families.gaussian import degeneracy, rounding
from emkit.families.regression import errors
from emkit.families.regression.family import Derivatives, Regression
from emkit.families.regression.linear import Quadratic
from emkit.families.student import df_constraint
from emkit.kernels.regression import weighted_grams
from emkit.parameters import Constraint, Metric
from emkit.parameters.floors import AT_FLOOR


class _Cells(NamedTuple):
    """Responses on the scale of the linear predictor."""

    values: Array
    """With some finite number for an interval."""
    log_jacobian: Array | float
    censored: Array
    """Which rows are intervals."""
    lower: Array
    upper: Array


class LocationScale(Regression):
    errors: errors.Errors
    logarithmic = False

    @cached_property
    def response(self) -> Column:
        """On the scale of the linear predictor."""
        return lognormal.on_log_scale(self.columns[0]) if self.logarithmic else self.columns[0]

    @property
    def typical_eta(self) -> float:
        return self.response.centre

    @property
    def origin(self) -> float:
        return self.typical_eta * self.predictors.intercept

    @property
    def unit(self) -> float:
        return self.response.spread or 1.0

    @property
    def least_scale(self) -> float:
        """It keeps the arithmetic finite. A component that comes near it fits its rows exactly."""
        return 1e-10 * self.unit + 1e-15 * abs(self.typical_eta)

    def other_constraints(self) -> dict[str, Constraint]:
        floor = rounding.floor([self.response], self.n_components)[0]
        return {"scales": self.positive("scales", floor=np.sqrt(floor))}

    def other_starts(self) -> dict[str, float]:
        return {"scales": self.unit + abs(self.typical_eta) * (not self.predictors.intercept)}

    @property
    def work_per_row(self) -> float:
        return super().work_per_row * (4 if self.columns[0].censored else 1)

    def _cells(self, rows: Rows) -> _Cells:
        return rows.derived(("response", self.logarithmic, self.origin), self._linked)

    def _linked(self, rows: Rows) -> _Cells:
        lower = rows.numbers[:, 0]
        upper = lower if rows.upper is None else rows.upper[:, 0]
        censored = np.flatnonzero(upper > lower)
        if self.logarithmic:  # Of these families only the exponential allows a zero.
            with np.errstate(divide="ignore"):
                lower = np.log(np.maximum(lower, (lower == upper) * 1e-300))
                upper = np.log(upper)
        values = lower - self.origin
        ends = (end[censored] - self.origin for end in (lower, upper))
        values[censored] = 0
        return _Cells(values, -lower if self.logarithmic else 0.0, censored, *ends)

    def log_pdf(self, eta: Array, rows: Rows, scales: Array, **shape: Array) -> Array:
        y = self._cells(rows)
        densities = self.errors.log_pdf((y.values - eta) / scales, *shape.values())
        densities -= np.log(scales) - y.log_jacobian
        if len(y.censored):
            ends = ((end - eta[:, y.censored]) / scales for end in (y.lower, y.upper))
            densities[:, y.censored] = np.fmax(self.errors.log_between(*ends, *shape.values()), -1e100)
        return densities

    def derivatives(self, eta: Array, rows: Rows, scales: Array, **shape: Array) -> Derivatives:
        y = self._cells(rows)
        z = (y.values - eta) / scales
        pull, bend = self.errors.pull(z, *shape.values())
        cross = bend * z + pull
        found = [pull.copy(), pull * z - 1, bend + 0 * z, cross, cross * z]
        if len(y.censored):
            ends = [(end - eta[:, y.censored]) / scales for end in (y.lower, y.upper)]
            for whole, own in zip(found, self._of_intervals(ends, *shape.values()), strict=True):
                whole[:, y.censored] = np.nan_to_num(own, posinf=0, neginf=0)
        rate = self.unit / scales
        return [found[0] * rate, found[1]], [[found[2] * rate**2], [found[3] * rate, found[4]]]

    def _of_intervals(self, ends: Sequence[Array], *shape: Array) -> list[Array]:
        """The same five derivatives for the log of a probability, in the location over the scale and in its log."""
        log_probability = self.errors.log_between(ends[0], ends[1], *shape)
        sums = np.zeros((5, *ends[0].shape))
        for sign, end in zip((1, -1), ends, strict=True):
            z = np.where(np.isinf(end), 0, end)
            ratio = sign * np.isfinite(end) * np.exp(np.minimum(self.errors.log_pdf(z, *shape) - log_probability, 100))
            pulled = ratio * self.errors.pull(z, *shape)[0]
            sums += [ratio, ratio * z, pulled, pulled * z, pulled * z * z]
        along, out = sums[:2]
        return [along, out, along * along - sums[2], along * (out + 1) - sums[3], out * (out + 1) - sums[4]]

    def mass(self, responsibilities: Array, weights: Array, others: Params) -> Array:
        return np.add.reduce(responsibilities, axis=1)  # A move is then measured in the component's own scale.

    def maximize(self, params: Params, stats: Quadratic) -> Params:
        stepped = super().maximize(params, stats)
        return stepped | {"scales": np.maximum(stepped["scales"], np.minimum(self.least_scale, params["scales"]))}

    def step_metric(self, params: Params, importance: Array) -> Metric:
        return super().step_metric(params, importance * self.unit / params.get("scales", self.unit))

    def mean(self, eta: Array, rows: Rows, scales: Array, **shape: Array) -> Array:
        return np.exp(eta + self.errors.log_mean_exp(scales)) if self.logarithmic else eta

    def cdf(self, y: Array, eta: Array, rows: Rows, scales: Array, **shape: Array) -> Array:
        linked = np.log(np.maximum(y, 0)) if self.logarithmic else y
        return np.exp(self.errors.log_cdf((linked - eta) / scales, *shape.values()))

    def quantile(self, levels: Array, eta: Array, scales: Array, **shape: Array) -> Array:
        linked = eta + scales * self.errors.quantile(levels, *shape.values())
        return np.exp(linked) if self.logarithmic else linked

    def draw(self, rng: np.random.Generator, eta: Array, rows: Rows, **others: Any) -> Array:
        return self.quantile(np.maximum(rng.random(eta.shape), 1e-17), eta, **others)

    def fits_exactly(self, params: Params, counts: Array) -> bool:
        return bool((params["scales"] < 100 * self.least_scale).all() and counts.min() > 2.5 * len(self.predictors))

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        constraint = self.parameters["scales"]
        scales = params["scales"]
        judged = constraint.free
        for c in np.flatnonzero(judged & (scales < 100 * self.least_scale)):
            return int(c), f"fits its {count_rows()[c]:.0f} rows exactly"
        if len(scales) == 1:
            return None
        for c in np.flatnonzero(judged & (scales * AT_FLOOR < constraint.floor)):
            return int(c), f"has a scale far below the step between the responses ({self.columns[0].step:.3g})"
        fewest = len(self.predictors) + 1
        floor = rounding.rounding_variances([self.response])
        over_floor = scales[:, None] ** 2 / floor
        if over_floor.min() < rounding.SPIKE:
            rows = np.full(len(scales), count_rows().mean()) if constraint.axes else count_rows()
            if found := degeneracy.spike_on_few_rows(over_floor, self.unit**2 / floor, rows, fewest, judged):
                return found[0], f"fits its {count_rows()[found[0]]:.0f} rows exactly, to within their rounding"
        ratios = scales**2 / rounding.of_others(scales**2, counts)
        return degeneracy.narrow_on_few_rows(ratios, count_rows, fewest, judged)

    def gain_from_ties(self, params: Params, stats: Quadratic, counts: Array) -> float:
        if not self.parameters["scales"].size:
            return 0.0
        floor = rounding.rounding_variances([self.response])
        return rounding.gain_from_ties(params["scales"][:, None] ** 2, counts, floor)


class GaussianRegression(LocationScale):
    """Without intervals its M-step is weighted least squares, and exact."""

    errors = errors.Normal()

    def bound(self, n_components: int, columns: Sequence[Column]) -> Self:
        family = super().bound(n_components, columns)
        family.takes_newton_steps = columns[0].censored
        return family

    @property
    def exact_m_step(self) -> bool:
        return not (self.takes_newton_steps or self.asked.ridge or self.linear.coefficients.shared.any())

    def expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        scales = params["scales"]
        terms = log_weights - np.log(scales * np.sqrt(2 * np.pi)).reshape(log_weights.shape), scales**-2.0
        found = self._fused(params, hard, terms, lambda batch: self._cells(batch)[:2], partial(self._quadratic, params))
        return found if rows.complete else None

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Quadratic:
        """The general sums, with a third of the work."""
        if not rows.complete:
            return super().statistics(params, rows, responsibilities)
        eta = self.arguments(params, rows, self.origin)[0]
        Z = self.predictors.of(rows)
        residuals = np.subtract(self._cells(rows).values, eta, out=eta)
        weighted = responsibilities * residuals
        sums = weighted @ Z, weighted_grams(Z, responsibilities), np.vecdot(weighted, residuals)
        return self._quadratic(params, np.add.reduce(responsibilities, axis=1), *sums)

    def _quadratic(self, params: Params, counts: Array, products: Array, grams: Array, squares: Array) -> Quadratic:
        k, p = products.shape
        precisions = params["scales"] ** -2.0
        slope = np.empty((k, p + 1))
        curvature = np.empty((k, p + 1, p + 1))
        rates = self.unit * precisions[:, None]
        slope[:, :p] = products * rates
        slope[:, p] = squares * precisions
        curvature[:, :p, :p] = grams * (self.unit * rates[:, None])
        curvature[:, p] = curvature[:, :, p] = 2 * slope
        slope[:, p] -= counts
        return Quadratic({name: params[name] for name in self.parameters}, slope, curvature, counts)

    def maximize(self, params: Params, stats: Quadratic) -> Params:
        if self.takes_newton_steps:
            return super().maximize(params, stats)
        change = self.linear.least_squares(stats)
        scales = stats.origin["scales"]
        constraint = self.parameters["scales"]
        moved = self.linear.standard(change)
        before = stats.curvature[:, -1, -1] / 2
        counts = stats.mass
        bent = (stats.curvature[:, :-1, :-1] @ moved[..., None])[..., 0]
        explained = np.vecdot(moved, 2 * stats.slope[:, :-1] - bent)
        squares = np.maximum(before - explained, 1e-12 * before) * scales**2  # The difference has no more digits.
        if constraint.axes:
            squares = squares.sum()
            counts = counts.sum()
        scales = np.where(counts > 1e-250, np.sqrt(squares / (counts + 1e-300)), scales)
        scales = np.maximum(scales, max(self.least_scale, constraint.floor))
        scales = scales if constraint.fixed is None else constraint.impose(scales)
        return {"coefficients": stats.origin["coefficients"] + change, "scales": scales}


class LognormalRegression(GaussianRegression):
    logarithmic = True


class StudentRegression(LocationScale):
    errors = errors.Student()
    shape_parameter = "df"

    def other_constraints(self) -> dict[str, Constraint]:
        df = "shared" if "df" in self.asked.shared else vars(self.plain)["df"]
        return super().other_constraints() | {"df": df_constraint(df, (self.n_components,))}

    def other_starts(self) -> dict[str, float]:
        return super().other_starts() | {"df": 5.0}

    def derivatives(self, eta: Array, rows: Rows, scales: Array, **shape: Array) -> Derivatives:
        slopes, bends = super().derivatives(eta, rows, scales, **shape)
        if rows.upper is not None or not self.parameters["df"].size:  # A tail has no closed form in the df.
            return slopes, bends
        z = (self._cells(rows).values - eta) / scales
        df = shape["df"]
        slope, bend = shapes.t_in_df(squares := z * z, 1, df)
        cross = df * z * (1 - squares) / (df + squares) ** 2
        return [*slopes, slope], [*bends, [cross * self.unit / scales, cross * z, bend]]

    def interior(self, params: Params) -> Params:
        return params | {"df": self.parameters["df"].impose(np.clip(params["df"], 2, 30))}


class WeibullRegression(LocationScale):
    """Its shape is one over `scales`."""

    errors = errors.LogExponential()
    logarithmic = True


class ExponentialRegression(WeibullRegression):
    """The Weibull with a scale of 1."""

    def other_constraints(self) -> dict[str, Constraint]:
        return {"scales": self.positive("scales").holding(np.ones(self.n_components))}

    def other_starts(self) -> dict[str, float]:
        return {"scales": 1.0}


class GammaRegression(LocationScale):
    """The linear predictor is the log of the mean. `scales` is the coefficient of variation: the shape is 1 / scales².

    It shapes the errors too, and so is differenced as a shape is.
    """

    errors = errors.LogGamma()
    logarithmic = True
    shape_parameter = "scales"

    def log_pdf(self, eta: Array, rows: Rows, scales: Array, **shape: Array) -> Array:
        return super().log_pdf(eta, rows, scales, variation=scales)

    def derivatives(self, eta: Array, rows: Rows, scales: Array, **shape: Array) -> Derivatives:
        slopes, bends = super().derivatives(eta, rows, scales, variation=scales)
        return slopes[:1], bends[:1]

    def cdf(self, y: Array, eta: Array, rows: Rows, scales: Array, **shape: Array) -> Array:
        return super().cdf(y, eta, rows, scales, variation=scales)

    def quantile(self, levels: Array, eta: Array, scales: Array, **shape: Array) -> Array:
        return super().quantile(levels, eta, scales, variation=scales)
