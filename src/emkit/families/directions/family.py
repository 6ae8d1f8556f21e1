"""The von Mises-Fisher family.

On the sphere, its log-density is that of a round Gaussian but for the constant. So it has the Gaussian's kernels and
statistics, which keep their digits however concentrated the rows are.
"""

from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.matrices.sparse import SparseCells
from emkit.data.rows import Rows
from emkit.errors import CannotFitError
from emkit.families.abilities import Collapse, Expectation, RowCounts
from emkit.families.defaults import Profile
from emkit.families.directions.normaliser import circular_variance, concentration, log_peak
from emkit.families.family import Family
from emkit.families.gaussian import screened
from emkit.families.gaussian.degeneracy import narrow_on_few_rows
from emkit.families.gaussian.moments import Moments
from emkit.kernels.gaussian import passes as kernels
from emkit.kernels.posterior import NEGLIGIBLE, SLIGHT, Outputs
from emkit.kernels.wide.sparse import SparseCentres
from emkit.parameters import Constraint, Metric, Positive
from emkit.parameters.sphere import Directions, unit

_LEAST_VARIANCE = 1e-15  # Circular. Rows that are closer differ only by the rounding of float32.
_LEAST_COSINE = 1e-8


def on_sphere(rows: Rows, dtype: Any = float) -> Rows:
    """Each scaled to length 1. A blank row becomes zeros."""
    if rows.sparse is not None:
        return rows.with_cells(rows.derived("on sphere", _sparse_on_sphere))
    lengths = np.sqrt(np.einsum("ia,ia->i", rows.values, rows.values, dtype=float))
    scaled = np.multiply(rows.values, 1 / lengths[:, None], out=np.empty(rows.values.shape, dtype))
    return rows.with_cells(np.nan_to_num(scaled, copy=False) if rows.gaps else scaled, gaps=False)


def _where_observed(by_row: Array, rows: Rows) -> Array:
    return np.where(np.isnan(rows.values[:, 0]), 0.0, by_row) if rows.gaps else by_row


def _sparse_on_sphere(rows: Rows) -> Any:
    assert rows.sparse is not None
    own = rows.sparse.matrix
    lengths = np.sqrt(rows.sparse.squared_lengths()).repeat(np.diff(own.indptr))
    return SparseCells(type(own)((own.data / lengths, own.indices, own.indptr), own.shape))


class VonMisesFisher(Family):
    """Components on the sphere, with `directions` (k x d, of length 1) and `concentrations` (k).

    A row counts by its direction alone. The rows may be those of a sparse matrix.

    References
    ----------
    Banerjee, A., Dhillon, I. S., Ghosh, J. and Sra, S. (2005). Clustering on the unit hypersphere using von
    Mises-Fisher distributions. Journal of Machine Learning Research, 6, 1345-1382.
    """

    name = "von_mises_fisher"
    support = "rows that are whole or wholly missing, and not all zero"
    shares_units = True
    directional = True
    yields_to_t = False
    remedy = "Use fewer components."

    def constraints(self) -> dict[str, Constraint]:
        k = self.n_components
        if (d := len(self.columns)) < 2:
            raise CannotFitError("The von_mises_fisher family needs at least 2 columns: a row is a direction.")
        return {"directions": Directions((k, d)), "concentrations": Positive(k, floor=d * _LEAST_COSINE)}

    def outside_support(self, rows: Rows) -> Array:
        if rows.sparse is not None:
            return rows.sparse.squared_lengths()[:, None] < 1e-300
        if rows.gaps:
            gaps = np.isnan(rows.values)
            if (in_part := gaps & ~gaps.all(axis=1, keepdims=True)).any():
                return in_part
        is_zero = np.einsum("ia,ia->i", rows.values, rows.values, dtype=float)[:, None] < 1e-300
        return np.broadcast_to(is_zero, rows.values.shape)

    @property
    def work_per_row(self) -> float:
        return self.n_components * (30 + 4 * len(self.columns))

    def initial(self) -> Params:
        k, d = self.parameters["directions"].shape
        return {"directions": np.full((k, d), d**-0.5), "concentrations": np.full(k, float(d))}

    def _densities(self, params: Params, log_weights: Array | float = 0.0) -> kernels.Densities:
        directions = np.ascontiguousarray(unit(params["directions"]))  # A jump of the engine's leaves the sphere.
        kappa = params["concentrations"]
        d = len(self.columns)
        precisions = kappa[:, None].repeat(d, axis=1)
        return kernels.Densities(directions, np.empty((0, 0, 0)), precisions, log_peak(kappa, d) + log_weights)

    def _sparse_centres(self, params: Params) -> SparseCentres:
        return SparseCentres(unit(params["directions"]))

    def log_density(self, params: Params, rows: Rows) -> Array:
        points = on_sphere(rows)
        if points.sparse is None:
            densities = np.empty((self.n_components, len(rows)))
            kernels.evaluate(points.values, self.prepared(params, self._densities), Outputs(log_joint=densities.T))
            return _where_observed(densities, rows)
        kappa = params["concentrations"]
        distances = self.prepared(params, self._sparse_centres).distances(points.sparse.matrix, np.ones(len(rows)))
        return np.ascontiguousarray((log_peak(kappa, len(self.columns)) - kappa / 2 * distances).T)

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Moments:
        """Take moments about the directions. Of the squares, only each component's total means anything."""
        responsibilities = _where_observed(responsibilities, rows)
        rows = on_sphere(rows)
        centres = np.ascontiguousarray(unit(params["directions"]))
        if rows.sparse is None:
            counts, sums, squares = kernels.weighted_moments(rows.values, responsibilities, centres, correlated=False)
        else:
            counts = responsibilities.sum(axis=1)
            sums = responsibilities @ rows.sparse.matrix - counts[:, None] * centres
            squares = -2 * centres * sums  # On the sphere, |x - c|² is -2 c . (x - c).
        return Moments(centres, counts, sums, squares, counts)

    def _screened(self, params: Params, log_weights: Array, rows: Rows, cutoff: float) -> Expectation | None:
        if rows.sparse is not None or rows.gaps:
            return None
        densities = self._densities(params, log_weights)
        if cutoff == NEGLIGIBLE and not screened.pays(densities, log_weights, rows, hard=False):
            return None
        expect = screened.expectation(densities, cutoff)
        return lambda batch: expect(on_sphere(batch))

    def expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        """Prepare a mixture's whole E-step as one kernel, if there are many components to skip.

        Parameters
        ----------
        params, log_weights, hard, rows
            As for the Gaussian.

        Returns
        -------
        function or None
            None if there are not, or the rows are sparse or have gaps.
        """
        return self._screened(params, log_weights, rows, 0.0 if hard else NEGLIGIBLE)

    def rough_expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        """Prepare an E-step that skips all but the nearest components.

        Parameters
        ----------
        params, log_weights, hard, rows
            As for the Gaussian.

        Returns
        -------
        function or None
            None for sparse rows, or with gaps.
        """
        return self._screened(params, log_weights, rows, 0.0 if hard else SLIGHT)

    def for_codebook(self, rows: Rows) -> Rows:
        """Place the rows for the k-means fit from which a large job starts.

        Parameters
        ----------
        rows : Rows

        Returns
        -------
        Rows
            On the sphere.
        """
        return on_sphere(rows, np.float32)

    def features(self, rows: Rows) -> Array:
        return on_sphere(rows).numbers

    @staticmethod
    def _circular_variances(stats: Moments, directions: Array) -> Array:
        return stats.about(directions).squares.sum(axis=1) / (2 * stats.weights + 1e-300)

    def maximize(self, params: Params, stats: Moments) -> Params:
        resultants = stats.sums / (stats.weights[:, None] + 1e-300) + stats.centres
        has_direction = np.vecdot(resultants, resultants)[:, None] > 1e-30
        directions = self.parameters["directions"].impose(np.where(has_direction, resultants, stats.centres))
        variances = np.clip(self._circular_variances(stats, directions), _LEAST_VARIANCE, 1 - _LEAST_COSINE)
        kappa = np.where(stats.weights > 1e-250, concentration(variances, len(self.columns)), params["concentrations"])
        return {"directions": directions, "concentrations": self.parameters["concentrations"].impose(kappa)}

    def gradient(self, params: Params, stats: Moments) -> Params:
        directions = unit(params["directions"])
        kappa = params["concentrations"]
        sums = stats.about(directions).sums
        excess = circular_variance(kappa, len(self.columns)) - self._circular_variances(stats, directions)
        along_sphere = sums - directions * np.vecdot(sums, directions)[:, None]
        return {"directions": kappa[:, None] * along_sphere, "concentrations": stats.weights * excess}

    def step_metric(self, params: Params, importance: Array) -> Metric:
        kappa = params["concentrations"]
        information = kappa * (1 - circular_variance(kappa, len(self.columns)))
        return {"directions": (importance * np.sqrt(np.abs(information)))[:, None].__mul__}

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        """Look for a component whose density grows without bound.

        Parameters
        ----------
        params, stats, counts, count_rows
            As for the Gaussian.

        Returns
        -------
        tuple or None
            The first such component and what is wrong with it, or None.
        """
        variances = circular_variance(params["concentrations"], len(self.columns))
        judged = self.parameters["concentrations"].free
        for c in np.flatnonzero(judged & (variances < 100 * _LEAST_VARIANCE)).tolist():
            return c, f"rests on {count_rows()[c]:.0f} rows, which all point the same way"
        return narrow_on_few_rows(variances / np.average(variances, weights=counts + 1e-300), count_rows, 2, judged)

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        directions = unit(params["directions"]).repeat(counts, axis=0)
        falls = _falls_of_cosine(params["concentrations"].repeat(counts), len(self.columns), rng)[:, None]
        across = rng.standard_normal(directions.shape)
        across = unit(across - directions * np.vecdot(across, directions)[:, None])
        return (1 - falls) * directions + np.sqrt(falls * (2 - falls)) * across

    def completed(self, params: Params, rows: Rows, component: int, rng: np.random.Generator | None) -> Array:
        """Fill each blank row under one component.

        Parameters
        ----------
        params, rows, component, rng
            As for the Gaussian.

        Returns
        -------
        ndarray
            A blank row gets a draw, or else the mean of the points on the sphere, which is shorter than 1.
        """
        lengths = 1 - circular_variance(params["concentrations"], len(self.columns))
        filling = lengths[component] * unit(params["directions"])[component]
        if rng is not None:
            filling = self.sample(params, len(rows) * (np.arange(self.n_components) == component), rng)
        return np.where(np.isnan(rows.numbers), filling, rows.numbers)

    def location(self, params: Params) -> Array:
        return params["directions"]

    def profile(self, params: Params) -> Profile:
        yield "all", "concentration", params["concentrations"]
        yield from self.by_column({"direction": params["directions"]})

    def measures(self) -> list[str]:
        return [f"the direction of the rows in {column}" for column in self.columns]


def _falls_of_cosine(kappa: Array, d: int, rng: np.random.Generator) -> Array:
    """For each concentration, a draw of one less the cosine with the mean direction, by Wood's (1994) rejection."""
    falls = np.empty(len(kappa))
    left = np.arange(len(kappa))
    while len(left):
        b = (d - 1) / (2 * kappa[left] + np.hypot(2 * kappa[left], d - 1))
        z = rng.beta((d - 1) / 2, (d - 1) / 2, len(left))
        falls[left] = drawn = 2 * b * z / (1 - (1 - b) * z)
        typical = 2 * b / (1 + b)
        ratios = (1 + (1 - typical) * drawn / typical) / (2 - typical)
        left = left[kappa[left] * (typical - drawn) + (d - 1) * np.log(ratios) < -rng.exponential(size=len(left))]
    return falls
