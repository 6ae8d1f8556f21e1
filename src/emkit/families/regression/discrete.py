"""Regressions for counts, with a log link, and for successes and categories, with a logit link."""

from typing import Any

import numpy as np
from scipy import special

from emkit.arrays import Array, Params
from emkit.data.repeats import factorize
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families import counts
from emkit.families.abilities import Expectation
from emkit.families.expansions import shapes
from emkit.families.family import chosen
from emkit.families.regression import softmax
from emkit.families.regression.family import Derivatives, Regression
from emkit.families.regression.linear import Quadratic, coefficients_for
from emkit.parameters import Constraint, Metric


def _counts(rows: Rows) -> Array:
    return rows.derived("counts", lambda rows: np.ascontiguousarray(rows.numbers[:, 0]))


def _rates(eta: Array) -> Array:
    rates = np.maximum(eta, -300)
    return np.exp(np.minimum(rates, 200, out=rates), out=rates)


class PoissonRegression(Regression):
    @property
    def typical_eta(self) -> float:
        return float(np.log(self.columns[0].centre + 0.5))

    def log_pdf(self, eta: Array, rows: Rows) -> Array:
        densities = _counts(rows) * eta
        densities -= _rates(eta)
        densities -= rows.derived("log factorials", lambda rows: counts.log_factorial(_counts(rows)))
        return densities

    def derivatives(self, eta: Array, rows: Rows) -> Derivatives:
        return [_counts(rows) - (rates := _rates(eta))], [[rates]]

    def expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        def responses(batch: Rows) -> tuple[Array, Array]:
            return _counts(batch), -counts.log_factorial(_counts(batch))

        def quadratic(_: Array, *sums: Array) -> Quadratic:
            return Quadratic({"coefficients": params["coefficients"]}, *sums)

        return None if rows.gaps else self._fused(params, hard, (log_weights, np.empty(0)), responses, quadratic)

    def mean(self, eta: Array, rows: Rows, **others: Any) -> Array:
        return np.exp(eta)

    def cdf(self, y: Array, eta: Array, rows: Rows) -> Array:
        return np.where(y < 0, 0, special.pdtr(np.floor(y), _rates(eta)))

    def draw(self, rng: np.random.Generator, eta: Array, rows: Rows) -> Array:
        return rng.poisson(np.minimum(_rates(eta), 1e18))


class NegativeBinomialRegression(Regression):
    """With variance mean + mean² / size. A size at its ceiling is the Poisson."""

    shape_parameter = "sizes"
    typical_eta = PoissonRegression.typical_eta
    mean = PoissonRegression.mean

    def other_constraints(self) -> dict[str, Constraint]:
        return {"sizes": self.positive("sizes", counts.LARGEST_SIZE)}

    def other_starts(self) -> dict[str, float]:
        return {"sizes": 3.0}

    def interior(self, params: Params) -> Params:
        return params | {"sizes": self.parameters["sizes"].impose(np.minimum(params["sizes"], 30))}

    def log_pdf(self, eta: Array, rows: Rows, sizes: Array) -> Array:
        distinct, which = rows.derived("distinct", lambda rows: factorize(_counts(rows)))
        ways = counts.log_orderings(distinct, sizes) - distinct * np.log(sizes)
        y = _counts(rows)
        return ways.take(which, axis=1) + y * eta - (y + sizes) * np.log1p(_rates(eta) / sizes)

    def derivatives(self, eta: Array, rows: Rows, sizes: Array) -> Derivatives:
        distinct, which = rows.derived("distinct", lambda rows: factorize(_counts(rows)))
        slopes, bends = (own.take(which, axis=1) for own in shapes.gamma_ratio_in_size(distinct, sizes))
        return shapes.negative_binomial(_counts(rows), _rates(eta), sizes, (slopes, bends))

    def cdf(self, y: Array, eta: Array, rows: Rows, sizes: Array) -> Array:
        return np.where(y < 0, 0, special.betainc(sizes, np.floor(y) + 1, sizes / (sizes + _rates(eta))))

    def draw(self, rng: np.random.Generator, eta: Array, rows: Rows, sizes: Array) -> Array:
        return rng.poisson(np.minimum(rng.gamma(sizes, _rates(eta) / sizes), 1e18))


class _OfOdds(Regression):
    def step_metric(self, params: Params, importance: Array) -> Metric:
        return self.linear.metric_of_odds(params, importance)


class BinomialRegression(_OfOdds):
    """It is also the Bernoulli's, whose two levels come as 0 and 1."""

    def _trials(self, rows: Rows) -> Array:
        return np.array(self.columns[0].trials) if rows.trials is None else np.nan_to_num(rows.trials[:, 0])

    def _log_ways(self, rows: Rows) -> Array:
        y = _counts(rows)
        trials = self._trials(rows)
        return counts.log_factorial(trials) - counts.log_factorial(y) - counts.log_factorial(trials - y)

    def log_pdf(self, eta: Array, rows: Rows) -> Array:
        softplus = np.maximum(eta, 0) + np.log1p(softmax.chances(-np.abs(eta)))
        return _counts(rows) * eta - self._trials(rows) * softplus + rows.derived("log ways", self._log_ways)

    def derivatives(self, eta: Array, rows: Rows) -> Derivatives:
        return logistic_derivatives(eta, _counts(rows), self._trials(rows))

    def mean(self, eta: Array, rows: Rows) -> Array:
        return self._trials(rows) * special.expit(eta)

    def cdf(self, y: Array, eta: Array, rows: Rows) -> Array:
        failures = self._trials(rows) - np.floor(y)
        return np.where(y < 0, 0, np.where(failures > 0, special.betainc(failures, y // 1 + 1, special.expit(-eta)), 1))

    def draw(self, rng: np.random.Generator, eta: Array, rows: Rows) -> Array:
        return rng.binomial(self._trials(rows).astype(np.int64), special.expit(eta))


def logistic_derivatives(eta: Array, successes: Array, trials: Array) -> Derivatives:
    odds = _rates(eta)
    failure = 1 / (1 + odds)
    success = odds * failure
    return [successes * failure - (trials - successes) * success], [[trials * success * failure]]


class CategoricalRegression(_OfOdds):
    """`coefficients` is components x levels x predictors, and zero for the first level."""

    def coefficient_constraint(self) -> Constraint:
        if self.predictors.offset_at is not None:
            raise InputError("An offset would move every level of a categorical response alike, and so does nothing.")
        lines = self.n_components, len(self.columns[0].levels)
        return coefficients_for(self.predictors, lines, self.asked, referenced=True)

    @property
    def work_per_row(self) -> float:
        return super().work_per_row * len(self.columns[0].levels) ** 2 / 2

    def _indicators(self, rows: Rows) -> Array:
        return rows.derived("indicators", lambda rows: _counts(rows) == np.arange(len(self.columns[0].levels))[:, None])

    def log_pdf(self, eta: Array, rows: Rows) -> Array:
        return np.take_along_axis(softmax.log_softmax(eta), _counts(rows).astype(int)[None, None], axis=1)[:, 0]

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Quadratic:
        log_chances = softmax.log_softmax(self.arguments(params, rows)[0])
        counts = responsibilities[:, None] * self._indicators(rows)
        return softmax.quadratic(
            {"coefficients": params["coefficients"]}, self.predictors.of(rows), log_chances, counts
        )

    def row_slopes(self, params: Params, rows: Rows) -> list[Array]:
        indicators = self._indicators(rows)
        return [indicators - indicators.any(axis=0) * self.expected(params, rows)]

    def mean(self, eta: Array, rows: Rows) -> Array:
        """Components x levels x rows: each level's probability."""
        return np.exp(softmax.log_softmax(eta))

    def draw(self, rng: np.random.Generator, eta: Array, rows: Rows) -> Array:
        return (eta + rng.gumbel(size=eta.shape)).argmax(axis=0)

    def impute(self, params: Params, rows: Rows, responsibilities: Array, rng: np.random.Generator | None) -> Array:
        chances = np.einsum("ci,cli->il", responsibilities, self.expected(params, rows))
        return chosen(chances, rng, axis=1)[:, None] * 1.0
