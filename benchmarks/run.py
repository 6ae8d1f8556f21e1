"""Print emkit beside its peers: `python bootstrap.py python benchmarks/run.py [NAME ...]`.

A peer that is not installed shows as "-". EMKIT_PEER_PYTHON may name another Python that has the peers.
"""

import sys
from importlib import import_module

NAMES = [
    "steps",
    "calls",
    "memory",
    "command_line",
    "defaults",
    "lloyd",
    "families",
    "chains",
    "experts",
    "variational",
    "topics",
    "seeing",
    "streams",
    "corners",
    "choice_of_k",
    "intervals",
]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"No benchmark {unknown.pop()!r}. There are: {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        import_module(name).main()
