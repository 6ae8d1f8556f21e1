"""Densities and their weighted updates, each written once for all components at a time."""

from emkit.families.categories import Bernoulli, Categorical, Multinomial
from emkit.families.counts import Binomial, NegativeBinomial, Poisson
from emkit.families.directions import VonMises, VonMisesFisher
from emkit.families.factors import Factors
from emkit.families.family import Family
from emkit.families.gaussian import Gaussian
from emkit.families.loglinear import Ordinal
from emkit.families.lognormal import Lognormal
from emkit.families.student import StudentT
from emkit.families.univariate.beta import Beta
from emkit.families.univariate.density import Density
from emkit.families.univariate.exponential_family import ExponentialFamily
from emkit.families.univariate.family import Univariate
from emkit.families.univariate.gamma import Gamma
from emkit.families.univariate.positive import Exponential, Weibull
from emkit.families.zero_inflated import ZeroInflated

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Density",
    "Exponential",
    "ExponentialFamily",
    "Factors",
    "Family",
    "Gamma",
    "Gaussian",
    "Lognormal",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "StudentT",
    "Univariate",
    "VonMises",
    "VonMisesFisher",
    "Weibull",
    "ZeroInflated",
]
