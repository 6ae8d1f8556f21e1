"""The arithmetic of random effects: a small matrix for each subject, quadrature, and crossed factors."""
