"""Mixtures of regressions and of experts."""
