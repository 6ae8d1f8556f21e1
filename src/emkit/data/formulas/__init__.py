"""Covariates: from formulas or plain columns to the matrix that linear predictors are computed from."""

from emkit.data.formulas.design import Design
from emkit.data.formulas.parsing import Formulas
from emkit.data.formulas.predictors import Predictors

__all__ = ["Design", "Formulas", "Predictors"]
