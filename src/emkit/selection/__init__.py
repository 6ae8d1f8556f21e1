"""Choosing among the settings of an estimator, and testing one model against another."""

from emkit.selection.model_selection import CRITERIA
from emkit.selection.ratio_test import likelihood_ratio_test
from emkit.selection.results import Selection, select
