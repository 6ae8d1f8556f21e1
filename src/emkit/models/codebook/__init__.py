"""The search for many components among many rows."""
