"""The command line. Results go to standard output, and progress and warnings to standard error."""

from emkit.cli.app import main

__all__ = ["main"]
