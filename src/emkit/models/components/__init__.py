"""What mixtures and hidden Markov models share."""
