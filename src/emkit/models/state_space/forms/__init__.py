"""From each estimator's settings to its system: which entries are constant, and which are parameters."""
