"""The check that blocks of a chain, which are worked on apart, agree where they meet."""

import numpy as np

from emkit.arrays import Array


class Unsure(Exception):
    """The strands were too short for the chain to forget, or a path was nearly lost."""


class Seams:
    """Each seam is checked as soon as both of its sides are known, so that a pass that will fail stops early."""

    def __init__(self, rtol: float, atol: float) -> None:
        self._rtol, self._atol = rtol, atol
        self._waiting: dict[int, tuple[Array, Array]] = {}

    def require_agreement(self, block: int, forwards: Array, backwards: Array) -> None:
        """The messages are anything x strands. A block's last two strands are the next block's first two."""
        for seam, strands in ((block, slice(0, 2)), (block + 1, slice(-2, None))):
            own = forwards[:, strands][:, 1].copy(), backwards[:, strands][:, 0].copy()
            other = self._waiting.setdefault(seam, own)  # One atomic step, so the later thread does the check.
            if other is not own and not all(map(self._close, own, other)):
                raise Unsure

    def _close(self, a: Array, b: Array) -> bool:
        differ = a != b  # Spares infinities a subtraction.
        a, b = a[differ], b[differ]
        return bool((abs(a - b) <= self._atol + self._rtol * np.minimum(a, b).clip(0)).all())
