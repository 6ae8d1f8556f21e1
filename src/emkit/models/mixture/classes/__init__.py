"""Checks on the classes of a mixture: how well they are told apart, and how well they explain a table."""
