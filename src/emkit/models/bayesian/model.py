"""The Bayesian Gaussian mixture, by variational EM.

The parameters are those of the approximate posterior: `means`, `covariances` (the inverse of the expected precision),
and the expected `counts`, from which the rest follows. Its E-step is an ordinary mixture's, with other weights.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.m_step.update import updated
from emkit.families.gaussian.moments import Moments, outer
from emkit.models.bayesian.splitting import best_split
from emkit.models.components import matching
from emkit.models.mixture.model import Mixture, MixtureStats
from emkit.models.mixture.weights import Weights
from emkit.parameters import Metric, Real

_MOST_SCREENED_CELLS = 4_000_000


@dataclass(frozen=True)
class Priors:
    """precision ~ Wishart(dof, inverse of scale), and mean ~ N(mean, inverse of shrinkage * precision).

    Without correlations, each precision is Gamma(dof / 2, scale / 2), and `scale` has an entry for each column.
    """

    concentration: float
    stick_breaking: bool
    shrinkage: float
    mean: Array
    dof: float
    scale: Array


class DirichletWeights(Weights):
    """One Dirichlet for all the weights, or under stick-breaking a beta for each."""

    def __init__(self, size: int, priors: Priors, runs: tuple[int, ...] = ()) -> None:
        self.size = size
        self.runs = runs
        self.concentration = priors.concentration
        self.stick_breaking = priors.stick_breaking
        self.parameters = {"counts": Real((*runs, size))}  # A jump may take an emptying one just under zero.

    def posterior(self, counts: Array) -> Array:
        """The Dirichlets' parameters, along the last axis."""
        counts = np.maximum(counts, 0)
        if not self.stick_breaking:
            return self.concentration + counts
        posterior = np.full((*counts.shape, 2), [1.0, self.concentration])
        posterior[..., 0] += counts
        posterior[..., :-1, 1] += counts[..., :0:-1].cumsum(axis=-1)[..., ::-1]
        return posterior

    def _log_means(self, counts: Array) -> Array:
        posterior = self.posterior(counts)
        return digamma(posterior) - digamma(posterior.sum(axis=-1, keepdims=True))

    def _from_sticks(self, logs: Array) -> Array:
        if not self.stick_breaking:
            return logs
        log_weights = logs[..., 0].copy()
        log_weights[..., 1:] += logs[..., :-1, 1].cumsum(axis=-1)
        return log_weights

    def log_weights(self, params: Params) -> Array:
        return self._from_sticks(self._log_means(params["counts"]))

    def means(self, params: Params) -> Array:
        posterior = self.posterior(params["counts"])
        weights = np.exp(self._from_sticks(np.log(posterior / posterior.sum(axis=-1, keepdims=True))))
        return weights / weights.sum()

    def divergence(self, params: Params) -> Array:
        posterior = self.posterior(params["counts"])
        prior = self.posterior(np.zeros(self.size))
        constants = [gammaln(own.sum(axis=-1)) - gammaln(own).sum(axis=-1) for own in (posterior, prior)]
        terms = constants[0] - constants[1] + np.vecdot(posterior - prior, self._log_means(params["counts"]))
        return terms.sum(axis=-1) if self.stick_breaking else terms

    def initial(self) -> Params:
        return {"counts": np.ones((*self.runs, self.size))}

    def maximize(self, params: Params, stats: Array) -> Params:
        return {"counts": stats.reshape(*self.runs, self.size)}

    def interior(self, params: Params, stats: Array) -> Params:
        return {}

    def importance(self, params: Params) -> Array:
        return np.sqrt(self.means(params) + 1e-9)

    def step_metric(self, params: Params) -> Metric:
        counts = np.maximum(params["counts"], 0) + 1
        return {"counts": ((counts * counts.sum()) ** -0.5).__mul__}

    def permuted(self, params: Params, order: Array) -> Params | None:
        return None if self.stick_breaking else {"counts": params["counts"][order]}


class VariationalMixture(Mixture):
    variational = True
    needs_every_component = False
    precision = 1e-6
    family: Gaussian
    weights: DirichletWeights

    def __init__(
        self,
        family: Gaussian,
        priors: Priors,
        *,
        tied: bool,
        spherical: bool,
        n_jobs: int | None,
        runs: tuple[int, ...] = (),
    ) -> None:
        super().__init__(
            family, weights=DirichletWeights(family.n_components // math.prod(runs), priors, runs), n_jobs=n_jobs
        )
        self.priors = priors
        self.tied = tied
        self.spherical = spherical
        self.d = len(family.columns)
        self.order = self.d if family.structure.correlated else 1
        """Of each Wishart."""
        self._share = 1 / (self.weights.size if tied else 1) / (self.d if spherical else 1)

    def stacked(self, n_runs: int) -> VariationalMixture | None:
        family = self._stacked_family(n_runs)
        if not isinstance(family, Gaussian):
            return None
        shapes = {"tied": self.tied, "spherical": self.spherical}
        return VariationalMixture(family, self.priors, **shapes, n_jobs=self.n_jobs, runs=(n_runs,))

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, Any]:
        """Of several runs, the result is the whole bound: their `log_prior` is quicker to find together."""
        stats, of_rows = super().e_step(params, data)
        return stats, of_rows - self.divergence(params) if self.weights.runs else of_rows

    def dof(self, params: Params) -> Array:
        """Of each component's precision."""
        counts = np.maximum(params["counts"], 0)
        counts = counts.sum(axis=-1, keepdims=True) + 0 * counts if self.tied else counts
        return self.priors.dof + counts * (self.d if self.spherical else 1)

    def shrinkages(self, params: Params) -> Array:
        return self.priors.shrinkage + np.maximum(params["counts"], 0)

    def _halves(self, dof: Array | float) -> Array:
        return np.subtract.outer(dof, np.arange(self.order)) / 2

    def log_weights(self, params: Params) -> Array:
        """With what the uncertainty of the means and the precisions takes off the expected log-density."""
        dof = self.dof(params)
        in_precision = digamma(self._halves(dof)).mean(axis=-1) - np.log(dof / 2)
        return super().log_weights(params) + self.d / 2 * (in_precision - 1 / self.shrinkages(params))

    def divergence(self, params: Params) -> Array:
        """Of the approximate posterior of the parameters from their prior."""
        prior = self.priors
        covariances = params["covariances"]
        dof = self.dof(params).ravel()
        offsets = params["means"] - prior.mean
        ratios = prior.shrinkage / self.shrinkages(params).ravel()
        if covariances.ndim == 3:
            roots = np.linalg.cholesky(covariances)
            whitening = np.linalg.inv(roots)
            prior_root = np.linalg.cholesky(prior.scale)
            distances = np.sum(np.matvec(whitening, offsets) ** 2, axis=1)
            traces = np.sum((whitening @ prior_root) ** 2, axis=(1, 2))
            log_volumes = 2 * np.log(roots.diagonal(axis1=1, axis2=2) / prior_root.diagonal()).sum(axis=1)
        else:
            distances = np.sum(offsets**2 / covariances, axis=1)
            traces = np.sum(prior.scale / covariances, axis=1)
            log_volumes = np.log(covariances / prior.scale).sum(axis=1)
        halves = self._halves(dof)
        gammas = gammaln(self._halves(prior.dof)) - gammaln(halves) + (dof - prior.dof)[:, None] / 2 * digamma(halves)
        wisharts = (prior.dof * (log_volumes + self.d * np.log(dof)) + traces - self.d * dof) / 2
        wisharts += self.d * gammas.mean(axis=1)
        of_means = (self.d * (ratios - 1 - np.log(ratios)) + prior.shrinkage * distances) / 2
        of_components = (self._share * wisharts + of_means).reshape(params["counts"].shape)
        return of_components.sum(axis=-1) + self.weights.divergence(params)

    def log_prior(self, params: Params) -> float:
        """The part of the bound that is no sum over the rows."""
        return -float(self.divergence(params))

    def m_step(self, params: Params, stats: MixtureStats) -> Params:
        """The prior is a few made-up rows. Where several components or columns have one precision, they share them."""
        prior = self.priors
        family = self.family
        moments = stats.components
        like = params["covariances"]
        k = self.n_components
        offsets = prior.mean - moments.centres
        share = self._share
        squares = share * prior.scale + prior.shrinkage * outer(offsets, offsets, like)
        if family.ridge:
            identity = np.eye(self.d) if like.ndim == 3 else np.ones(self.d)
            squares += family.ridge * np.multiply.outer(stats.counts, identity)
        weights = np.full(k, prior.shrinkage)
        moments += Moments(moments.centres, weights, prior.shrinkage * offsets, squares, np.full(k, share * prior.dof))
        components = updated(moments, like, family.structure, family.parameters, 0 * family.least_variances)
        return self.weights.maximize(params, stats.counts) | components

    def from_partition(self, data: Rows, labels: Array, near: Params | None = None) -> Params:
        if near is None and data.labels is None:  # Stick-breaking has its highest bound with the largest first.
            labels = matching.for_each_run(partial(self._largest_first, data), labels)
        return super().from_partition(data, labels, near)

    def _largest_first(self, data: Rows, labels: Array) -> Array:
        sizes = np.bincount(labels + 1, data.weights, self.weights.size + 1)[1:]
        return np.append(np.argsort(-sizes, kind="stable").argsort(), -1)[labels]

    def _coreset_size(self, data: Rows) -> int:
        """EM never refills a component that the sample cannot support, so it is larger than usual."""
        return max(10_000, 300 * self.n_components, 10 * self.space.size)

    def stable_order(self, params: Params) -> Array:
        order = super().stable_order(params)
        return order[np.argsort(params["counts"][order] < 1, kind="stable")]

    def collapse(self, params: Params, stats: object, data: Rows) -> None:
        """The prior rules it out."""

    def nudges(self, params: Params, stats: MixtureStats, data: Rows) -> Iterator[tuple[str, Params]]:
        order = np.argsort(-np.round(params["counts"], 2), kind="stable")
        if self.priors.stick_breaking and data.labels is None and (np.diff(order) != 1).any():
            yield "The components are not in order of size.", {name: value[order] for name, value in params.items()}
        if revived := self._revived(params, data):
            yield "An empty component has a use among all the rows.", revived

    def _revived(self, params: Params, data: Rows) -> Params | None:
        """With a component split into an empty one, if the search saw only a sample and more rows suggest that."""
        counts = params["counts"]
        if counts.min() >= 1 or len(data) <= self._coreset_size(data) or data.labels is not None:
            return None
        rows = data.spaced(_MOST_SCREENED_CELLS // (self.d + self.n_components))
        # Drawn from the posterior, each component's rows are Gaussian if the model holds.
        used = np.flatnonzero(counts >= 1)
        joint = self.log_joint(params, rows).T[used]
        cumulative = np.exp(np.maximum(joint - joint.max(axis=0), -40)).cumsum(axis=0)
        labels = used[(cumulative < np.random.default_rng(0).random(len(rows)) * cumulative[-1]).sum(axis=0)]
        known = np.ones(len(rows), bool) if rows.complete else ~np.isnan(rows.exact().numbers).any(axis=1)
        best_gain = self.space.size / self.n_components * np.log(counts.sum()) / 4  # Half of what BIC would ask.
        leaving = None
        for c in used:
            members = np.flatnonzero((labels == c) & known)
            split = best_split(rows[members].numbers, rows.weight_of_each[members]) if len(members) > self.d else None
            if split and split.gain * counts[c] > best_gain:
                best_gain = split.gain * counts[c]
                leaving = members[split.leaving]
        if leaving is None:
            return None
        labels[leaving] = counts.argmin()
        start = self.from_partition(rows, labels)
        return start | {"counts": start["counts"] * counts.sum() / rows.n}

    def sample(self, params: Params, n_rows: int, rng: np.random.Generator, like: Rows | None = None) -> Rows:
        return super().sample(params | {"weights": self.weights.means(params)}, n_rows, rng, like)
