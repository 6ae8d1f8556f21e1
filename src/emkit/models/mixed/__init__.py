"""Random effects: linear and generalised mixed models, and growth mixtures."""
