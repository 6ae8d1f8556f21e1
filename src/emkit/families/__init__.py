"""Densities and their weighted updates, each written once for all components at a time."""
