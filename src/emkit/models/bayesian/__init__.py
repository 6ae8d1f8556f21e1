"""The Bayesian Gaussian mixture."""
