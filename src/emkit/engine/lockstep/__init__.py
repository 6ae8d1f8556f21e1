"""Many short runs of one problem, taken through their passes together.

A pass over small data is mostly Python, which costs the same for thirty runs as for one.
"""

from emkit.engine.lockstep.maps import EMMap, Stackable, em_map
from emkit.engine.lockstep.runs import Lockstep, ShortRun

__all__ = ["EMMap", "Lockstep", "ShortRun", "Stackable", "em_map"]
