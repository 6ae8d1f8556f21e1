"""Student's t: a Gaussian whose covariance is divided, in each row, by a hidden gamma variable.

Given that variable's mean, the step for the means and scale matrices is the Gaussian's. The degrees of
freedom would crawl under the same treatment, so they take a Newton step on the t density itself.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import gammaln

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families import tails
from emkit.families.composite import Composite
from emkit.families.defaults import Profile
from emkit.families.expansions.base import Expansion, Seen
from emkit.families.expansions.shapes import t_in_df
from emkit.families.family import Family
from emkit.families.gaussian import Gaussian, Structure, rounding
from emkit.families.gaussian.moments import diagonals
from emkit.families.univariate.family import Univariate
from emkit.families.univariate.newton import Local, Scales
from emkit.parameters import Constraint, Positive, Real, Shared

MOST_DF = 1e4
"""Degrees of freedom at this ceiling stand for the Gaussian."""


def df_constraint(df: float | str, shape: tuple[int, ...]) -> Constraint:
    constraint = Shared(Positive((1 if df == "shared" else shape[0], *shape[1:]), ceiling=MOST_DF), shape)
    return constraint if isinstance(df, str) else constraint.holding(np.full(shape, float(df)))


def log_kernel(distances: Array, n_observed: Array | int, df: Array) -> Array:
    """The t's log-density, less the log-density of the Gaussian with its scale matrix at the centre."""
    half = np.maximum(n_observed, 1e-300) / 2
    constant = gammaln(half) - tails.log_beta(df / 2, half) - half * np.log(df / 2)
    return np.where(n_observed, constant, 0) - (df + n_observed) / 2 * np.log1p(distances / df)


def _count_observed(rows: Rows) -> Array:
    known = rows.numbers if rows.totals is None else np.c_[rows.numbers, rows.totals]
    return np.count_nonzero(~np.isnan(known), axis=1)


class StudentT(Composite):
    """The multivariate t, with `means`, `scale_matrices` and `df`.

    Parameters
    ----------
    df : float or str
        A number to fix the degrees of freedom, "shared" to estimate one for all components, or "separate".
    covariance_type : str, optional
        A structure, such as "diag" or "VEV". By default it is that of the model, or "full".
    prior : dict, optional
        Any of the conjugate prior's `shrinkage`, `mean`, `dof` and `scale`. By default it is that of the model.
    """

    name = "t"
    censorable = True
    takes_newton_steps = True
    _n_sharing = 1  # Among several runs: how many components in a row have one df.

    def __init__(self, df: float | str = "shared", covariance_type: str | None = None, prior: Any = None) -> None:
        positive = isinstance(df, int | float | np.number) and 0 < df < np.inf
        if not (df in ("shared", "separate") if isinstance(df, str) else positive):
            raise InputError(f"df must be 'shared', 'separate' or a positive number, but is {df!r}.")
        self.df = df
        self.covariance_type = covariance_type
        self.prior = prior

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        gaussian = Gaussian(self.covariance_type, self.prior).adapted(rows, columns, n_components, prior)
        return StudentT(self.df, **{name: gaussian.settings()[name] for name in ("covariance_type", "prior")})

    def bound(self, n_components: int, columns: Sequence[Column]) -> Family:  # type: ignore[override]
        if any(column.censored for column in columns):
            if len(columns) > 1 or self.prior:
                raise InputError(
                    "The t family takes intervals in one column at a time, and without a prior. "
                    "Give family={column: 't', ...}."
                )
            return _CensoredT(self.df, self.covariance_type).bound(n_components, columns)
        return super().bound(n_components, columns)

    def make_parts(self) -> list[Family]:
        return [Gaussian(self.covariance_type, self.prior).bound(self.n_components, self.columns)]

    def stacked(self, n_runs: int) -> Family | None:
        family = self._stacked_with_parts(n_runs)
        if family is not None and self.df == "shared":
            family.parameters = {**family.parameters, "df": df_constraint("separate", (family.n_components,))}
            family._n_sharing = self.n_components
        return family

    def outer_name(self, part: int, name: str) -> str:
        return "scale_matrices" if name == "covariances" else name

    def constraints(self) -> dict[str, Constraint]:
        return super().constraints() | {"df": df_constraint(self.df, (self.n_components,))}

    @property
    def gaussian(self) -> Gaussian:
        assert isinstance(self.parts[0], Gaussian)
        return self.parts[0]

    @property
    def exact_m_step(self) -> bool:
        return self.parameters["df"].size == 0 and self.gaussian.exact_m_step

    @property
    def work_per_row(self) -> float:
        return 2 * self.gaussian.work_per_row + 800 * self.n_components

    def initial(self) -> Params:
        return super().initial() | {"df": np.full(self.n_components, 5.0)}

    def interior(self, params: Params) -> Params:
        return params | {"df": self.parameters["df"].impose(np.clip(params["df"], 2, 30))}

    def _observed(self, rows: Rows) -> tuple[Array, Array | int]:
        """The different numbers of observed cells, and which each row has."""
        if not rows.gaps:
            return np.array([len(self.columns)]), 0
        n_observed = rows.derived("n_observed", _count_observed)
        return np.arange(len(self.columns) + 1), n_observed

    def _log_kernels(self, distances: Array, rows: Rows, df: Array) -> Array:
        sizes, which = self._observed(rows)
        constants = log_kernel(np.zeros(1), sizes, df[:, None])[:, np.atleast_1d(which)]
        return constants - (df[:, None] + sizes[which]) / 2 * np.log1p(distances / df[:, None])

    def log_density(self, params: Params, rows: Rows) -> Array:
        if rows.upper is not None:
            return self._univariate().log_density(self._by_column(params), rows)
        peaks, distances = self.gaussian.peaks_and_distances(self.inner(0, params), rows)
        return peaks + self._log_kernels(distances, rows, params["df"])

    def _univariate(self) -> Univariate:
        if len(self.columns) > 1:
            raise InputError("A t over several columns cannot be evaluated on intervals.")
        return _CensoredT(self.df, self.covariance_type).bound(self.n_components, self.columns)

    @staticmethod
    def _by_column(params: Params) -> Params:
        return params | {"df": params["df"][:, None]}

    def _scales(self) -> Scales:
        return Scales({"df": self.parameters["df"]}, {})

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        inner = self.inner(0, params)
        df = params["df"]
        sizes, which = self._observed(rows)
        distances = self.gaussian.peaks_and_distances(inner, rows)[1]
        precisions = (df[:, None] + sizes[which]) / (df[:, None] + distances)
        moments = self.gaussian.moments(inner, rows, responsibilities * precisions, responsibilities)
        if self.parameters["df"].size == 0:
            return moments, None

        slopes, bends = t_in_df(distances, sizes[which] if rows.gaps else len(self.columns), df[:, None])
        return moments, Local.summed(([slopes], [[bends]]), responsibilities, {"df": df}, self._scales(), 0 * df)

    def hides_more(self, rows: Rows) -> bool:
        return True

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
        inner = self.gaussian.expansion(self.inner(0, params), params["df"])
        return inner and Seen(inner, self._names[0] | {"df": "df"}, partial(self.rows_for, 0))

    def maximize(self, params: Params, stats: Any) -> Params:
        return super().maximize(params, stats[:1]) | (
            stats[1].pooled(self._n_sharing).stepped() if stats[1] else {"df": params["df"]}
        )

    def gradient(self, params: Params, stats: Any) -> Params:
        of_df = stats[1].gradient(params) if stats[1] else {"df": 0 * params["df"]}
        return super().gradient(params, stats[:1]) | of_df

    def shorten(self, previous: Params, params: Params) -> Params:
        return self._scales().halved(previous, params)

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        means = params["means"].repeat(counts, axis=0)
        df = params["df"].repeat(counts)[:, None]
        deviations = self.gaussian.sample(self.inner(0, params) | {"means": 0 * params["means"]}, counts, rng)
        return means + deviations / np.sqrt(np.maximum(rng.chisquare(df), 1e-100) / df)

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
        if rows.upper is not None:
            return self._univariate().completed(self._by_column(params), rows, component, rng)
        inner = self.inner(0, params)
        df = params["df"][component]
        sizes, which = self._observed(rows)
        centres = self.gaussian.completed(inner, rows, component, None)
        if rng is None:
            return centres
        distances = self.gaussian.peaks_and_distances(inner, rows)[1][component]
        precisions = rng.chisquare(df + sizes[which], len(rows)) / (df + distances)
        return centres + (self.gaussian.completed(inner, rows, component, rng) - centres) / np.sqrt(precisions)[:, None]

    def profile(self, params: Params) -> Profile:
        scales = np.sqrt(diagonals(params["scale_matrices"]))
        return self.by_column({"centre": params["means"], "scale": scales, "df": params["df"][:, None] + 0 * scales})


class _CensoredT(Univariate):
    """The same family for one column with intervals, which have no closed step."""

    name = "t"
    censorable = True
    equivariance = ("shift", "scale")

    def __init__(self, df: float | str, covariance_type: str | None) -> None:
        self.df = df
        self.covariance_type = covariance_type

    def constraints(self) -> dict[str, Constraint]:
        structure = Structure.named(self.covariance_type or "full").simplified(*self.shape)
        scale_matrices = structure.constraint(*self.shape, rounding.floor(self.columns, self.n_components))
        return {"means": Real(self.shape), "scale_matrices": scale_matrices, "df": df_constraint(self.df, self.shape)}

    def initial(self) -> Params:
        return {"means": self.typical[0], "scale_matrices": self.typical[1] ** 2, "df": self.filled(5.0)}

    interior: Callable[..., Params] = StudentT.interior

    def units(self, params: Params) -> Params:
        return {"means": np.sqrt(params["scale_matrices"])}

    def log_pdf(self, x: Array, means: Array, scale_matrices: Array, df: Array) -> Array:
        return log_kernel((x - means) ** 2 / scale_matrices, 1, df) - np.log(2 * np.pi * scale_matrices) / 2

    def log_cdf(self, x: Array, means: Array, scale_matrices: Array, df: Array) -> Array:
        return tails.log_t_cdf((x - means) / np.sqrt(scale_matrices), df)

    def log_sf(self, x: Array, means: Array, scale_matrices: Array, df: Array) -> Array:
        return self.log_cdf(-x, -means, scale_matrices, df)

    def moments(self, means: Array, scale_matrices: Array, df: Array) -> tuple[Array, Array]:
        return means, np.where(df > 2, scale_matrices * df / np.maximum(df - 2, 1e-300), np.inf)

    def widths(self, params: Params, stats: Any, counts: Array) -> Array:
        return params["scale_matrices"]

    def draw(self, rng: np.random.Generator, means: Array, scale_matrices: Array, df: Array) -> Array:
        return means + np.sqrt(scale_matrices) * rng.standard_t(df)
