"""The one EM loop, with its acceleration, its stopping rule and the search over starts."""

from emkit.engine.loop import MAX_ITER, Iteration, Result, Settings, begin, finish
from emkit.engine.model import Model
from emkit.engine.partitioned import PartitionedModel
from emkit.engine.problem import Problem, State
from emkit.engine.run import EMRun
from emkit.engine.search import SearchBudget
from emkit.engine.stopping import StopReason
