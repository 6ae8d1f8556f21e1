"""Numerical maximisation, for models without a closed M-step."""
