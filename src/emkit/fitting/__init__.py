"""The one driver of a fit, its result, and its passes over rows that are not in memory."""

from emkit.fitting.abilities import Classifying, Place, Profiled, ReadyMade, as_ready_made
from emkit.fitting.driver import FitOptions, run_each, run_em
from emkit.fitting.fitted import Fitted
from emkit.fitting.result import FitResult, require_declared, warn
