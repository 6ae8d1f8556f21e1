"""Kept apart because it imports scikit-learn."""

from sklearn import exceptions

from emkit.errors import FitWarning


class ConvergenceWarning(FitWarning, exceptions.ConvergenceWarning):
    """A fit did not converge, or is degenerate. Filters written for scikit-learn's warning catch this too."""
