"""The search for the best optimum, written once for all models."""

from emkit.engine.search.partitions import STARTS
from emkit.engine.search.strategy import SearchBudget, leave_saddles, search

__all__ = ["STARTS", "SearchBudget", "leave_saddles", "search"]
