"""The multivariate Gaussian as a family."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.family import Evaluation, Expectation, Family
from emkit.families.gaussian import degeneracy
from emkit.families.gaussian.held import held_covariances, held_means
from emkit.families.gaussian.moments import Moments, diagonals, each, outer
from emkit.families.gaussian.prior import ConjugatePrior
from emkit.families.gaussian.structures import Structure
from emkit.kernels import gaussian as kernels
from emkit.kernels.factors import compose, factorize
from emkit.kernels.posterior import NO_LABELS, NO_WEIGHTS, Outputs
from emkit.parameters import Constraint, Real

_LOG_2_PI = float(np.log(2 * np.pi))
_NO_SLOPES = np.empty((0, 0, 0))
_EMPTY = 1e-250  # A count that cannot be divided by.


class Gaussian(Family):
    """Gaussian components under a covariance structure.

    `covariances` is k x d x d, or k x d if the structure has no correlations. `ridge` is added to each
    variance after every M-step, as scikit-learn's reg_covar is; the steps then maximise nothing.
    """

    def __init__(self, covariance_type: str = "full", prior: ConjugatePrior | None = None, ridge: float = 0.0) -> None:
        self.covariance_type, self.prior, self.ridge = covariance_type, prior, ridge
        self.ascends = not ridge

    @property
    def exact_m_step(self) -> bool:
        free = self.parameters["means"].free
        in_two_steps = self.structure.correlated and (free.any(axis=1) & ~free.all(axis=1)).any()
        return self.ascends and not in_two_steps

    def constraints(self) -> dict[str, Constraint]:
        k, d = self.n_components, len(self.columns)
        return {"means": Real((k, d)), "covariances": self.structure.constraint(k, d)}

    @cached_property
    def structure(self) -> Structure:
        return Structure.named(self.covariance_type).simplified(self.n_components, len(self.columns))

    @cached_property
    def floors(self) -> Array:
        """Variances that keep the arithmetic finite. A component that reaches one has long since collapsed."""
        return np.array([max((1e-3 * min(column.step, column.spread)) ** 2, 1e-300) for column in self.columns])

    @cached_property
    def _no_floors(self) -> Array:
        return np.zeros(len(self.columns))

    @property
    def equivariance(self) -> tuple[str, ...]:
        unit_free = self.structure.code in ("EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV")
        return () if self.prior or self.ridge else ("shift", "scale", "column_scales")[: 2 + unit_free]

    @property
    def shares_units(self) -> bool:
        return self.structure.shape == "I"

    @property
    def work_per_row(self) -> float:
        d = len(self.columns)
        return self.n_components * (30 + 4 * d + (d * d if self.structure.correlated else 0))

    def initial(self) -> Params:
        k = self.n_components
        centres, spreads = np.array([(column.centre, column.spread or 1.0) for column in self.columns]).T
        variances = np.full_like(spreads, np.mean(spreads**2)) if self.structure.shape == "I" else spreads**2
        covariance = np.diag(variances) if self.structure.correlated else variances
        return {"means": centres[None].repeat(k, 0), "covariances": covariance[None].repeat(k, 0)}

    def _densities(self, params: Params, log_weights: Array) -> kernels.Densities:
        slopes, variances = _NO_SLOPES, params["covariances"]
        if variances.ndim == 3:
            slopes, variances, _ = factorize(variances, self._no_floors)
        peaks = log_weights.copy()
        peaks[: len(variances)] -= (np.add.reduce(np.log(variances), axis=1) + variances.shape[1] * _LOG_2_PI) / 2
        return kernels.Densities(np.ascontiguousarray(params["means"]), slopes, 1 / variances, peaks)

    def expectation(self, params: Params, log_weights: Array, hard: bool) -> Expectation:
        densities = self._densities(params, log_weights)

        def expect(rows: Rows) -> tuple[float, Array, Moments]:
            weights = NO_WEIGHTS if rows.weights is None else rows.weights
            labels = NO_LABELS if rows.labels is None else rows.labels
            log_likelihood, (counts, sums, squares) = kernels.expect(rows.numbers, weights, labels, densities, hard)
            return log_likelihood, counts, Moments(densities.means, counts[: len(sums)], sums, squares)

        return expect

    def evaluation(self, params: Params, log_weights: Array) -> Evaluation:
        densities = self._densities(params, log_weights)
        return lambda rows, outputs: kernels.evaluate(rows.numbers, densities, outputs)

    def log_density(self, params: Params, rows: Rows) -> Array:
        densities = np.empty((self.n_components, len(rows)))
        self.evaluation(params, np.zeros(self.n_components))(rows, Outputs(log_joint=densities.T))
        return densities

    def statistics(self, params: Params, rows: Rows, shares: Array) -> Moments:
        means = params["means"]
        return Moments(means, *kernels.weighted_moments(rows.numbers, shares, means, self.structure.correlated))

    def maximize(self, params: Params, stats: Moments) -> Params:
        previous, (free_means, free_covariances) = params["covariances"], self.parameters.values()
        if self.prior is not None:
            stats += self.prior.as_moments(stats.centres, previous)
        counts = np.maximum(stats.counts, _EMPTY)
        shift = stats.sums / counts[:, None]
        means = stats.centres + shift
        observed = stats.squares / each(counts, previous) - outer(shift, shift, previous)
        if free_means.fixed is not None:
            averages, means = means, held_means(means, previous, free_means.fixed)
            observed += outer(means - averages, means - averages, previous)
        if self.prior is not None:
            observed *= each(counts / (counts + self.prior.extra_rows), previous)
            counts = counts + self.prior.extra_rows
        if np.minimum.reduce(counts) == _EMPTY:
            observed = np.where(each(counts, previous) == _EMPTY, previous, observed)
        return {
            "means": means,
            "covariances": self._covariances(counts, observed, previous, free_covariances),
        }

    def _covariances(self, counts: Array, observed: Array, previous: Array, constraint: Constraint) -> Array:
        if self.ridge:
            observed = observed + self.ridge * (np.eye(len(self.columns)) if observed.ndim == 3 else 1)
        covariances = self.structure.maximize(counts, self._floored(observed), previous)
        return covariances if constraint.fixed is None else held_covariances(constraint, covariances, previous)

    def _floored(self, covariances: Array) -> Array:
        if covariances.ndim == 2:
            return np.maximum(covariances, self.floors)
        slopes, variances, floored = factorize(covariances, self.floors)
        return compose(slopes, variances) if floored else covariances

    def gradient(self, params: Params, stats: Moments) -> Params:
        return dict(zip(self.parameters, stats.q_gradient(params["means"], params["covariances"]), strict=True))

    def log_prior(self, params: Params) -> float:
        return 0.0 if self.prior is None else self.prior.log_density(params["means"], params["covariances"])

    def prior_gradient(self, params: Params) -> Params:
        if self.prior is None:
            return super().prior_gradient(params)
        return dict(zip(self.parameters, self.prior.gradient(params["means"], params["covariances"]), strict=True))

    def _roots(self, params: Params) -> Array:
        slopes, variances, _ = factorize(params["covariances"], self._no_floors)
        return (slopes + np.eye(len(self.columns))) * np.sqrt(variances)[:, None, :]

    def sample(self, params: Params, counts: Array, rng: np.random.Generator) -> Array:
        draws, correlated = rng.standard_normal((counts.sum(), len(self.columns))), self.structure.correlated
        roots = self._roots(params) if correlated else np.sqrt(params["covariances"])
        for own, root in zip(np.split(draws, counts.cumsum()[:-1]), roots, strict=True):
            own[:] = own @ root.T if correlated else own * root
        draws += params["means"].repeat(counts, axis=0)
        return draws

    def location(self, params: Params) -> Array:
        return np.c_[params["means"], diagonals(params["covariances"])]

    def rulers(self, params: Params, importance: Array) -> dict[str, Callable[[Array], Array]]:
        """The Fisher metric, so that acceleration and stopping are the same under any linear map of the data."""
        covariances = params["covariances"]
        if covariances.ndim == 2:
            per_mean, per_variance = (
                importance[:, None] / np.sqrt(covariances),
                importance[:, None] / covariances,
            )
            return {"means": per_mean.__mul__, "covariances": (per_variance * 0.5**0.5).__mul__}
        whitening = np.linalg.inv(self._roots(params))
        weighted, transposed = whitening * each(importance, whitening), whitening.mT * 0.5**0.5
        return {
            "means": lambda change: weighted @ change[:, :, None],
            "covariances": lambda change: weighted @ change @ transposed,
        }

    def collapse(self, params: Params, counts: Array, count_rows: Callable[[], Array]) -> tuple[int, str] | None:
        covariances = params["covariances"]
        judged = np.asarray(diagonals(self.parameters["covariances"].free).any(axis=1))
        shares = (counts + _EMPTY) / (counts + _EMPTY).sum()
        offsets = params["means"] - shares @ params["means"]
        overall = (each(shares, covariances) * (covariances + outer(offsets, offsets, covariances))).sum(0)[None]
        return degeneracy.below_rounding(covariances, self.structure, self.columns, judged, overall) or (
            degeneracy.narrow_on_few_rows(covariances, self.structure, counts, count_rows, judged)
        )

    def influence(
        self, params: Params, row: Rows, component: int, counts: Array, without: Callable[[], Params]
    ) -> bool:
        def distance(at: Params) -> float:
            at_mean, at_row = self.log_density(at, Rows(np.r_[at["means"][[component]], row.numbers]))[component]
            return float(2 * (at_mean - at_row))

        own_spread = "V" in (self.structure.volume, self.structure.shape)
        count = counts[component] if own_spread else counts.sum()
        return degeneracy.set_by_one_row(distance(params), lambda: distance(without()), count, len(self.columns))
