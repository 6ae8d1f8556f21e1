"""Which candidates of a large grid are worth fitting.

Candidates that differ only in their number of components form a line. Some lines are scouts. Those are climbed
together, and each is left when more components no longer promise to catch the best. Every line is then tried at the
size of the best, and the leading ones are followed from there.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

_PATIENCE = 3  # Sizes beyond its best to which the leading line is followed.
_FOLLOWED = 3  # Lines whose best size is sought, however far behind they are.
_HORIZON = 3  # Sizes over which a line's latest gain is projected.
_NEAR = 0.7  # The share of a size from which a smaller one tells of it.
_FAR = 20  # Margins.


class Sweep[Entry]:
    """Each line has its entries by size. A score is infinite for an entry that is not fitted, or of no use."""

    def __init__(
        self,
        lines: Sequence[Mapping[int, Entry]],
        score: Callable[[Entry], float],
        margin: float,
        is_scout: Callable[[Entry], bool] = lambda entry: True,
    ) -> None:
        self.lines = lines
        self.scouts = [i for i, line in enumerate(lines) if any(map(is_scout, line.values()))] or range(len(lines))
        self.score = score
        self.margin = margin
        self.tried: list[dict[int, Entry]] = [{} for _ in lines]

    def entries(self) -> Iterator[tuple[Entry, int | None]]:
        """Each with the number of others of its size that came before it, or None if it comes for a second look.

        It is fitted before the next is asked for.
        """
        for size in sorted({size for line in self.lines for size in line}):
            for i in self._standing():
                if i in self.scouts and self._is_open(i, size) and self._promises(i, size):
                    yield self._taken(i, size)
        looked_at: set[tuple[int, int]] = set()
        while True:
            while waiting := self._around_best():
                yield self._taken(*waiting[0])
            if not (doubtful := [place for place in self._doubtful() if place not in looked_at]):
                return
            i, size = doubtful[0]
            looked_at.add((i, size))
            yield self.lines[i][size], None

    def _doubtful(self) -> list[tuple[int, int]]:
        """The neighbours of the best. One of those may be behind only because its first search was short."""
        leader = self._standing()[0]
        _, size = self._best_of(leader)
        return [(leader, own) for own in (size - 1, size + 1) if own > 1 and own in self.tried[leader]]

    def _is_open(self, i: int, size: int) -> bool:
        return size in self.lines[i] and size not in self.tried[i]

    def _taken(self, i: int, size: int) -> tuple[Entry, int]:
        n_before = sum(size in tried for tried in self.tried)
        self.tried[i][size] = self.lines[i][size]
        return self.lines[i][size], n_before

    def _best_of(self, i: int) -> tuple[float, int]:
        """The score, and the size that has it."""
        return min(((self.score(entry), size) for size, entry in self.tried[i].items()), default=(math.inf, 0))

    def _standing(self) -> list[int]:
        return sorted(range(len(self.lines)), key=lambda i: self._best_of(i)[0])

    def _promises(self, i: int, size: int) -> bool:
        earlier = [own for own in sorted(self.lines[i]) if own < size]
        leader = self._standing()[0]
        best, best_size = self._best_of(leader)
        if len(earlier) < 2 or best == math.inf:
            return True
        if i == leader:
            return sum(own > best_size for own in earlier) < _PATIENCE
        if earlier[-1] not in self.tried[i]:
            return False
        before, last = (self.score(self.lines[i][own]) for own in earlier[-2:])
        gain = before - last if last < before else 0.0
        return last < math.inf and last - _HORIZON * gain < best + self.margin

    def _is_out(self, i: int, rank: int, best: float, size: int) -> bool:
        """Whether the line has been tried near this size, and is far behind several others."""
        is_known = any(_NEAR * size <= own <= size + 1 for own in self.tried[i])
        return is_known and rank >= 2 * _FOLLOWED and self._best_of(i)[0] > best + _FAR * self.margin

    def _around_best(self) -> list[tuple[int, int]]:
        """The lines at the best size, and the sizes next to the best of each line that contends."""
        standing = self._standing()
        best, best_size = self._best_of(standing[0])
        if best == math.inf:  # No scout is of any use, so it is left to the others.
            return [(i, size) for i in standing for size in sorted(self.lines[i]) if self._is_open(i, size)]
        wanted = [(i, best_size) for rank, i in enumerate(standing) if not self._is_out(i, rank, best, best_size)]
        for rank, i in enumerate(standing):
            score, size = self._best_of(i)
            if score < best + self.margin or (rank < _FOLLOWED and score < math.inf):
                wanted += [(i, size - 1), (i, size + 1)]
        return [place for place in wanted if self._is_open(*place)]
