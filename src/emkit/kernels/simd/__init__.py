"""Explicit vectors of float64, elementary functions on them, and the tiles of rows that they are loaded from."""
