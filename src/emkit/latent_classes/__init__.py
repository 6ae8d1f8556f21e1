"""Covariates and distal outcomes of classes that are already fitted."""

from emkit.latent_classes.result import ThreeStep
from emkit.latent_classes.steps import three_step
