"""A normal response with several grouping factors, nested or crossed. All the visits are then a single subject's.

The variances are stepped by the average information, which needs solutions of the equations and no further inverse.

References
----------
Gilmour, A. R., Thompson, R. and Cullis, B. R. (1995). Average information REML: an efficient algorithm for variance
parameter estimation in linear mixed models. Biometrics, 51, 1440-1450.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
lazy from scipy.linalg import block_diag

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.kernels.mixed.stacks import product, times, transposed
from emkit.models.mixed.likelihoods.elimination import Elimination, Pattern
from emkit.models.mixed.likelihoods.family import Derivatives, Integrals, Posterior, RandomEffects
from emkit.models.mixed.likelihoods.linear import sensitivities_to, with_residual
from emkit.models.mixed.likelihoods.subjects import Visits, visits_of

_NEGLIGIBLE = 1e-20  # A ratio of variances that stands for zero, so that Λ has an inverse.
_NUDGE = 1e-6


class CrossedMixed(RandomEffects):
    @property
    def work_per_row(self) -> float:
        return 500 * self.design.mean_size * (len(self.design.predictors) + len(self.variances.blocks))

    def summary(self, visits: Visits) -> Array:
        return visits.n_observed[:, None]

    def group_numbers(self, visits: Visits) -> Sequence[Array]:
        return list(visits.levels)

    def pattern(self, rows: Rows) -> Pattern:
        n_effects = [len(factor.effects) for factor in self.design.factors]
        return rows.derived("pattern", lambda _: Pattern(visits_of(rows).levels, n_effects))

    def integrals(self, params: Params, rows: Rows) -> _Integrals:
        coefficients, components = self.standard(params)
        return _Integrals(self, coefficients[0, 0], components[0, 0], rows)

    def expected_information(self, params: Params, rows: Rows) -> Array:
        """Half of tr(V⁻¹ V̇ V⁻¹ V̈) is minus half the derivative of tr(V⁻¹ V̇), which takes a pass for each component."""
        coefficients, components = (own[0, 0] for own in self.standard(params))
        variances = self.variances
        blocks = variances.blocks
        here = _Integrals(self, coefficients, components, rows).traces
        # Each step adds a semidefinite matrix, and changes V by about the same small share.
        steps = blocks.vectors(blocks.basis @ blocks.basis + blocks.basis)[: variances.n_random]
        pattern = self.pattern(rows)
        n_groups = blocks.vectors(np.diag([*np.repeat(pattern.n_levels, pattern.n_effects), 0]))
        steps *= (_NUDGE * (steps @ n_groups) / (steps @ here).clip(1e-100))[:, None]
        changes = [here - _Integrals(self, coefficients, components + step, rows).traces for step in steps]
        information = np.linalg.solve(steps[:, :-1], np.array(changes) / 2)
        return with_residual(information.T, here / 2, components)


class _Integrals(Integrals):
    def __init__(self, family: CrossedMixed, coefficients: Array, components: Array, rows: Rows) -> None:
        self.visits = visits = visits_of(rows)
        self.variances = variances = family.variances
        self.components = components
        self.noise = components[-1]
        self.spans = [variances.spans[name] for name in variances.factors]
        self.X = visits.known(visits.X)
        self.Z = visits.known(visits.Z)
        relative = variances.covariances(components) / self.noise
        spectra = (np.linalg.eigh(relative[span, span]) for span in self.spans)
        self.roots = [axes * np.sqrt(np.maximum(values, _NEGLIGIBLE)) for values, axes in spectra]
        """Each factor's Λ, with G = σ² Λ Λ'."""
        loadings = [root.T @ self.Z[span] for root, span in zip(self.roots, self.spans, strict=True)]
        self.equations = Elimination(family.pattern(rows), loadings)

        residuals = family.design.residuals(visits) + (family.design.centre - coefficients) @ self.X
        left, self.effects = self.equations.solved(residuals[None])
        self.weighted_residuals = left[0] / self.noise
        """V⁻¹ r."""
        self.squares = (np.vdot(left, left) + sum(np.square(own).sum() for own in self.effects)) / self.noise
        self.n = float(visits.n_observed[0])
        of_noise = self.n * math.log(2 * math.pi * self.noise * family.design.unit**2)
        self.log_densities = np.full((1, 1), -(self.squares + self.equations.log_determinant + of_noise) / 2)

    def _by_group(self, lines: Array, factor: int) -> Array:
        """Z' times each line, as effects x lines x groups."""
        groups = self.visits.levels[factor]
        return np.array([[np.bincount(groups, z * line) for line in lines] for z in self.Z[self.spans[factor]]])

    def _basis(self, factor: int) -> Array:
        return self.variances.basis[:, self.spans[factor], self.spans[factor]]

    @cached_property
    def _weighted_X(self) -> Array:
        return self.equations.solved(self.X)[0] / self.noise

    @cached_property
    def traces(self) -> Array:
        """tr(V⁻¹ V̇) for each component."""
        inverses = map(np.linalg.inv, self.roots)
        precisions = block_diag(*(own.T @ self.equations.explained(f) @ own for f, own in enumerate(inverses)))
        return with_residual(self.variances.traces(precisions) / self.noise, np.array(self.n), self.components)

    def derivatives(self, responsibilities: Array) -> Derivatives:
        # The working variates are V̇ V⁻¹ r.
        variates = np.zeros((len(self.components), len(self.weighted_residuals)))
        variates[-1] = self.weighted_residuals
        for f, span in enumerate(self.spans):
            scores = self._by_group(self.weighted_residuals[None], f)[:, 0][:, self.visits.levels[f]]
            for j, a, b in np.argwhere(self._basis(f)):
                variates[j] += self.Z[span][a] * scores[b]
        information = variates @ self.equations.solved(variates)[0].T / (2 * self.noise)
        variance_slope = (variates @ self.weighted_residuals - self.traces) / 2
        found = self.X @ self.weighted_residuals, self.X @ self._weighted_X.T, variance_slope, information, np.inf
        return Derivatives(*(np.array([[own]]) for own in found))

    def sensitivities(self, responsibilities: Array) -> Array:
        weighted = self._weighted_X
        of_factors = (self._by_group(weighted, f) for f in range(len(self.spans)))
        of_effects = sum(sensitivities_to(self._basis(f), ZX, np.ones(1)) for f, ZX in enumerate(of_factors))
        return np.concatenate([of_effects, [weighted @ weighted.T]])[None, None]

    def posteriors(self) -> list[Posterior]:
        found = []
        for f, (root, effects) in enumerate(zip(self.roots, self.effects, strict=True)):
            covariances = product(root[..., None], product(self.equations.covariances(f), transposed(root[..., None])))
            found.append(Posterior(times(root[..., None], effects), self.noise * covariances[None]))
        return found
