"""Where a hidden Markov model's states come from. `base` says what a kind of transitions does, and each has a file."""
