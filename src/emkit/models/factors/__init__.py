"""Factor analysis and probabilistic PCA."""
