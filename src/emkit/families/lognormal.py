"""The lognormal: a Gaussian of the logarithms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.families.abilities import Collapse, RowCounts
from emkit.families.composite import Composite
from emkit.families.defaults import Profile
from emkit.families.expansions.base import Expansion
from emkit.families.family import Family
from emkit.families.gaussian import Gaussian, Structure, rounding
from emkit.families.gaussian.moments import diagonals
from emkit.parameters import Constraint
from emkit.parameters.floors import AT_FLOOR, raised, ratios_to_floor


def _logs(rows: Rows) -> Rows:
    with np.errstate(all="ignore"):
        lower = np.log(rows.numbers if rows.upper is None else np.maximum(rows.numbers, 0))
        if rows.upper is None:
            return rows.with_cells(lower)
        upper = np.log(rows.upper)
    unknown = (lower == -np.inf) & (upper == np.inf)
    return rows.with_cells(np.where(unknown, np.nan, lower), upper, gaps=rows.gaps or bool(unknown.any()))


def _log_jacobian(rows: Rows) -> Array:
    logs = rows.derived("logs", _logs)
    exact = ~np.isnan(logs.values) if logs.upper is None else logs.values == logs.upper
    return -np.where(exact, logs.values, 0).sum(axis=1)


def on_log_scale(column: Column) -> Column:
    size = column.centre if column.centre > 0 else column.spread
    # A step is a smaller share of a larger value, so we judge collapse by that of a large one.
    step = column.step / (size + 2 * column.spread)
    return replace(column, centre=float(np.log(size)), spread=float(np.log1p(column.spread / size)), step=step)


class Lognormal(Composite):
    """Amounts whose logarithms are Gaussian, with `log_means` and `log_covariances`.

    Parameters
    ----------
    covariance_type : str, optional
        A structure, such as "diag" or "VEV". By default it is that of the model, or "full".
    prior : dict, optional
        Any of the conjugate prior's `shrinkage`, `mean`, `dof` and `scale`. By default it is that of the model.
    """

    name = "lognormal"
    censorable = True
    support = "numbers above 0"

    def __init__(self, covariance_type: str | None = None, prior: Any = None) -> None:
        self.covariance_type = covariance_type
        self.prior = prior

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        if prior is None:
            return self
        gaussian = Gaussian(self.covariance_type).adapted(_logs(rows), columns, n_components, prior)
        return Lognormal(self.covariance_type, gaussian.settings()["prior"])

    def make_parts(self) -> list[Family]:
        structure = Structure.named(self.covariance_type or "full").simplified(self.n_components, len(self.columns))
        unshared = structure.code in ("VVV", "VVI") or (structure.code, len(self.columns)) == ("VII", 1)
        self._has_moving_floor = self.n_components > 1 and unshared
        columns = [on_log_scale(column) for column in self.columns]
        if self._has_moving_floor:  # It takes the place of the Gaussian's, which is the same at every size.
            columns = [replace(column, step=1e-3 * column.step) for column in columns]
        return [Gaussian(self.covariance_type, self.prior).bound(self.n_components, columns)]

    @property
    def gaussian(self) -> Gaussian:
        assert isinstance(self.parts[0], Gaussian)
        return self.parts[0]

    def _floors(self, params: Params) -> Array | None:
        """Components x columns: the variance of the rounding on the log scale, at each component's median."""
        if not self._has_moving_floor or self.parameters["log_covariances"].fixed is not None:
            return None
        return rounding.steps_to_zero(self.columns, np.exp(params["log_means"])) ** -2

    def maximize(self, params: Params, stats: Any) -> Params:
        params = super().maximize(params, stats)
        floors = self._floors(params)
        if floors is None or rounding.all_exceed(params["log_covariances"], floors):
            return params
        return params | {"log_covariances": raised(params["log_covariances"], floors)}

    def on_floor(self, params: Params) -> Params:
        if (floors := self._floors(params)) is None:
            return {}
        covariances = params["log_covariances"]
        marked = ratios_to_floor(covariances, floors) <= AT_FLOOR
        if covariances.ndim == 3:  # The entries of a matrix hang together.
            marked = np.broadcast_to(marked[:, :1, None], covariances.shape)
        return {"log_covariances": marked}

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        if (floors := self._floors(params)) is None:
            return super().collapse(params, stats, counts, count_rows)
        return self.gaussian.collapse_over(floors, self.inner(0, params), counts, count_rows)

    def gain_from_ties(self, params: Params, stats: Any, counts: Array) -> float:
        if (floors := self._floors(params)) is None:
            return super().gain_from_ties(params, stats, counts)
        return rounding.gain_from_ties(params["log_covariances"], counts, floors)

    def constraints(self) -> dict[str, Constraint]:
        constraints = super().constraints()
        self.equivariance = ("scale", "column_scales") if "shift" in self.equivariance else ()
        return constraints

    def stacked(self, n_runs: int) -> Family | None:
        return self._stacked_with_parts(n_runs)

    def outer_name(self, part: int, name: str) -> str:
        return f"log_{name}"

    def rows_for(self, part: int, rows: Rows) -> Rows:
        return rows.derived("logs", _logs)

    def outside_support(self, rows: Rows) -> Array:
        return (rows.values if rows.upper is None else rows.upper) <= 0

    def log_density(self, params: Params, rows: Rows) -> Array:
        of_logs = self.parts[0].log_density(self.inner(0, params), self.rows_for(0, rows))
        return of_logs + rows.derived("log_jacobian", _log_jacobian)

    def expansion(self, params: Params) -> Expansion | None:
        """Expand each component's log-density to second order, for information in one pass.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        Expansion or None
            Its scores and curvature. None leaves the information to differences.
        """
        return self._expansion_of(0, params)

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        return np.exp(self.parts[0].sample(self.inner(0, params), counts, rng))

    def location(self, params: Params) -> Array:
        return np.exp(params["log_means"])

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
        cells = self.inner(0, params), _logs(rows), component
        return np.exp(self.gaussian.completed(*cells, rng) if rng else self.gaussian.log_mean_exp(*cells))

    def profile(self, params: Params) -> Profile:
        spreads = np.sqrt(diagonals(params["log_covariances"]))
        return self.by_column({"median": np.exp(params["log_means"]), "sd of log": spreads})
