"""The Gaussian family, under every covariance structure."""

from emkit.families.gaussian.family import Gaussian
from emkit.families.gaussian.prior import ConjugatePrior
from emkit.families.gaussian.structures import STRUCTURES, Structure

__all__ = ["STRUCTURES", "ConjugatePrior", "Gaussian", "Structure"]
