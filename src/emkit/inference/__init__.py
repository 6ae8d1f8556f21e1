"""Information, standard errors, intervals and verdicts, for any model from the same code."""
