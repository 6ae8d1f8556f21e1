"""Where the search's starts and moves come from."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.engine.abilities import RandomStarts
from emkit.engine.lockstep import EMMap, ShortRun
from emkit.engine.partitioned import PartitionedModel
from emkit.engine.problem import Problem
from emkit.engine.search.moves import Moves
from emkit.engine.search.partitions import InSteps, Views
from emkit.parameters import Coordinates
from emkit.protocols import supports

_WORK = 3e9  # Multiplications for the whole search, unless that buys fewer than the least number of passes.
_LEAST_PASSES = 250
_MOST_PASSES = 5000


class Explorer:
    """For any model: its own random starts, and random shifts."""

    keeps_constraints = False
    """Whether its starts are sure to."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem = problem
        self.rng = rng
        self.passes: float = _MOST_PASSES
        """What the search may spend."""

    def proposals(self, n_starts: int, parents: Sequence[ShortRun] = ()) -> list[Array]:
        """Flattened parameters: that many starts, and then a move from each of the `parents`."""
        model = self.problem.model
        space = self.problem.space
        assert supports(model, RandomStarts)
        drawn = (model.initial(self.problem.data, self.rng) for _ in range(n_starts))
        starts = [space.read_valid(start, "the result of initial") for start in drawn]
        near = (Coordinates(space, parent.state.params) for parent in parents)
        moves = [coordinates.params(self.rng.normal(0, 0.3, coordinates.size)) for coordinates in near]
        return list(map(space.flatten, starts + moves))


class PartitionExplorer(Explorer):
    """One M-step from a partition of the rows. The `hints` give the first, and `method` names one kind for the rest."""

    def __init__(
        self,
        problem: Problem,
        em_map: EMMap,
        rng: np.random.Generator,
        hints: Sequence[Callable[[Any], Array]],
        method: str | None,
        on_sample: bool,
    ) -> None:
        super().__init__(problem, rng)
        self.em_map = em_map
        self.keeps_constraints = em_map.is_stacked
        assert isinstance(self.problem.model, PartitionedModel)
        self.model = self.problem.model
        self.data = self.problem.data
        features, weights = self.model.features(self.data)
        spaces = [*self.model.other_features(self.data), features]
        self.views = [Views(own, weights, self.model.features_share_units) for own in spaces]
        steps = self.model.feature_steps
        if steps is not None and (in_steps := InSteps(features / steps, weights)).differs:
            self.views.insert(0, in_steps)
        most = _MOST_PASSES / 3 if on_sample else _MOST_PASSES
        self.passes = min(max(_WORK / self.model.work_per_pass(self.data), _LEAST_PASSES), most)
        series = [views.partitions(self.model.n_components, rng, method) for views in self.views]
        self._partitions = chain((hint(self.data) for hint in hints), map(next, cycle(series)))
        self._movers: dict[tuple[ShortRun, int], tuple[Moves, Iterator[bool]]] = {}

    def proposals(self, n_starts: int, parents: Sequence[ShortRun] = ()) -> list[Array]:
        partitions = list(islice(self._partitions, n_starts))
        shaken = []
        for parent in parents:
            moves, turns = self._mover(parent)
            if next(turns) and (own := self.model.shaken(parent.state.params, self.data, self.rng)):
                shaken.append(self.problem.space.flatten(own))
            else:
                partitions.append(moves.propose(self.rng))
        self.problem.n_passes += len(shaken)
        return self.em_map.from_partitions(self.problem, partitions) + shaken

    def _mover(self, parent: ShortRun) -> tuple[Moves, Iterator[bool]]:
        """The moves from where a run is now, and whether it is the turn of the model's own."""
        if (key := (parent, parent.n_iter)) not in self._movers:
            log_joint = self.model.log_joint(parent.params, self.data)
            moves = Moves(log_joint, self.model.n_components, self.views, not self.model.needs_every_component)
            self._movers[key] = moves, cycle((False, True))
        return self._movers[key]
