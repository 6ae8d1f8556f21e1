"""A normal response with one grouping factor, from each subject's small statistics.

Write a subject's Z as Q R, with orthonormal columns in Q. Then Q' y is as many observations as there are effects, with
the covariance R G R' + σ² I. What is left of y lies within the subject, and is an ordinary regression. Nothing here
subtracts large numbers or inverts G, so a variance of zero is a value like any other.
"""

import math
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.kernels.mixed.stacks import crossproduct, dot, inverse_root, product, times, transposed, weighted_gram
from emkit.models.mixed.likelihoods.family import Derivatives, Integrals, Posterior, RandomEffects
from emkit.models.mixed.likelihoods.subjects import Visits, visits_of

_DEPENDENT = 1e-20  # The share of a predictor's sum of squares that is left, if it adds nothing within a subject.
_FEW_PREDICTORS = 16


def with_residual(of_effects: Array, weighted_sum: Array, components: Array) -> Array:
    """Append the value for σ² to those for the other components, given the sum of all, each times its component.

    V is linear in the components, so whatever is linear in its derivatives has such a sum: V itself stands in for them.
    """
    last = (weighted_sum - np.vecdot(of_effects, components[..., :-1])) / components[..., -1]
    return np.concatenate([np.broadcast_to(of_effects, (*last.shape, of_effects.shape[-1])), last[..., None]], axis=-1)


class Summary(NamedTuple):
    """The subjects are the last axis. W is X with the response as a last column."""

    n_observed: Array
    R: Array
    between: Array
    """Q' W."""
    within: Array
    """The products of the columns of what is left of W, flattened. If those are many, it has the columns themselves."""


class LinearMixed(RandomEffects):
    @property
    def work_per_row(self) -> float:
        n_effects = self.variances.n_effects
        width = len(self.design.predictors) + 1
        of_within = width**2 * (1 if self.keeps_products else self.design.mean_size)
        return self.n_components * (300 + 15 * n_effects**3 + (20 + width) * width * n_effects + of_within)

    @property
    def keeps_products(self) -> bool:
        """With many predictors, a matrix for each subject would be larger than its visits."""
        return len(self.design.predictors) < max(_FEW_PREDICTORS, 2 * self.design.mean_size)

    def projected(self, visits: Visits) -> tuple[Array, Array]:
        """Q' [Z, W] and what is left of W, by Gram and Schmidt within every subject at once."""
        columns = np.vstack([visits.known(visits.Z), visits.known(visits.X), self.design.residuals(visits)])
        n_effects = len(visits.Z)
        sizes = visits.sums(columns[:n_effects] ** 2)
        triangle = np.zeros((n_effects, len(columns), len(visits.sizes)))
        for a in range(n_effects):
            left = visits.sums(columns[a] ** 2)
            axis = columns[a] * visits.repeated(np.where(left > _DEPENDENT * sizes[a], left, np.inf) ** -0.5)
            for b in range(a, len(columns)):
                triangle[a, b] = visits.sums(axis * columns[b])
                columns[b] -= axis * visits.repeated(triangle[a, b])
        return triangle, columns[n_effects:]

    def summary(self, visits: Visits) -> Array:
        triangle, within = self.projected(visits)
        products = [visits.sums(within * column) for column in within] if self.keeps_products else []
        return np.vstack([visits.n_observed, *triangle, *products]).T

    def unpacked(self, rows: Rows) -> Summary:
        lines = np.ascontiguousarray(rows.values.T)
        n_effects = self.variances.n_effects
        width = n_effects + len(self.design.predictors) + 1
        triangle = lines[1 : 1 + n_effects * width].reshape(n_effects, width, len(rows))
        within = lines[1 + n_effects * width :] if self.keeps_products else self.projected(visits_of(rows))[1]
        return Summary(lines[0], triangle[:, :n_effects], triangle[:, n_effects:], within)

    def integrals(self, params: Params, rows: Rows) -> Integrals:
        return _Integrals(self, params, rows.derived("summary", self.unpacked), visits_of(rows))


class _Integrals(Integrals):
    """Each array has the runs and the classes in front. Z, W and the residuals are whitened."""

    def __init__(self, family: LinearMixed, params: Params, summary: Summary, visits: Visits) -> None:
        self.family = family
        self.summary = summary
        self.visits = visits
        self.variances = variances = family.variances
        coefficients, self.components = family.standard(params)
        self.G = variances.covariances(self.components)
        self.noise = self.components[..., -1:]
        ones = np.ones((*coefficients.shape[:2], 1))
        self.contrast = np.concatenate([family.design.centre - coefficients, ones], axis=-1)
        """It takes W to the residuals."""

        spread = product(self.G[:, :, None] @ summary.R, transposed(summary.R))
        whitening, log_determinant = inverse_root(spread, self.noise)
        self.Z = product(whitening, summary.R)
        self.W = product(whitening, summary.between)
        self.residuals = (self.contrast[:, :, None, None] @ self.W)[:, :, :, 0]

        log_determinant += (summary.n_observed - variances.n_effects) * np.log(self.noise)
        log_determinant += summary.n_observed * math.log(2 * math.pi * family.design.unit**2)
        squares = dot(self.residuals, self.residuals) + self._squares_within() / self.noise
        self.log_densities = (-0.5 * (squares + log_determinant)).reshape(family.n_components, -1)

    def _squares_within(self) -> Array:
        if not self.family.keeps_products:
            return self.visits.sums((self.contrast @ self.summary.within) ** 2)
        pairs = self.contrast[..., :, None] * self.contrast[..., None, :]
        return pairs.reshape(*pairs.shape[:2], -1) @ self.summary.within

    def _gram(self, responsibilities: Array) -> Array:
        """W' V⁻¹ W."""
        between = weighted_gram(self.W, responsibilities[:, :, None]).sum(axis=2)
        if self.family.keeps_products:
            within = (responsibilities @ self.summary.within.T).reshape(between.shape)
        else:
            within = weighted_gram(self.summary.within, self.visits.repeated(responsibilities))
        return between + within / self.noise[..., None]

    def derivatives(self, responsibilities: Array) -> Derivatives:
        variances = self.variances
        components = self.components
        gram = self._gram(responsibilities)
        slope = np.matvec(gram, self.contrast)

        # The score of a component is half of r' V⁻¹ V̇ V⁻¹ r less its expectation, which is tr(V⁻¹ V̇).
        scores = times(transposed(self.Z), self.residuals)
        observed = variances.traces(weighted_gram(scores, responsibilities))
        observed = with_residual(observed, np.vecdot(slope, self.contrast), components)

        # Classes that share their variances need the rest only in total, and so each takes the mean.
        weights = responsibilities if self.family.free else responsibilities.mean(axis=1, keepdims=True)
        precisions = crossproduct(self.Z, self.Z)
        expected = variances.traces(np.matvec(precisions, weights[:, :, None]))
        expected = with_residual(expected, weights @ self.summary.n_observed, components)
        flat = precisions.reshape(*weights.shape[:2], -1, weights.shape[-1])
        information = variances.information(weighted_gram(flat, weights))
        information = with_residual(information, expected[..., :-1] / 2, components[:, :, None])
        information = with_residual(information.mT, expected / 2, components[:, :, None])

        information = np.broadcast_to(information, (*observed.shape, observed.shape[-1]))
        unlimited = np.full(gram.shape[:2], np.inf)
        return Derivatives(slope[..., :-1], gram[..., :-1, :-1], (observed - expected) / 2, information, unlimited)

    def sensitivities(self, responsibilities: Array) -> Array:
        of_effects = sensitivities_to(self.variances.basis, crossproduct(self.Z, self.W[..., :-1, :]), responsibilities)
        curvature = self._gram(responsibilities)[..., :-1, :-1]
        return np.moveaxis(
            with_residual(np.moveaxis(of_effects, 2, -1), curvature, self.components[:, :, None, None]), -1, 2
        )

    def posteriors(self) -> list[Posterior]:
        G = self.G[0, ..., None]
        loadings = product(self.Z[0], G)
        means = times(transposed(loadings), self.residuals[0])
        covariances = G - crossproduct(loadings, loadings)
        return [Posterior(means, np.broadcast_to(covariances, (len(means), *covariances.shape[1:])))]


def sensitivities_to(basis: Array, ZX: Array, responsibilities: Array) -> Array:
    """X' V⁻¹ V̇ V⁻¹ X for the components of the random effects, from each subject's Z' V⁻¹ X."""
    *front, n_effects, n_predictors, n_subjects = ZX.shape
    products = weighted_gram(ZX.reshape(*front, n_effects * n_predictors, n_subjects), responsibilities)
    products = products.reshape(*products.shape[:-2], n_effects, n_predictors, n_effects, n_predictors)
    return np.einsum("jab,...axby->...jxy", basis, products)
