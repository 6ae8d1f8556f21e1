"""The search for the best optimum, written once for all models."""

from emkit.engine.search.partitions import STARTS
from emkit.engine.search.schedule import SearchBudget
from emkit.engine.search.strategy import leave_saddles, search, search_each

__all__ = ["STARTS", "SearchBudget", "leave_saddles", "search", "search_each"]
