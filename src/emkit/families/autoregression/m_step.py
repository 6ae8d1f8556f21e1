"""The M-step of an autoregression, from the Gram matrices of the windows in each history.

The intercept form is one regression. The mean form is linear in the means given the lags' matrices, and in those
given the means, so it takes one after the other.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from emkit.arrays import Array, Params
from emkit.families.autoregression.equations import Equations, Values
from emkit.families.autoregression.least_squares import kronecker, newton_step, ties_of
from emkit.families.gaussian import rounding
from emkit.parameters import Constraint
from emkit.parameters.coefficients import Directions
from emkit.parameters.floors import raised


class Maximisation:
    """The `constraints` are those of one run. Slopes and curvatures are in coordinates that are free of units."""

    def __init__(self, equations: Equations, constraints: Mapping[str, Constraint], floor: Array) -> None:
        self.equations = equations
        self.constraints = constraints
        self.floor = floor
        lags = equations.lags
        self.about_means = lags.about_means
        past = equations.series[1:].reshape(-1, lags.size)
        # In the intercept form the regressors are the predictors and the past. In the mean form, the centred past.
        self.regressors = (
            past * (np.arange(lags.size) > 0) if self.about_means else np.r_[equations.predictors[0], past]
        )
        self.regressor_root = np.linalg.qr(self.regressors.T, "r")
        self.predictor_root = np.eye(1) if lags.predictors is None else lags.predictors.to_standard
        self._per_unit = np.diag(1 / equations.units)

    @cached_property
    def _ties(self) -> Values:
        ties: Params = {}
        for name, constraint in self.constraints.items():
            ties[name] = ties_of(constraint, first=sum(own.size for own in ties.values()))
        return self.equations.values(ties)

    @cached_property
    def _of_regression(self) -> Directions:
        ties = self._ties.ar if self.about_means else np.concatenate(self._ties[:2], axis=-1)
        return Directions(ties.reshape(self.equations.k, -1), np.kron(self._per_unit, self.regressor_root))

    @cached_property
    def _of_means(self) -> Directions:
        of_state = np.kron(self._per_unit, self.predictor_root)
        return Directions(self._ties.levels.reshape(1, -1), np.kron(np.eye(self.equations.k), of_state))

    def _regression(self, values: Values, whitening: Array, grams: Array) -> tuple[Array, Array]:
        """The slope and curvature in each state's coefficients."""
        present, past = self.equations.deviations(values)
        residuals = present - values.ar[:, :, None] @ past
        regressors = np.linalg.inv(self.regressor_root).T @ (past if self.about_means else self.regressors)
        sums = grams @ regressors.mT
        weighing = (whitening * self.equations.units).mT @ whitening
        slope = weighing @ np.add.reduce(residuals @ sums, axis=2)
        curvature = kronecker(weighing * self.equations.units, np.add.reduce(regressors @ sums, axis=2))
        return slope.reshape(*slope.shape[:2], -1), curvature

    def _means(self, values: Values, whitening: Array, grams: Array) -> tuple[Array, Array]:
        """The same in the levels of the mean form, as one block, since a residual has those of all its history."""
        equations = self.equations
        n_runs, k, d, _ = values.levels.shape
        operator = np.concatenate([np.broadcast_to(np.eye(d), values.covariances.shape), -values.ar], axis=-1)
        operator = (whitening @ operator).reshape(n_runs, k, d, -1, d) * equations.units
        predictors = np.linalg.inv(self.predictor_root).T @ equations.predictors
        present = np.eye(k)[equations.histories][..., None, None] * predictors[:, None]
        jacobian = np.einsum("rsaib,shijcw->rjbcshaw", operator, present, optimize=False)
        jacobian = jacobian.reshape(n_runs, -1, *jacobian.shape[4:])
        weighted = (jacobian @ grams[:, None]).reshape(*jacobian.shape[:2], -1)
        residuals = (whitening[:, :, None] @ equations.residuals(values)).reshape(n_runs, -1)
        return np.matvec(weighted, residuals)[:, None], (weighted @ jacobian.reshape(weighted.shape).mT)[:, None]

    def _scatters(self, values: Values, grams: Array) -> tuple[Array, Array]:
        """The residuals' sums of products in each state, and its count."""
        residuals = self.equations.residuals(values)
        scatters = np.add.reduce(residuals @ grams @ residuals.mT, axis=2)
        # Where a few rows are fitted exactly, rounding would leave a variance under zero.
        sizes = np.add.reduce(np.matvec(residuals**2, grams.diagonal(axis1=-2, axis2=-1)), axis=2)
        scatters += 1e-14 * sizes[..., None] * np.eye(sizes.shape[-1])
        return (scatters + scatters.mT) / 2, np.add.reduce(grams[..., :1, :1], axis=2)

    def _by_state(self, grams: Array) -> Array:
        return grams.reshape(-1, *self.equations.histories.shape[:2], *grams.shape[1:])

    def maximize(self, params: Params, grams: Array) -> Params:
        grams = self._by_state(grams)
        values = self.equations.values(params)
        whitening, _ = self.equations.whitening(values)
        if self.about_means:
            change = newton_step(self._of_means, *self._means(values, whitening, grams))
            values = values._replace(levels=values.levels + change.reshape(values.levels.shape))
        if len(self.regressors):
            change = newton_step(self._of_regression, *self._regression(values, whitening, grams))
            of_levels, of_ar = self._split(change.reshape(*values.ar.shape[:3], -1))
            values = values._replace(levels=values.levels + of_levels, ar=values.ar + of_ar)
        return self.equations.params(values._replace(covariances=self._covariances(values, grams)))

    def _split(self, of_regression: Array) -> tuple[Array | float, Array]:
        """Into the levels' part and the lags'."""
        n_levels = 0 if self.about_means else len(self.predictor_root)
        return of_regression[..., :n_levels] if n_levels else 0.0, of_regression[..., n_levels:]

    def _covariances(self, values: Values, grams: Array) -> Array:
        constraint = self.constraints["covariances"]
        scatters, counts = self._scatters(values, grams)
        if constraint.axes:
            scatters = scatters.sum(axis=1, keepdims=True)
            counts = counts.sum(axis=1, keepdims=True)
        covariances = np.where(counts > 1e-250, scatters / (counts + 1e-300), values.covariances)
        fixed = np.zeros(constraint.shape) if constraint.fixed is None else constraint.fixed
        stack = np.where(constraint.free, covariances, fixed).reshape(-1, *fixed.shape[1:])
        if not rounding.all_exceed(stack, self.floor[None]):
            stack = raised(stack, self.floor)
        return np.where(constraint.free, stack.reshape(covariances.shape), fixed)

    def gradient(self, params: Params, grams: Array) -> Params:
        grams = self._by_state(grams)
        values = self.equations.values(params)
        whitening, _ = self.equations.whitening(values)
        slope = self._regression(values, whitening, grams)[0].reshape(*values.ar.shape[:3], -1)
        of_levels, of_ar = self._split(self._per_unit @ slope @ self.regressor_root)
        if self.about_means:
            slope = self._means(values, whitening, grams)[0].reshape(values.levels.shape)
            of_levels = self._per_unit @ slope @ self.predictor_root
        scatters, counts = self._scatters(values, grams)
        precisions = whitening.mT @ whitening
        of_covariances = (precisions @ scatters @ precisions - counts * precisions) / 2
        return self.equations.params(Values(np.asarray(of_levels), of_ar, of_covariances))
