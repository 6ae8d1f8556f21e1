"""Linear-Gaussian state-space models: the general one, structural time series and dynamic factors."""
