"""Binomial and count responses with one grouping factor, by adaptive Gauss-Hermite quadrature.

A subject's effects are Λ u, where G = Λ Λ' and u is standard normal. The nodes are centred on the mode of u, and scaled
by the curvature there, H = L L'. With one node that is Laplace's approximation.

The gradient is that of the sum itself, whose nodes move with the parameters. So the steps ascend with any number of
nodes. The curvature is that of the linear model which the mode's weights give.

References
----------
Pinheiro, J. C. and Chao, E. C. (2006). Efficient Laplacian and adaptive Gaussian quadrature algorithms for multilevel
generalized linear mixed models. Journal of Computational and Graphical Statistics, 15, 58-81.
"""

import copy
import math
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import product as combinations
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.kernels.mixed.quadrature import node_sums
from emkit.kernels.mixed.stacks import (
    crossproduct,
    dot,
    inverse_root,
    outer,
    product,
    times,
    transposed,
    weighted_gram,
)
from emkit.kernels.simd.vectors import ROWS
from emkit.models.mixed.likelihoods.family import (
    Derivatives,
    Integrals,
    MixedDesign,
    Posterior,
    RandomEffects,
    Statistics,
)
from emkit.models.mixed.likelihoods.linear import sensitivities_to
from emkit.models.mixed.likelihoods.responses import LARGEST_PREDICTOR, Counts, log_rising
from emkit.models.mixed.likelihoods.subjects import Visits, visits_of

MOST_NODES = 20_000
MOST_NODES_EACH = 200
DECISIVE = 25
"""The sd of log-odds beyond which a variance has run off."""
_MOST_NEWTON_STEPS = 200
_SETTLED = 1e-6  # The last change in a linear predictor. What is left after it is about its square.
_NUGGET = 1e-12  # Added to the variances, so that Λ has an inverse.
_NODES_TO_PREDICT = 400
_CELLS_AT_ONCE = 2**17


class Grid(NamedTuple):
    nodes: Array
    """Effects x nodes. Some without weight fill up the last vector."""
    log_weights: Array
    """For the standard normal density."""


@cache
def grid(n_nodes: int, n_effects: int) -> Grid:
    nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
    picks = np.array(list(combinations(range(n_nodes), repeat=n_effects)), int).reshape(n_nodes**n_effects, -1).T
    log_weights = np.log(weights / weights.sum())[picks].sum(axis=0)
    spare = -len(log_weights) % ROWS
    return Grid(np.pad(nodes[picks], ((0, 0), (0, spare))), np.pad(log_weights, (0, spare), constant_values=-1e300))


class Asked(NamedTuple):
    """Rows to be predicted, along the last axis."""

    subjects: Array
    fixed_part: Array
    """For each class, with the offset."""
    Z: Array


class GeneralisedMixed(RandomEffects):
    continuous = False

    def __init__(
        self, design: MixedDesign, shared: Sequence[str] = (), free: Sequence[str] = (), n_nodes: int = 1
    ) -> None:
        super().__init__(design, shared, free)
        assert isinstance(design.response, Counts)
        self.response = design.response
        self.n_nodes = n_nodes

    @property
    def work_per_row(self) -> float:
        n_effects = self.variances.n_effects
        width = len(self.design.predictors)
        per_visit = 600 * (1 + n_effects) + 15 * self.n_nodes**n_effects + (20 * n_effects + width) * width
        return self.n_components * self.design.mean_size * per_visit

    def summary(self, visits: Visits) -> Array:
        return visits.sums(self.response.constants(visits.known(visits.y), visits.known(visits.trials)))[:, None]

    def integrals(self, params: Params, rows: Rows) -> Integrals:
        return _Integrals(self, params, rows)

    def maximize(self, params: Params, stats: Statistics) -> Params:
        """A variance that has run off is held, unless it is coming back: further out, only the rule's error changes."""
        stepped = super().maximize(params, stats)
        if not self.has_run_off(params):
            return stepped
        now = self._largest_variances(params)
        is_held = (now >= DECISIVE**2) & (self._largest_variances(stepped) > 0.99 * now)
        held = {name: np.where(is_held[:, None, None], params[name], stepped[name]) for name in self.variances.names}
        return stepped | held

    def has_run_off(self, params: Params) -> bool:
        return self.name == "binomial" and bool(self._largest_variances(params).max() >= DECISIVE**2)

    def _largest_variances(self, params: Params) -> Array:
        return self.variances.covariances(self.components(params)).diagonal(0, 1, 2).max(axis=1, initial=0)

    def nodes_to_predict(self, variances: Array) -> Array:
        """For linear predictors with these posterior variances: a few sizes of rule, or 1 if none is affordable.

        The wider a predictor, the further out lies the mass of its exponential, and the sharper is its logistic.
        """
        power = 1 / self.variances.n_effects
        most = min(int(MOST_NODES**power), MOST_NODES_EACH)
        if most < 3:
            return np.ones(len(variances), int)
        fewest = max(self.n_nodes, np.clip(int(_NODES_TO_PREDICT**power), 3, 40))
        doublings = np.ceil(np.log2(np.maximum(3 * variances / fewest, 1)))
        return np.minimum(fewest * 2**doublings, most).astype(int)

    def predicted(self, params: Params, subjects: Rows, asked: Asked, n_nodes: int) -> Array:
        """The mean and the variance of new responses of these subjects, each as classes x rows.

        They are sums over the nodes. The posterior is skewed, so its mean and variance alone would bias them.
        """
        finer = copy.copy(self)
        finer.n_nodes = n_nodes
        residual = self.residual_of(params)[:, None]
        moments = np.empty((2, *asked.fixed_part.shape))
        step = max(_CELLS_AT_ONCE // (self.n_components * n_nodes**self.variances.n_effects), 1)
        order = np.argsort(asked.subjects, kind="stable")
        wanted, firsts = np.unique(asked.subjects[order], return_index=True)
        for start, rows in zip(range(0, len(wanted), step), np.split(order, firsts[step::step]), strict=True):
            batch = wanted[start : start + step]
            integrals = _Integrals(finer, params, subjects[batch])
            for at in np.split(rows, range(step, len(rows), step)):
                effects, shares = integrals.at_nodes(np.searchsorted(batch, asked.subjects[at]), asked.Z[:, at])
                moments[..., at] = self.response.averaged(asked.fixed_part[:, at, None] + effects, shares, residual)
        return moments


def _means_and_variances(predictors: Array, logistic: bool) -> tuple[Array, Array]:
    """The first two derivatives of the cumulant function."""
    odds = np.exp(np.clip(predictors, -LARGEST_PREDICTOR, LARGEST_PREDICTOR))
    if not logistic:
        return odds, odds
    failures = 1 / (1 + odds)
    odds *= failures
    return odds, odds * failures


def _distinct_counts(rows: Rows) -> tuple[Array, Array]:
    visits = visits_of(rows)
    return np.unique(visits.known(visits.y), return_inverse=True)


class _Mode(NamedTuple):
    u: Array
    predictors: Array
    means: Array
    weights: Array
    whitening: Array
    """The inverse of L."""
    log_determinant: Array
    """Of H."""


class _Integrals(Integrals):
    """Each array has the classes in front, and the visits or the subjects last."""

    def __init__(self, family: GeneralisedMixed, params: Params, rows: Rows) -> None:
        self.family = family
        self.visits = visits = visits_of(rows)
        self.variances = variances = family.variances
        self.logistic = family.response.logistic
        self.grid = grid(family.n_nodes, variances.n_effects)
        components = family.components(params)
        G = variances.covariances(components)
        self.root = np.linalg.cholesky(G + _NUGGET * np.eye(G.shape[1]) * (1 + G))
        self.loadings = self.root.mT @ visits.Z
        fixed_part = family.linear.standard(params["coefficients"]) @ visits.X + visits.offsets
        self.y = visits.known(visits.y)
        self.m = visits.known(visits.trials)
        constants = rows.values[:, 0]
        if variances.residual is not None:
            self.dispersions = components[:, -1:]
            counts, which = rows.derived("counts", _distinct_counts)
            rising, self.rising_slope = (own[:, which] for own in log_rising(counts, self.dispersions))
            constants = constants + visits.sums(rising - self.y * np.log(self.dispersions))
            fixed_part += np.log(self.dispersions)
            self.m = visits.known(self.y + 1 / self.dispersions)

        self.mode = mode = self._mode(fixed_part)
        self.spreads = times(visits.repeated(mode.whitening), self.loadings)
        y, m = (np.ascontiguousarray(np.broadcast_to(own, fixed_part.shape)) for own in (self.y, self.m))
        spreads = np.ascontiguousarray(self.spreads)
        self.sums = node_sums(
            visits.ends, y, m, mode.predictors, spreads, self.grid.nodes, self._log_priors(), self.logistic
        )
        self.log_densities = self.sums.log_integrals - mode.log_determinant / 2 + constants

    def _mode(self, fixed_part: Array) -> _Mode:
        """Newton's method. No weight changes faster than the exponential, so a step damped by log(1 + x) / x gains."""
        visits = self.visits
        squares = outer(self.loadings, self.loadings)
        u = np.zeros((*self.loadings.shape[:2], len(visits.sizes)))
        predictors = fixed_part.copy()
        is_settled = not u.size
        for n_steps in range(_MOST_NEWTON_STEPS + 1):
            means, weights = _means_and_variances(predictors, self.logistic)
            weights = weights * self.m
            whitening, log_determinant = inverse_root(visits.sums(squares * weights[:, None, None]), 1.0)
            if is_settled or n_steps == _MOST_NEWTON_STEPS:
                break
            slope = visits.sums(self.loadings * (self.y - self.m * means)[:, None]) - u
            step = times(transposed(whitening), times(whitening, slope))
            change = dot(self.loadings, visits.repeated(step))
            largest = np.maximum.reduceat(np.abs(change), visits.firsts, axis=-1)
            damping = np.log1p(excess := np.maximum(largest - 0.5, 1e-20)) / excess
            u += step * damping[:, None]
            predictors += change * visits.repeated(damping)
            is_settled = not largest.max() > _SETTLED
        return _Mode(u, predictors, means, weights, whitening, log_determinant)

    def _log_priors(self) -> Array:
        """At each node: its weight, times the normal density of u there over that of the node itself."""
        nodes, log_weights = self.grid
        u = self.mode.u
        whitening = self.mode.whitening
        covariances = product(whitening, transposed(whitening))
        flat = covariances.reshape(len(u), len(nodes) ** 2, u.shape[-1])
        terms = np.concatenate([dot(u, u)[:, None], 2 * times(whitening, u), flat], axis=1)
        squares = outer(nodes, nodes).reshape(len(nodes) ** 2, len(log_weights))
        log_priors = terms.mT @ (-0.5 * np.vstack([np.ones(len(log_weights)), nodes, squares]))
        log_priors += log_weights + dot(nodes, nodes) / 2
        return log_priors

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """Of the nodes under the posterior: the mean of z, and of z z'."""
        nodes = self.grid.nodes
        posteriors = self.sums.posteriors.mT
        return nodes @ posteriors, outer(nodes, nodes) @ posteriors[:, None]

    def _scores(self) -> tuple[Array, Array, Array]:
        """The derivatives of a subject's log-density in each visit's predictor, in its loadings, and in its m."""
        visits = self.visits
        u, _, means, weights, whitening, _ = self.mode
        spreads = self.spreads
        back = transposed(whitening)
        mean_z, mean_zz = self._moments
        residuals = self.y - self.m * self.sums.means[:, -1]
        residuals_z = self.y * visits.repeated(mean_z) - self.m[..., None, :] * self.sums.means[:, :-1]

        # With g = L⁻¹ times the integrand's gradient, the means of g and of z g' + I would be zero for an exact
        # integral. What they are instead says how the sum responds to a shift of the nodes, and to their scale.
        of_prior = product(whitening, back)
        whitened_u = times(whitening, u)
        shift = visits.sums(spreads * residuals[:, None]) - whitened_u - times(of_prior, mean_z)
        scale = visits.sums(outer(residuals_z, spreads)) - outer(mean_z, whitened_u) - product(mean_zz, of_prior)
        size = u.shape[1]
        scale = np.where(np.tri(size, dtype=bool)[..., None], scale, transposed(scale)) + np.eye(size)[..., None]
        scaled = times(visits.repeated(scale), spreads)
        in_weights = -0.5 * dot(scaled, spreads)
        through_weights = in_weights * weights * (1 - 2 * means if self.logistic else 1)
        shift = visits.repeated(shift + visits.sums(spreads * through_weights[:, None]))
        in_residuals = dot(spreads, shift)

        in_predictors = residuals + through_weights - weights * in_residuals
        whitened = residuals_z + (self.y - self.m * means)[:, None] * shift - weights[:, None] * scaled
        in_loadings = in_predictors[:, None] * visits.repeated(u) + times(visits.repeated(back), whitened)
        in_m = means * ((1 - means) * in_weights - in_residuals) - self.sums.cumulants
        return in_predictors, in_loadings, in_m

    @cached_property
    def _working_model(self) -> tuple[Array, Array, Array]:
        """For each subject, with V = W⁻¹ + Z G Z': C = L⁻¹ Λ' Z' W [Z, X], and then Z' V⁻¹ Z and Z' V⁻¹ X."""
        visits = self.visits
        size = len(visits.Z)
        weighted = visits.Z * self.mode.weights[:, None]
        products = np.stack([visits.sums(weighted * column) for column in (*visits.Z, *visits.X)], axis=2)
        explained = product(product(self.mode.whitening, self.root.mT[..., None]), products)
        products -= crossproduct(explained[:, :, :size], explained)
        return explained, products[:, :, :size], products[:, :, size:]

    def derivatives(self, responsibilities: Array) -> Derivatives:
        visits = self.visits
        variances = self.variances
        runs = responsibilities.shape[:2]
        of_subjects = responsibilities.reshape(math.prod(runs), -1)
        of_visits = visits.repeated(of_subjects)
        in_predictors, in_loadings, in_m = self._scores()
        slope = (of_visits * in_predictors) @ visits.X.T

        # From Λ back through Cholesky's factorisation to G.
        turned = np.tril(self.loadings @ (in_loadings * of_visits[:, None]).mT)
        inverse = np.linalg.inv(self.root)
        variance_slope = variances.traces(inverse.mT @ (turned + np.tril(turned, -1).mT) @ inverse) / 2

        explained, precisions, _ = self._working_model
        weights = of_visits * self.mode.weights
        curvature = weighted_gram(visits.X, weights)
        curvature -= weighted_gram(explained[:, :, variances.n_effects :], of_subjects[:, None]).sum(axis=1)
        flat = precisions.reshape(len(precisions), -1, precisions.shape[-1])
        information = variances.information(weighted_gram(flat, of_subjects))

        if variances.residual is not None:
            sizes = 1 / self.dispersions
            in_dispersion = visits.known(self.rising_slope + sizes * (in_predictors - self.y) - sizes**2 * in_m)
            variance_slope = np.c_[variance_slope, np.vecdot(of_visits, in_dispersion)]
            information = self._with_dispersion(information, of_subjects, of_visits)
        found = slope, curvature, variance_slope, information, weights.sum(axis=1)
        return Derivatives(*(own.reshape(*runs, *own.shape[1:]) for own in found))

    def _with_dispersion(self, information: Array, of_subjects: Array, of_visits: Array) -> Array:
        """In the working model it is a residual variance, which is added to every 1 / w."""
        visits = self.visits
        weights = self.mode.weights
        explained = visits.repeated(self._working_model[0][:, :, : len(visits.Z)])
        left = weights[:, None] * (visits.Z - times(transposed(explained), self.spreads))
        spreads = weights[:, None] * self.spreads
        diagonal = np.vecdot(of_visits, weights * (weights - 2 * dot(spreads, spreads)))
        overlaps = np.square(visits.sums(outer(spreads, spreads))).sum(axis=(1, 2))
        whole = np.pad(information, ((0, 0), (0, 1), (0, 1)))
        whole[:, -1, :-1] = whole[:, :-1, -1] = self.variances.traces(weighted_gram(left, of_visits)) / 2
        whole[:, -1, -1] = (diagonal + np.vecdot(of_subjects, overlaps)) / 2
        return whole

    def sensitivities(self, responsibilities: Array) -> Array:
        """That to a dispersion is left out: all the visits tell it, and so it is never known from few groups."""
        of_effects = sensitivities_to(self.variances.basis, self._working_model[2][None], responsibilities)
        n_others = len(self.variances.blocks) - self.variances.n_random
        return np.pad(of_effects, ((0, 0), (0, 0), (0, n_others), (0, 0), (0, 0)))

    def at_nodes(self, subjects: Array, Z: Array) -> tuple[Array, Array]:
        """Classes x new rows x nodes: what the effects add to the linear predictor, and the posterior probability."""
        loadings = self.root.mT @ Z
        spreads = times(self.mode.whitening[..., subjects], loadings)
        effects = dot(loadings, self.mode.u[..., subjects])[..., None] + spreads.mT @ self.grid.nodes
        return effects, self.sums.posteriors[:, subjects]

    def posteriors(self) -> list[Posterior]:
        mean_z, mean_zz = self._moments
        if self.family.n_nodes == 1:
            mean_zz = mean_zz + np.eye(self.variances.n_effects)[..., None]
        root = self.root[..., None]
        to_effects = product(root, transposed(self.mode.whitening))
        covariances = product(product(to_effects, mean_zz - outer(mean_z, mean_z)), transposed(to_effects))
        return [Posterior(times(root, self.mode.u) + times(to_effects, mean_z), covariances)]
