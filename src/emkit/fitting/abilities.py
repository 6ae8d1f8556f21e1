"""What a ready-made model may tell the driver, beyond what the engine asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine import Problem, Result, Settings, State
from emkit.engine.search import SearchBudget, search
from emkit.inference.analysis import quick_finding
from emkit.inference.verdict import Diagnosis

Place = Callable[[int], str]
"""From a row's position to where it is, in words that its owner can follow."""


class ReadyMade:
    """A model with special starts, a standard order or findings of its own. Any other gets these defaults."""

    def tallied(self, data: Any) -> Any:
        """Data with the same likelihood, on which a pass is quicker."""
        return data

    def n_informative(self, problem: Problem) -> float:
        """The n of BIC: the independent units of which anything is observed."""
        return problem.n

    def search(
        self, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        return search(problem, settings, budget, given, rng)

    def search_each(
        self,
        problems: Sequence[Problem],
        settings: Settings,
        budget: SearchBudget,
        given: Params,
        rng: np.random.Generator,
    ) -> list[Result]:
        """For problems that differ only in their data."""
        return [self.search(problem, settings, budget, given, rng) for problem in problems]

    def arranged(self, problem: Problem, result: Result, reorder: bool) -> Result:
        """The same fit as it is to be shown. Without `reorder`, a start has given the components their order."""
        return result

    def finding(self, problem: Problem, result: Result, place: Place) -> Diagnosis | None:
        """What is wrong with a fit, by checks that are cheap enough for every fit."""
        return quick_finding(problem, result)

    def cautions(self, problem: Problem, state: State) -> Iterator[str]:
        """Reasons to doubt a fit even at a maximum, in plain words. They are looked for on demand."""
        return iter(())


def as_ready_made(model: object) -> ReadyMade:
    return model if isinstance(model, ReadyMade) else ReadyMade()


class Classifying(ABC):
    """A model whose hidden data are classes, with a likelihood whatever objective it climbs."""

    @abstractmethod
    def log_likelihood(self, params: Params, data: Any) -> float:
        """Without the statistics that an E-step collects."""

    @abstractmethod
    def entropy(self, params: Params, data: Any) -> float:
        """Of the classes, given the data."""

    def class_sizes(self, problem: Problem, state: State) -> Array:
        """The expected number of units in each."""
        return state.stats.counts


class Profiled(ABC):
    """A model whose objective is no sum over the rows, but a function of such sums."""

    @abstractmethod
    def sums(self, params: Params, data: Any) -> Any: ...

    @abstractmethod
    def with_objective(self, stats: Any, n: float) -> tuple[Any, float]:
        """As `e_step`, from the `sums` over all n observations."""
