"""The lognormal: a Gaussian of the logarithms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.families.composite import Composite
from emkit.families.defaults import Profile
from emkit.families.family import Family
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.moments import diagonals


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
    return replace(
        column,
        centre=float(np.log(size)),
        spread=float(np.log1p(column.spread / size)),
        step=column.step / (size + 2 * column.spread),
    )


class Lognormal(Composite):
    """Its parameters, `log_means` and `log_covariances`, are those of the logarithms."""

    name = "lognormal"
    censorable = True
    support = "numbers above 0"

    def __init__(self, covariance_type: str | None = None, prior: Any = None) -> None:
        self.covariance_type = covariance_type
        self.prior = prior

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        if prior is None:
            return self
        gaussian = Gaussian(self.covariance_type).adapted(
            _logs(rows), list(map(on_log_scale, columns)), n_components, prior
        )
        return Lognormal(self.covariance_type, gaussian.settings()["prior"])

    def make_parts(self) -> list[Family]:
        return [
            Gaussian(self.covariance_type, self.prior).bound(self.n_components, list(map(on_log_scale, self.columns)))
        ]

    def constraints(self) -> dict[str, Any]:
        constraints = super().constraints()
        self.equivariance = ("scale", "column_scales") if "shift" in self.equivariance else ()
        return constraints

    def outer_name(self, part: int, name: str) -> str:
        return f"log_{name}"

    def rows_for(self, part: int, rows: Rows) -> Rows:
        return rows.derived("logs", _logs)

    def outside_support(self, rows: Rows) -> Array:
        return (rows.values if rows.upper is None else rows.upper) <= 0

    def log_density(self, params: Params, rows: Rows) -> Array:
        return self.parts[0].log_density(self.inner(0, params), self.rows_for(0, rows)) + rows.derived(
            "log_jacobian", _log_jacobian
        )

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        return np.exp(self.parts[0].sample(self.inner(0, params), counts, rng))

    def location(self, params: Params) -> Array:
        return np.exp(params["log_means"])

    def completed(self, params: Params, rows: Rows, component: int, rng: np.random.Generator | None) -> Array:
        gaussian = self.parts[0]
        inner = self.inner(0, params)
        logs = _logs(rows)
        assert isinstance(gaussian, Gaussian)
        return np.exp(
            gaussian.completed(inner, logs, component, rng) if rng else gaussian.log_mean_exp(inner, logs, component)
        )

    def profile(self, params: Params) -> Profile:
        for j, column in enumerate(self.columns):
            yield column.name, "median", np.exp(params["log_means"][:, j])
            yield column.name, "sd of log", np.sqrt(diagonals(params["log_covariances"])[:, j])
