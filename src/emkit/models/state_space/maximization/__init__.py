"""How the likelihood is climbed: the M-step, its quasi-Newton acceleration, and the starts."""
