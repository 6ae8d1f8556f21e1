"""A Gaussian autoregression in each state, of one series or several.

References
----------
Hamilton, J. D. (1989). A new approach to the economic analysis of nonstationary time series and the business cycle.
Econometrica, 57, 357-384.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.errors import CannotFitError, InputError
from emkit.families.abilities import Collapse, RowCounts
from emkit.families.autoregression.equations import Equations
from emkit.families.autoregression.lags import Lags
from emkit.families.autoregression.m_step import Maximisation
from emkit.families.defaults import Profile
from emkit.families.family import Family
from emkit.families.gaussian import degeneracy, rounding
from emkit.families.gaussian.moments import diagonals
from emkit.families.regression.linear import Restrictions, coefficients_for
from emkit.kernels.regression import weighted_grams
from emkit.parameters import Constraint, Metric, PositiveDefinite, Real, Shared
from emkit.parameters.floors import ratios_to_floor

_LEAST_SCALE = 1e-9  # Of a column's spread. A state that comes near it fits its rows exactly.
_MOST_FEATURED = 20


class Autoregression(Family):
    """Its parameters are the levels, `ar` (states x lags x series x series) and `covariances`.

    The levels are `intercepts` or `means` (states x series), or under a formula `coefficients`. `shared` names any of
    the parameters, or terms of the formula. Rows must have their `lags` attached.
    """

    name = "gaussian"
    yields_to_t = False
    remedy = "Use fewer states or lags, or shared=['scales']."
    memory = 0
    """The number of earlier states on which a density depends."""
    is_stacked = False

    def __init__(self, lags: Lags, shared: Sequence[str] = (), diagonal: bool = False) -> None:
        self.lags = lags
        self.shared = shared
        self.diagonal = diagonal

    def constraints(self) -> dict[str, Constraint]:
        k = self.n_components
        d = len(self.columns)
        units = np.array([column.spread or 1.0 for column in self.columns])
        self.equations = Equations(self.lags, k, units)
        floor = np.maximum(rounding.floor(self.columns, k), (_LEAST_SCALE * units) ** 2)
        one_state: dict[str, Constraint] = {self.equations.level_name: Real((1, d))}
        if self.lags.order:
            one_state["ar"] = Real((1, self.lags.order, d, d))
        one_state["covariances"] = PositiveDefinite((1, d, d), floor=floor)
        constraints = {}
        for name, own in one_state.items():
            shape = (k, *own.shape[1:])
            constraints[name] = Shared(own, shape) if name in self.shared else own.shaped(shape)
        if self.lags.predictors is not None:
            asked = Restrictions(self.lags.predictors.names if "coefficients" in self.shared else self.shared)
            constraints["coefficients"] = coefficients_for(self.lags.predictors, (k,), asked, units[0])
        if self.diagonal and d > 1:
            uncorrelated = np.where(np.eye(d), np.full((k, d, d), np.nan), 0)
            constraints["covariances"] = constraints["covariances"].holding(uncorrelated)
        self.m_step = Maximisation(self.equations, constraints, floor)
        return constraints

    def holding(self, constraints: Mapping[str, Constraint]) -> Self:
        family = super().holding(constraints)
        if not self.is_stacked:
            free = family.parameters["covariances"].free
            if not self.diagonal and (free.any(axis=(1, 2)) != free.all(axis=(1, 2))).any():
                raise InputError("With ar_order, a state's covariance matrix is fixed whole or not at all.")
            family.m_step = Maximisation(self.equations, family.parameters, self.m_step.floor)
        return family

    def remembering(self) -> Self:
        """The family with a density for each history, in the order of their digits, with the latest state first."""
        family = copy.copy(self)
        family.memory = self.lags.order * self.lags.about_means
        family.equations = Equations(self.lags, self.equations.k, self.equations.units, family.memory)
        family.m_step = Maximisation(family.equations, self.m_step.constraints, self.m_step.floor)
        return family

    def stacked(self, n_runs: int) -> Family | None:
        """Its M-step keeps the constraints of one run, which it applies to each."""
        family = copy.copy(self)
        family.is_stacked = True
        family.n_components = n_runs * self.n_components
        family.parameters = {name: Real((family.n_components, *c.shape[1:])) for name, c in self.parameters.items()}
        return family

    @property
    def work_per_row(self) -> float:
        size = self.lags.size
        return self.n_components * self.equations.k**self.memory * (50 + size * (len(self.columns) + size / 2))

    @property
    def exact_m_step(self) -> bool:
        return not (self.lags.about_means or self.shared) and all(c.fixed is None for c in self.parameters.values())

    def require_enough(self, rows: Rows) -> None:
        n_modelled = int(np.count_nonzero(self.lags.standard(rows)[:, 0] * rows.weight_of_each))
        if n_modelled < (needed := self.lags.fewest_rows + self.n_components - 1):
            raise CannotFitError(self.lags.shortage(needed, n_modelled))

    def initial(self) -> Params:
        start = {name: np.zeros(constraint.shape) for name, constraint in self.parameters.items()}
        centres = [column.centre for column in self.columns]
        if self.lags.predictors is None or self.lags.predictors.intercept:
            start[self.equations.level_name][:, : len(centres)] = centres
        start["covariances"] += np.diag(self.equations.units**2)
        return start

    def residuals(self, params: Params, rows: Rows) -> Array:
        """Histories x series x rows. They are zero in a row that is not modelled."""
        maps = self.equations.residuals(self.equations.values(params))
        return maps.reshape(-1, *maps.shape[-2:]) @ self.lags.standard(rows).T

    def _whitened(self, params: Params) -> tuple[Array, Array]:
        values = self.equations.values(params)
        whitening, log_determinants = self.equations.whitening(values)
        maps = whitening[:, :, None] @ self.equations.residuals(values) * np.sqrt(0.5)
        peaks = log_determinants - len(self.columns) / 2 * np.log(2 * np.pi)
        return maps.reshape(-1, self.lags.size), peaks.repeat(maps.shape[2])[:, None]

    def log_density(self, params: Params, rows: Rows) -> Array:
        maps, peaks = self.prepared(params, self._whitened)
        windows = self.lags.standard(rows).T
        squares = maps @ windows
        np.square(squares, out=squares)
        if len(self.columns) > 1:
            squares = np.add.reduce(squares.reshape(len(peaks), -1, len(rows)), axis=1)
        densities = np.subtract(peaks, squares, out=squares)
        densities[:, rows.derived("not modelled", lambda _: np.flatnonzero(windows[0] == 0))] = 0
        return densities

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Array:
        return weighted_grams(self.lags.standard(rows), responsibilities)

    def maximize(self, params: Params, stats: Array) -> Params:
        return self.m_step.maximize(params, stats)

    def gradient(self, params: Params, stats: Array) -> Params:
        return self.m_step.gradient(params, stats)

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        """Each row is drawn given the earlier ones of `like`. For whole sequences, see `series`."""
        if like is None:
            raise InputError("An autoregression draws a row given those before it, and here there are none.")
        states = np.repeat(np.arange(self.n_components), counts)
        means = like.numbers - self.residuals(params, like)[states, :, np.arange(len(like))]
        return means + np.matvec(np.linalg.cholesky(params["covariances"])[states], rng.standard_normal(means.shape))

    def step_metric(self, params: Params, importance: Array) -> Metric:
        units = self.equations.units
        # An intercept takes up any change in the lags' matrices, times the series' distance from zero.
        offset = 0 if self.lags.about_means else np.abs([own.centre for own in self.columns] / units).max()
        per_unit = importance[:, None, None] / (units * (1 + offset))[:, None]

        def of_levels(change: Array) -> Array:
            return change.reshape(*importance.shape, len(units), -1) @ self.m_step.predictor_root.T * per_unit

        return {self.equations.level_name: of_levels, "ar": (units / units[:, None]).__mul__}

    def other_features(self, rows: Rows) -> list[Array]:
        """Under one regression for all the rows: their scores, their residuals, and the sizes of those."""
        windows = self.lags.standard(rows)
        regressors = np.linalg.qr(np.r_[self.equations.predictors[0], *self.equations.series[1:]].T)[0]
        Z = windows @ regressors
        responses = windows @ self.equations.series[0].T
        residuals = responses - Z @ np.linalg.lstsq(Z.T @ Z, Z.T @ responses, rcond=1e-10)[0]
        scores = (residuals[:, :3, None] * Z[:, None, :_MOST_FEATURED]).reshape(len(Z), -1)
        return [residuals, scores, np.sqrt(np.abs(residuals))]

    def affinity(self, params: Params, reference: Params) -> Array:
        """Minus the divergence over all the rows of the fit, whose windows are standard."""
        own, theirs = (self.equations.values(each) for each in (params, reference))
        whitening, log_determinants = self.equations.whitening(own)
        gaps = self.equations.residuals(theirs)[0] - self.equations.residuals(own)[0, :, 0]
        spreads = gaps @ gaps.mT + theirs.covariances[0, :, None]
        return log_determinants - np.trace(whitening @ spreads @ whitening.mT, axis1=-2, axis2=-1) / 2

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        covariances = params["covariances"]
        constraint = self.parameters["covariances"]
        judged = constraint.free.any(axis=(1, 2))
        units = self.equations.units
        for c in np.flatnonzero(judged & ~rounding.exceed(covariances, (100 * _LEAST_SCALE * units[None]) ** 2)):
            return int(c), f"fits its {count_rows()[c]:.0f} rows exactly"
        if len(covariances) == 1 or constraint.axes:
            return None
        fewest = self.lags.fewest_rows
        floor = self.m_step.floor
        if not rounding.all_exceed(covariances, rounding.SPIKE * floor[None]):
            over_floor = ratios_to_floor(covariances, floor)
            if found := degeneracy.spike_on_few_rows(
                over_floor, (units**2 / floor).min(), count_rows(), fewest, judged
            ):
                return found[0], f"fits its {count_rows()[found[0]]:.0f} rows exactly, to within their rounding"
        whitening = self.equations.whitening(self.equations.values(params))[0][0]
        others = whitening @ rounding.of_others(covariances, counts) @ whitening.mT
        return degeneracy.narrow_on_few_rows(1 / np.linalg.eigvalsh(others)[:, -1], count_rows, fewest, judged)

    def gain_from_ties(self, params: Params, stats: Any, counts: Array) -> float:
        if not self.parameters["covariances"].size:
            return 0.0
        return rounding.gain_from_ties(params["covariances"], counts, rounding.rounding_variances(self.columns))

    def _level_names(self) -> list[str]:
        return self.lags.predictors.names if self.lags.predictors else [str(column.name) for column in self.columns]

    def entry_label(self, name: str, index: tuple[int, ...], components: Sequence[str]) -> str | None:
        constraint = self.parameters[name]
        is_shared = len(components) > 1 and not constraint.distinct[1, *index[1:]]
        owner = "all" if is_shared else components[index[0]]
        if name == self.equations.level_name:
            return f"{owner}, {self._level_names()[index[1]]}"
        first, second = (self.columns[j].name for j in index[-2:])
        if name == "covariances":
            return None if self.diagonal and first != second else f"{owner}, {first}, {second}"
        return (
            f"{owner}, lag {index[1] + 1}"
            if len(self.columns) == 1
            else f"{owner}, {first} on {second} lag {index[1] + 1}"
        )

    def columns_of(self, name: str) -> list[str | int]:
        return list(self._level_names()) if name == "coefficients" else super().columns_of(name)

    def profile(self, params: Params) -> Profile:
        values = self.equations.values(params)
        levels = self._level_names() if self.lags.predictors else [self.equations.level_name.removesuffix("s")]
        sources = [f"{column.name} " for column in self.columns] if len(self.columns) > 1 else [""]
        lags = [f"{source}lag {lag + 1}" for lag in range(self.lags.order) for source in sources]
        variances = diagonals(params["covariances"])[None, ..., None]
        table = np.concatenate([values.levels, values.ar, variances], axis=-1)[0]
        for j, column in enumerate(self.columns):
            yield from (
                (column.name, *line) for line in zip([*levels, *lags, "noise variance"], table[:, j].T, strict=True)
            )

    def measures(self) -> list[str]:
        past = f" after the first {self.lags.hold_back} rows" if self.lags.hold_back else ""
        return [measure + past for measure in super().measures()]
