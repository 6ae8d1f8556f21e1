"""The multivariate Gaussian as a family."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import CannotFitError, InputError
from emkit.families.abilities import Collapse, Evaluation, Expectation, RowCounts
from emkit.families.defaults import Profile
from emkit.families.expansions.base import diagonal
from emkit.families.expansions.elliptical import Elliptical, Uncorrelated
from emkit.families.family import Family, widened
from emkit.families.gaussian import degeneracy, rounding, screened
from emkit.families.gaussian.censoring import Censoring
from emkit.families.gaussian.feasibility import require_enough_rows
from emkit.families.gaussian.m_step.update import updated
from emkit.families.gaussian.moments import Moments, diagonals, each
from emkit.families.gaussian.prior import ConjugatePrior
from emkit.families.gaussian.structures import Structure
from emkit.families.gaussian.totals import WithTotals
from emkit.kernels.gaussian import passes as kernels
from emkit.kernels.gaussian.incomplete import Incomplete
from emkit.kernels.gaussian.ldl import factorize
from emkit.kernels.posterior import NEGLIGIBLE, SLIGHT, Outputs, weights_and_labels
from emkit.parameters import Constraint, Metric, Real

_NO_SLOPES = np.empty((0, 0, 0))


class Gaussian(Family):
    """Gaussian components, with `means` and `covariances`.

    `covariances` is k x d x d, or k x d if the structure has no correlations.

    Parameters
    ----------
    covariance_type : str, optional
        A structure, such as "diag" or "VEV". By default it is that of the model, or "full".
    prior : dict, optional
        Any of the conjugate prior's `shrinkage`, `mean`, `dof` and `scale`. By default it is that of the model.
    ridge : float, optional
        Added to each variance in every M-step, as scikit-learn's `reg_covar` is. The steps then maximise a penalised
        Q. By default nothing is added, and no variance is less than that of the rounding of the data.
    """

    name = "gaussian"
    censorable = True
    skips_weightless = True

    def __init__(self, covariance_type: str | None = None, prior: Any = None, ridge: float | None = None) -> None:
        self.covariance_type = covariance_type
        self.prior = prior
        self.ridge = ridge
        self.ascends = not ridge

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        if (prior := prior if self.prior is None else self.prior) is None or isinstance(prior, ConjugatePrior):
            return self
        given = prior if isinstance(prior, Mapping) else {}
        return Gaussian(self.covariance_type, ConjugatePrior.for_rows(given, rows, n_components), self.ridge)

    def constraints(self) -> dict[str, Constraint]:
        k = self.n_components
        d = len(self.columns)
        self.structure = Structure.named(self.covariance_type or "full").simplified(k, d)
        if self.structure.correlated and (censored := [column for column in self.columns if column.censored]):
            raise CannotFitError(
                f"There are intervals in {censored[0]}, so the columns cannot be correlated. "
                "Use covariance_type='diag' (--covariance diag), or give that column a family of its own."
            )
        if isinstance(self.prior, Mapping):
            self.prior = ConjugatePrior.from_data(self.prior, np.zeros(d), np.eye(d), k)
        self.shares_units = self.structure.shape == "I"
        unit_free = self.structure.code in ("EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV")
        self.equivariance = () if self.prior or self.ridge else ("shift", "scale", "column_scales")[: 2 + unit_free]
        floor = rounding.floor(self.columns, k) if self.ridge is None else 0.0
        return {"means": Real((k, d)), "covariances": self.structure.constraint(k, d, floor)}

    def stacked(self, n_runs: int) -> Family | None:
        if (family := widened(self, n_runs)) is not None:
            family.structure = replace(self.structure, n_runs=n_runs)
        return family

    def require_enough(self, rows: Rows) -> None:
        if self.ridge or self.prior:  # Components may then share their rows.
            return None if rows.n >= self.n_components else super().require_enough(rows)
        fixed = self.parameters["covariances"].fixed
        try:
            super().require_enough(rows)
            if fixed is None or np.isnan(fixed).all():
                require_enough_rows(rows, Structure.named(self.covariance_type or "full"), self.n_components)
        except CannotFitError as refusal:
            if rows.n < self.n_components:
                raise
            raise CannotFitError(f"{refusal} Or fit them with prior=True, or with a number for reg_covar.") from None

    @property
    def has_prior(self) -> bool:
        return self.prior is not None

    @property
    def exact_m_step(self) -> bool:
        free = self.parameters["means"].free
        in_two_steps = self.structure.correlated and (free.any(axis=1) & ~free.all(axis=1)).any()
        return self.ascends and not in_two_steps

    @cached_property
    def least_variances(self) -> Array:
        """They keep the arithmetic finite, and are far under the floor."""
        return np.array([max((1e-3 * min(column.step, column.spread)) ** 2, 1e-300) for column in self.columns])

    @cached_property
    def rounding_variances(self) -> Array:
        return rounding.rounding_variances(self.columns)

    @cached_property
    def _no_floors(self) -> Array:
        return np.zeros(len(self.columns))

    @property
    def work_per_row(self) -> float:
        d = len(self.columns)
        return self.n_components * (30 + 4 * d + (d * d if self.structure.correlated else 0))

    def initial(self) -> Params:
        k = self.n_components
        centres, spreads = np.array([(column.centre, column.spread or 1.0) for column in self.columns]).T
        variances = np.full_like(spreads, np.mean(spreads**2)) if self.shares_units else spreads**2
        covariance = np.diag(variances) if self.structure.correlated else variances
        return {"means": centres[None].repeat(k, 0), "covariances": covariance[None].repeat(k, 0)}

    def _densities(self, params: Params, log_weights: Array | None = None) -> kernels.Densities:
        slopes = _NO_SLOPES
        variances = params["covariances"]
        if variances.ndim == 3:
            slopes, variances, _ = factorize(variances, self._no_floors)
        log_weights = np.zeros(len(variances)) if log_weights is None else log_weights
        return kernels.densities_of(params["means"], slopes, variances, log_weights)

    @staticmethod
    def _weighted(densities: kernels.Densities, log_weights: Array) -> kernels.Densities:
        peaks = log_weights.flatten()
        peaks[: len(densities.peaks)] += densities.peaks
        return kernels.Densities(*densities[:3], peaks)

    def peaks(self, params: Params) -> Array:
        """Evaluate each component at its mean.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        ndarray
            The log-densities.
        """
        return self._densities(params).peaks

    def roots(self, params: Params) -> Array:
        """Factor the covariances.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        ndarray
            Cholesky factors or, without correlations, standard deviations.
        """
        if params["covariances"].ndim == 2:
            return np.sqrt(params["covariances"])
        slopes, variances, _ = factorize(params["covariances"], self._no_floors)
        return (slopes + np.eye(len(self.columns))) * np.sqrt(variances)[:, None, :]

    def _for_gaps(self, params: Params) -> Incomplete:
        return Incomplete(params["means"], self.roots(params))

    def _incomplete(self, params: Params, rows: Rows) -> Incomplete | WithTotals:
        if rows.totals is None or rows.total_loadings is None:
            return self.prepared(params, self._for_gaps)
        return WithTotals(params["means"], self.roots(params), rows.totals, rows.total_loadings)

    def _censoring(self, params: Params, rows: Rows) -> Censoring:
        if self.structure.correlated:
            raise InputError("Intervals cannot be evaluated under a model whose columns are correlated.")
        return Censoring(rows, params["means"], params["covariances"])

    def expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        """Prepare a mixture's whole E-step as one kernel.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        log_weights : ndarray
            The log of each component's mixing weight.
        hard : bool
            Whether each row goes wholly to its most probable component.
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        function or None
            From a batch to its log-likelihood, counts and statistics. None if there is no kernel for such rows.
        """
        if not rows.complete:
            return None
        densities = self._densities(params, log_weights)
        runs = log_weights.shape[:-1]
        if not runs and screened.pays(densities, log_weights, rows, hard):
            return screened.expectation(densities, 0.0 if hard else NEGLIGIBLE)

        def expect(batch: Rows) -> tuple[float, Array, Moments]:
            notes = weights_and_labels(batch.weights, batch.labels)
            log_likelihood, (counts, sums, squares) = kernels.expect(batch.numbers, *notes, densities, hard, runs)
            own = counts[: len(sums)]
            return log_likelihood, counts, Moments(densities.means, own, sums, squares, own)

        return expect

    def rough_expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        """Prepare an E-step that skips all but the nearest components.

        Parameters
        ----------
        params, log_weights, hard, rows
            As in `expectation`.

        Returns
        -------
        function or None
            As from `expectation`. None with correlations, gaps or noise.
        """
        densities = self._densities(params, log_weights)
        possible = screened.is_possible(densities, log_weights, rows)
        return screened.expectation(densities, 0.0 if hard else SLIGHT) if possible else None

    def for_codebook(self, rows: Rows) -> Rows:
        """Place the rows for the k-means fit from which a large job starts.

        Parameters
        ----------
        rows : Rows

        Returns
        -------
        Rows
            As they are.
        """
        return rows

    def evaluation(self, params: Params, log_weights: Array, rows: Rows) -> Evaluation | None:
        """Prepare a mixture's densities and responsibilities as one kernel.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        log_weights : ndarray
            The log of each component's mixing weight.
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        function or None
            It fills the outputs for a batch. None if there is no kernel for such rows.
        """
        densities = self._weighted(self.prepared(params, self._densities), log_weights)

        def in_full(batch: Rows, outputs: Outputs) -> float:
            return kernels.evaluate(batch.numbers, densities, outputs)

        if screened.pays(densities, log_weights, rows, hard=False):
            return screened.evaluation(densities, in_full)
        return in_full if rows.complete else None

    def _joint(self, densities: kernels.Densities, rows: Rows) -> Array:
        joint = np.empty((self.n_components, len(rows)))
        kernels.evaluate(rows.numbers, densities, Outputs(log_joint=joint.T))
        return joint

    def log_density(self, params: Params, rows: Rows) -> Array:
        if rows.complete:
            return self._joint(self.prepared(params, self._densities), rows)
        densities = self._incomplete(params, rows).densities(rows.exact().numbers)[0]
        return densities if rows.upper is None else densities + self._censoring(params, rows).log_probabilities()

    def peaks_and_distances(self, params: Params, rows: Rows) -> tuple[Array, Array]:
        """Split the log-density of each row's observed part in two.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        peaks
            ndarray: The log-density at the centre: components x rows, or x 1 without gaps.
        distances
            ndarray: Components x rows: the squared Mahalanobis distance.
        """
        if rows.gaps:
            incomplete = self._incomplete(params, rows)
            densities, distances = incomplete.densities(rows.exact().numbers, with_distances=True)
            return densities + distances / 2, distances
        own = self.prepared(params, self._densities)
        return own.peaks[:, None], self._joint(own._replace(precisions=-2 * own.precisions, peaks=0 * own.peaks), rows)

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Moments:
        return self.moments(params, rows, responsibilities, responsibilities)

    def moments(self, params: Params, rows: Rows, weights: Array, responsibilities: Array) -> Moments:
        """Collect moments about the means.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.
        weights : ndarray
            Components x rows: the weights in the sums. For a t they differ from the responsibilities.
        responsibilities : ndarray
            Components x rows: the posterior probabilities, times the rows' weights.

        Returns
        -------
        Moments
            With gaps and intervals at their conditional expectations.
        """
        means = np.ascontiguousarray(params["means"])
        if rows.complete:
            counts, sums, squares = kernels.weighted_moments(rows.numbers, weights, means, self.structure.correlated)
        else:
            incomplete = self._incomplete(params, rows)
            sums, squares = incomplete.moments(rows.exact().numbers, weights, responsibilities)
            counts = np.einsum("ci->c", weights)
        if rows.upper is not None:
            extra_sums, extra_squares = self._censoring(params, rows).extra_moments(responsibilities)
            sums = sums + extra_sums
            squares = squares + extra_squares
        n_rows = counts if weights is responsibilities else np.einsum("ci->c", responsibilities)
        return Moments(means, counts, sums, squares, n_rows)

    def hides_more(self, rows: Rows) -> bool:
        return not rows.complete

    def expansion(self, params: Params, df: Array | None = None) -> Elliptical | None:
        """Expand each component's log-density to second order, for information in one pass.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        df : ndarray, optional
            For a t with these scale matrices, its degrees of freedom.

        Returns
        -------
        Expansion or None
            Its scores and curvature. None leaves the information to differences.
        """
        if self.ridge or any(column.censored for column in self.columns):
            return None
        roots = self.roots(params)
        return (
            Elliptical(params["means"], roots, df)
            if roots.ndim == 3
            else Uncorrelated(params["means"], diagonal(roots), df)
        )

    def maximize(self, params: Params, stats: Moments) -> Params:
        if self.prior is not None:
            stats += self.prior.as_moments(stats.centres, params["covariances"])
        return updated(
            self._with_ridge(stats), params["covariances"], self.structure, self.parameters, self.least_variances
        )

    def _with_ridge(self, stats: Moments) -> Moments:
        return stats.blurred(self.ridge) if self.ridge else stats

    def gradient(self, params: Params, stats: Moments) -> Params:
        slopes = self._with_ridge(stats).q_gradient(params["means"], params["covariances"])
        return dict(zip(self.parameters, slopes, strict=True))

    def log_prior(self, params: Params) -> float:
        return 0.0 if self.prior is None else self.prior.log_density(params["means"], params["covariances"])

    def prior_gradient(self, params: Params) -> Params:
        if self.prior is None:
            return super().prior_gradient(params)
        return self.gradient(params, self.prior.as_moments(params["means"], params["covariances"]))

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        draws = rng.standard_normal((counts.sum(), len(self.columns)))
        roots = self.prepared(params, self.roots)
        for own, root, mean in zip(np.split(draws, counts.cumsum()[:-1]), roots, params["means"], strict=True):
            np.add(own @ root.T if root.size > len(root) else own * root.ravel(), mean, out=own)
        return draws

    def _conditionals(self, params: Params, values: Array, component: int) -> tuple[Array, Array]:
        own = slice(component, component + 1)
        deviations, variances = Incomplete(params["means"][own], self.roots(params)[own]).conditionals(values)
        return params["means"][component] + deviations, variances

    def completed(self, params: Params, rows: Rows, component: int, rng: np.random.Generator | None) -> Array:
        """Fill each missing or censored cell under one component.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.
        component : int
            The position of a component.
        rng : Generator or None
            For draws. None gives conditional means.

        Returns
        -------
        ndarray
            Rows x columns.
        """
        values = rows.exact().numbers
        noise = np.zeros(values.shape[1])
        if rng is not None:  # Noise, less its own regression on the observed cells, has the conditional covariance.
            counts = len(rows) * (np.arange(self.n_components) == component)
            noise = self.sample(params, counts, rng) - params["means"][component]
        if rows.totals is None or rows.total_loadings is None:
            filled = self._conditionals(params, values - noise, component)[0] + noise
        else:
            mean = params["means"][[component]]
            totals = rows.totals - noise @ rows.total_loadings.T
            own = WithTotals(mean, self.roots(params)[[component]], totals, rows.total_loadings)
            filled = mean + own.deviations(values - noise) + noise
        if rows.upper is not None:
            self._censoring(params, rows).fill(filled, component, rng)
        return filled

    def log_mean_exp(self, params: Params, rows: Rows, component: int) -> Array:
        """Give the log of the conditional mean of exp(x) under one component.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.
        component : int
            The position of a component.

        Returns
        -------
        ndarray
            Rows x columns.
        """
        means, variances = self._conditionals(params, rows.exact().numbers, component)
        means += variances / 2
        if rows.upper is not None:
            self._censoring(params, rows).tilt(means, component)
        return means

    def location(self, params: Params) -> Array:
        return np.c_[params["means"], diagonals(params["covariances"])]

    def profile(self, params: Params) -> Profile:
        return self.by_column({"mean": params["means"], "sd": np.sqrt(diagonals(params["covariances"]))})

    def step_metric(self, params: Params, importance: Array) -> Metric:
        # The Fisher metric, so that acceleration and stopping are the same under any linear map of the data.
        covariances = params["covariances"]
        if covariances.ndim == 2:
            per_mean = importance[:, None] / np.sqrt(covariances)
            per_variance = importance[:, None] / covariances
            return {"means": per_mean.__mul__, "covariances": (per_variance * 0.5**0.5).__mul__}
        whitening = np.linalg.inv(self.roots(params))
        weighted = whitening * each(importance, whitening)
        transposed = whitening.mT * 0.5**0.5
        return {
            "means": lambda change: weighted @ change[:, :, None],
            "covariances": lambda change: weighted @ change @ transposed,
        }

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        """Look for a component whose density grows without bound.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.
        counts : ndarray
            The weighted number of rows in each component.
        count_rows : function
            Gives the number of rows in each component, without their sampling weights.

        Returns
        -------
        tuple or None
            The first such component and what is wrong with it, or None.
        """
        return self.collapse_over(self.parameters["covariances"].floor, params, counts, count_rows)

    def collapse_over(self, floor: Array | float, params: Params, counts: Array, count_rows: RowCounts) -> Collapse:
        """The collapse, if the M-step keeps the covariances above this floor."""
        judged = np.asarray(diagonals(self.parameters["covariances"].free).any(axis=1))
        return degeneracy.collapse(
            params["means"], params["covariances"], self.structure, self.columns, counts, count_rows, judged, floor
        )

    def feature_steps(self) -> Array | None:
        return rounding.coarse_steps(self.columns)

    def gain_from_ties(self, params: Params, stats: Any, counts: Array) -> float:
        is_free = self.parameters["covariances"].size > 0
        return rounding.gain_from_ties(params["covariances"], counts, self.rounding_variances) if is_free else 0.0
