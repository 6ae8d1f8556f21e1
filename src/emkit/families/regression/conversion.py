"""From a family, as users name it, to its regression."""

from collections.abc import Mapping

from emkit.data.formulas import Predictors
from emkit.errors import InputError
from emkit.families.counts import Binomial
from emkit.families.family import Family
from emkit.families.nested import Nested
from emkit.families.regression import continuous, discrete
from emkit.families.regression.cure import CureRegression
from emkit.families.regression.family import Regression
from emkit.families.regression.inflated import InflatedRegression
from emkit.families.regression.linear import Restrictions
from emkit.families.zero_inflated import ZeroInflated

_COUNTS: dict[str, type[Regression]] = {
    "poisson": discrete.PoissonRegression,
    "negative_binomial": discrete.NegativeBinomialRegression,
    "binomial": discrete.BinomialRegression,
}
_KINDS: dict[str, type[Regression]] = {
    "gaussian": continuous.GaussianRegression,
    "t": continuous.StudentRegression,
    "lognormal": continuous.LognormalRegression,
    "weibull": continuous.WeibullRegression,
    "exponential": continuous.ExponentialRegression,
    "gamma": continuous.GammaRegression,
    **_COUNTS,
    "bernoulli": discrete.BinomialRegression,
    "categorical": discrete.CategoricalRegression,
}


def require_regression(family: Family) -> None:
    if family.name not in _KINDS and family.name.removeprefix("zero_inflated_") not in _COUNTS:
        inflated = [f"zero_inflated_{name}" for name in _COUNTS]
        raise InputError(f"With covariates, family must be one of {[*_KINDS, *inflated]}, but is {family.name!r}.")


def regression_of(family: Family, predictors: Mapping[str, Predictors], asked: Restrictions) -> Family:
    """`predictors` has those of the "experts", and any for the extra "zeros" or for a "cure"."""
    if isinstance(family, Nested):
        return Nested(regression_of(family.family, predictors, asked), family.n_mix)
    require_regression(family)
    if "cure" in predictors:
        if not family.continuous:
            raise InputError(f"cure is for survival times, and so for a continuous family, not for {family.name!r}.")
        # With their own shares of the cured, components could trade them for their weights.
        cured = discrete.BinomialRegression(
            Binomial(1), predictors["cure"], asked._replace(shared=predictors["cure"].names)
        )
        return CureRegression(_KINDS[family.name](family, predictors["experts"], asked), cured)
    if not isinstance(family, ZeroInflated):
        return _KINDS[family.name](family, predictors["experts"], asked)
    # With their own probabilities of a zero, components could trade them for their weights.
    of_zeros = asked._replace(shared=() if family.shared is False else predictors["zeros"].names)
    counts = _COUNTS[family.family.name](family.family, predictors["experts"], asked)
    return InflatedRegression(counts, discrete.BinomialRegression(Binomial(1), predictors["zeros"], of_zeros))
