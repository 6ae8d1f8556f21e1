"""Numba functions on plain arrays. They know nothing of models, and release the GIL."""
