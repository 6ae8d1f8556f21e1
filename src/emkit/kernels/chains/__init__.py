"""The recursions of a hidden Markov chain: fast ones that check themselves, and exact ones to fall back on."""
