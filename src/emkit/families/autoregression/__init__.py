"""Gaussian autoregressions of one series or several, as the emissions of a hidden Markov model."""

from emkit.families.autoregression.family import Autoregression
from emkit.families.autoregression.lags import Lags
