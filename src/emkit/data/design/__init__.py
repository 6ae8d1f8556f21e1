"""Covariates: from formulas or plain columns to the matrix that linear predictors are computed from."""

from emkit.data.design.design import Design
from emkit.data.design.formulas import Formulas
from emkit.data.design.predictors import Predictors

__all__ = ["Design", "Formulas", "Predictors"]
