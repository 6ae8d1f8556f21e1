"""The distribution function of one column under each component of a family, with the other columns unknown."""

from functools import singledispatch
from typing import Any

import numpy as np
from scipy import special

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.errors import InputError
from emkit.families import (
    Binomial,
    Factors,
    Family,
    Gaussian,
    Lognormal,
    NegativeBinomial,
    Poisson,
    StudentT,
    Univariate,
    VonMises,
    ZeroInflated,
)
from emkit.families.autoregression import Autoregression
from emkit.families.columns import Columns
from emkit.families.gaussian.moments import diagonals
from emkit.families.nested import Nested
from emkit.families.regression import Regression
from emkit.families.regression.discrete import CategoricalRegression
from emkit.families.regression.inflated import InflatedRegression
from emkit.families.stack import Stack


@singledispatch
def cdf(family: Family, params: Params, rows: Rows, j: int, y: Array) -> Array:
    """Components x rows: the probability of a value up to `y` in column j. Categories go by their levels."""
    if not family.categorical:
        raise InputError(
            f"The {family.name} family of {family.columns[j]} has no distribution function, and so no pseudo-residuals."
        )
    levels = np.full((len(family.columns[j].levels), len(family.columns)), np.nan)
    levels[:, j] = np.arange(len(levels))
    chances = np.exp(family.log_density(params, Rows(levels, gaps=True)))
    return np.pad(chances.cumsum(axis=1), ((0, 0), (1, 0)))[:, np.clip(np.floor(y) + 1, 0, len(levels)).astype(int)]


def _of_column(family: Family, params: Params, j: int) -> Params:
    return {name: params[name][:, j, None] for name in family.parameters}


def _standardised(y: Array, means: Array, covariances: Array, j: int) -> Array:
    return (y - means[:, j, None]) / np.sqrt(diagonals(covariances)[:, j, None])


@cdf.register
def _gaussian(family: Gaussian, params: Params, rows: Rows, j: int, y: Array) -> Array:
    return special.ndtr(_standardised(y, params["means"], params["covariances"], j))


@cdf.register
def _student(family: StudentT, params: Params, rows: Rows, j: int, y: Array) -> Array:
    return special.stdtr(params["df"][:, None], _standardised(y, params["means"], params["scale_matrices"], j))


@cdf.register
def _factors(family: Factors, params: Params, rows: Rows, j: int, y: Array) -> Array:
    variances = np.vecdot(params["loadings"], params["loadings"]) + params["noise_variances"]
    return special.ndtr(_standardised(y, params["means"], variances, j))


@cdf.register
def _lognormal(family: Lognormal, params: Params, rows: Rows, j: int, y: Array) -> Array:
    return cdf(family.gaussian, family.inner(0, params), rows, j, np.log(np.maximum(y, 1e-300)))


@cdf.register
def _univariate(family: Univariate, params: Params, rows: Rows, j: int, y: Array) -> Array:
    if not family.censorable:
        return cdf.dispatch(Family)(family, params, rows, j, y)
    lowest, highest = family.limits
    with np.errstate(all="ignore"):
        inside = np.exp(family.log_cdf(np.clip(y, lowest, highest), **_of_column(family, params, j)))
    return np.where(y <= lowest, 0, np.where(y >= highest, 1, inside))


@cdf.register
def _von_mises(family: VonMises, params: Params, rows: Rows, j: int, y: Array) -> Array:
    return family.cdf(y, **_of_column(family, params, j))


@cdf.register
def _poisson(family: Poisson, params: Params, rows: Rows, j: int, y: Array) -> Array:
    return np.where(y < 0, 0, special.pdtr(np.floor(y), params["rates"][:, j, None]))


@cdf.register
def _negative_binomial(family: NegativeBinomial, params: Params, rows: Rows, j: int, y: Array) -> Array:
    means, sizes = _of_column(family, params, j).values()
    return np.where(y < 0, 0, special.betainc(sizes, np.floor(y) + 1, sizes / (sizes + means)))


@cdf.register
def _binomial(family: Binomial, params: Params, rows: Rows, j: int, y: Array) -> Array:
    failures = (family.columns[j].trials if rows.trials is None else rows.trials[:, j]) - np.floor(y)
    inside = special.betainc(failures, np.floor(y) + 1, 1 - params["probabilities"][:, j, None])
    return np.where(y < 0, 0, np.where(failures > 0, inside, 1))


@cdf.register
def _zero_inflated(family: ZeroInflated, params: Params, rows: Rows, j: int, y: Array) -> Array:
    extra = params["zero_probabilities"]
    return extra * (y >= 0) + (1 - extra) * cdf(family.parts[0], family.inner(0, params), rows, j, y)


@cdf.register(Regression | InflatedRegression)
def _regression(family: Any, params: Params, rows: Rows, j: int, y: Array) -> Array:
    if isinstance(family, CategoricalRegression):  # It has a probability for each level.
        chances = np.moveaxis(family.expected(params, rows), 1, 0)
        return np.sum(chances * (np.arange(len(chances))[:, None, None] <= y), axis=0)
    return family.distribution(params, rows, y)


@cdf.register
def _columns(family: Columns, params: Params, rows: Rows, j: int, y: Array) -> Array:
    i = next(i for i, block in enumerate(family.blocks) if j in block)
    return cdf(family.parts[i], family.inner(i, params), family.rows_for(i, rows), list(family.blocks[i]).index(j), y)


@cdf.register
def _nested(family: Nested, params: Params, rows: Rows, j: int, y: Array) -> Array:
    weights = params["weights_within"]
    return np.vecmat(weights, cdf(family.parts[0], family.inner(0, params), rows, j, y).reshape(*weights.shape, -1))


@cdf.register
def _stack(family: Stack, params: Params, rows: Rows, j: int, y: Array) -> Array:
    result = np.empty((family.n_components, len(y)))
    for i, part, own in family.each(params):
        result[family.components_of(i)] = cdf(part, own, rows, j, y)
    return result


def has_cdf(family: Family) -> bool:
    """Whether every column has one."""

    def of_kind(kind: Family) -> bool:
        if isinstance(kind, ZeroInflated):
            return of_kind(kind.family)
        has_own = cdf.dispatch(type(kind)) not in (cdf.dispatch(Family), _univariate)
        return has_own or kind.categorical or kind.censorable or isinstance(kind, Autoregression)

    return all(of_kind(kind) for j in range(len(family.columns)) for kind in family.family_of(j).kinds)
