"""Families whose location is a linear predictor. Any model that takes a family takes these."""

from emkit.families.regression.conversion import regression_of
from emkit.families.regression.family import Regression
from emkit.families.regression.linear import Restrictions

__all__ = ["Regression", "Restrictions", "regression_of"]
