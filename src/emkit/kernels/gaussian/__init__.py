"""Kernels for the multivariate Gaussian: densities, moments, gaps and covariance structures."""
