"""Measure emkit beside its peers, print the tables, and write them into docs/benchmarks.md.

A peer that is not installed shows as "-", and its table is only printed.
EMKIT_PEER_PYTHON may name another Python that has the peers.
"""

import argparse
from importlib import import_module

from harness import PAGE, publish

NAMES = [
    "steps",
    "calls",
    "memory",
    "command_line",
    "defaults",
    "whole_fits",
    "lloyd",
    "codebooks",
    "families",
    "chains",
    "switching",
    "switching_coverage",
    "state_space",
    "state_space_coverage",
    "experts",
    "mixed_models",
    "mixed_coverage",
    "variational",
    "topics",
    "seeing",
    "information",
    "streams",
    "corners",
    "choice_of_k",
    "right_answer",
    "whole_choice",
    "pixels",
    "intervals",
    "classes",
    "class_coverage",
    "imputed_coverage",
    "imputing",
    "survival_coverage",
    "network_accuracy",
    "network_speed",
]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--print", action="store_true", help="leave the page as it is")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"No benchmark {unknown.pop()!r}. There are: {', '.join(NAMES)}.")
    for name in options.names or NAMES:
        for table in import_module(name).TABLES:
            publish(table, None if options.print else PAGE)


if __name__ == "__main__":
    main()
