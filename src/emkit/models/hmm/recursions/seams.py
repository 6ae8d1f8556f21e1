"""The check that blocks of a chain, which are worked on apart, agree where they meet."""

import math
from functools import partial

from emkit.arrays import Array


class Unsure(Exception):
    """The strands were too short for the chain to forget, or a path was nearly lost."""


class Seams:
    """Each seam is checked as soon as both of its sides are known, so that a pass that will fail stops early."""

    def __init__(self, rtol: float, atol: float) -> None:
        self._close = partial(math.isclose, rel_tol=rtol, abs_tol=atol)
        self._first_sides: dict[int, list[float]] = {}

    def require_agreement(self, block: int, forwards: Array, backwards: Array) -> None:
        """The messages are anything x strands. A block's last two strands are the next block's first two."""
        for seam, strand in ((block, 0), (block + 1, -2)):
            own = forwards[:, strand + 1].tolist() + backwards[:, strand].tolist()
            other = self._first_sides.setdefault(seam, own)  # One atomic step, so the later thread does the check.
            if other is not own and not all(map(self._close, own, other, strict=True)):
                raise Unsure
