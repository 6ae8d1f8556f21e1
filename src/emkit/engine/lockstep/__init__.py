"""Many short runs, taken through their passes together: starts and moves on one data set, or fits to many.

A pass over small data is mostly Python, which costs the same for thirty runs as for one.
"""

from emkit.engine.lockstep.maps import EMMap, Pool, Stackable, em_map, em_maps
from emkit.engine.lockstep.runs import Lockstep, ShortRun

__all__ = ["EMMap", "Lockstep", "Pool", "ShortRun", "Stackable", "em_map", "em_maps"]
