"""Data that come as one matrix rather than as a table of columns."""
