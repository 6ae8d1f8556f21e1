"""Factor analysers: Gaussians whose covariance is of low rank, plus independent noise."""

from emkit.families.factors.family import Factors

__all__ = ["Factors"]
