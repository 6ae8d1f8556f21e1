"""Tests and intervals for the coefficients that hold with few groups.

A coefficient's variance is a function of the variance components, and so is itself an estimate. Matching its spread
to a chi-squared variable's gives Satterthwaite's degrees of freedom. Maximum likelihood also makes it too small, since
it spends none on the coefficients. To first order, that shortfall is what one step from ML towards REML would add. In a
balanced design, the two corrections together give the exact t of the analysis of variance.

References
----------
Satterthwaite, F. E. (1946). An approximate distribution of estimates of variance components. Biometrics Bulletin, 2,
110-114.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.special import fdtrc, stdtr, stdtrit

from emkit.arrays import Array, Params
from emkit.engine import Problem
from emkit.inference.wald import WaldTest
from emkit.models.mixed.likelihoods.crossed import CrossedMixed
from emkit.models.mixed.model import GrowthMixture, RestrictedLikelihood
from emkit.parameters import Coordinates

MOST_DOF = 1e9


class StudentT(NamedTuple):
    """The law of some estimates' errors, over their standard errors: Student's t, times the root of `inflation`."""

    dof: Array
    inflation: Array

    def quantiles(self, level: float) -> Array:
        return stdtrit(self.dof, (1 + level) / 2) * np.sqrt(self.inflation)

    def p_values(self, ratios: Array) -> Array:
        return 2 * stdtr(self.dof, -np.abs(ratios) / np.sqrt(self.inflation))

    def joint(self, test: WaldTest) -> WaldTest:
        """As an F test, for independent contrasts. Its denominator matches the mean of their squares."""
        dof = self.dof.ravel()
        left = 2 + 2 / (np.mean(dof / (dof - 2)) - 1) if dof.min() > 2 else dof.min()
        ratio = test.statistic / test.dof * np.mean(1 / self.inflation)
        return test._replace(p_value=float(fdtrc(test.dof, left, ratio)))


class Satterthwaite:
    """It takes a pass over the data. A contrast is a gradient in the model's `free_coefficients`."""

    def __init__(self, model: GrowthMixture, problem: Problem, params: Params) -> None:
        self.model = model
        family = model.family
        stats = problem.total(partial(model.sensitive_sums, params))[0].components
        information = stats.variances.curvature
        if isinstance(family, CrossedMixed):
            information = family.expected_information(params, problem.data)[None]
        self.covariance = _inverse(model.along_free(stats.coefficients.curvature))
        changes = _free_changes(model, params)
        self.sensitivities = model.along_free(np.einsum("kmd,kdxy->kmxy", changes, stats.sensitivities))
        self.of_components = _inverse((changes @ information @ changes.mT).sum(axis=0))
        self.towards_reml = self.of_components @ np.tensordot(self.sensitivities, self.covariance) / 2

    def independent(self, contrasts: Array) -> Array:
        """Uncorrelated contrasts that say the same as these."""
        covariance = contrasts @ self.covariance @ contrasts.T
        units = np.sqrt(covariance.diagonal()).clip(1e-300)
        values, axes = np.linalg.eigh(covariance / np.outer(units, units))
        return (axes[:, values > 1e-9].T / units) @ contrasts

    def law(self, contrasts: Array) -> StudentT:
        weights = contrasts @ self.covariance
        variances = np.vecdot(weights, contrasts).clip(1e-16 * contrasts**2 @ self.covariance.diagonal() + 1e-300)
        slopes = np.moveaxis(np.array([np.vecdot(weights @ own, weights) for own in self.sensitivities]), 0, -1)
        slopes = slopes.reshape(*variances.shape, len(self.sensitivities)) / variances[..., None]
        dof = 2 / np.maximum(np.vecdot(slopes @ self.of_components, slopes), 2 / MOST_DOF)
        kept = np.clip(1 - slopes @ self.towards_reml, np.minimum(1 / dof, 1), 1)
        is_unbiased = isinstance(self.model, RestrictedLikelihood)
        return StudentT(np.maximum(dof * kept, 1), np.ones(dof.shape) if is_unbiased else 1 / kept)

    def of_coefficients(self) -> StudentT:
        linear = self.model.family.linear
        return self.law(np.linalg.solve(linear.to_standard, self.model.free_coefficients))


def _free_changes(model: GrowthMixture, params: Params) -> Array:
    """Classes x directions x components. A variance on the boundary counts as known: REML would leave it there."""
    coordinates = Coordinates(model.space, params)
    steps = np.eye(coordinates.size)[coordinates.slices["coefficients"].stop :]
    changes = coordinates.pushforward(steps)
    found = np.zeros((model.n_components, len(steps), len(model.family.variances.blocks)))
    for c in range(model.n_components if len(steps) else 0):
        found[c] = model.family.variances.in_components({name: own[:, c] for name, own in changes.items()})
    return found


def _inverse(information: Array) -> Array:
    """What the data do not tell counts as known."""
    units = np.sqrt(np.abs(information.diagonal())).clip(1e-150)
    scales = np.outer(units, units)
    return np.linalg.pinv(np.nan_to_num(information / scales), 1e-10, hermitian=True) / scales
