"""Fitted results, laid out for people."""
