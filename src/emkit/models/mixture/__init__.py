"""Finite mixtures of any family."""
