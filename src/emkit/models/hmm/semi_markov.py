"""A hidden Markov model whose stays are not geometric."""

from dataclasses import replace

import numpy as np

from emkit import limits
from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.engine import Problem, Result, SearchBudget, Settings
from emkit.models.components import sequences
from emkit.models.hmm.model import HiddenMarkov
from emkit.models.hmm.recursions.base import Expected, Recursions, Statistics
from emkit.models.hmm.transitions.chain import Chain
from emkit.models.hmm.transitions.constant import ConstantTransitions
from emkit.models.hmm.transitions.durations import NegativeBinomialStays

_LONG = 3000  # Rows.


class HiddenSemiMarkov(HiddenMarkov):
    transitions: NegativeBinomialStays

    def expected(self, chain: Chain, params: Params, data: Rows, statistics: Statistics) -> tuple[Chain, Expected]:
        """The chain gets more ages until no stay reaches its last, and so it is exact."""
        longest = int(sequences.positions(data).max()) + 1
        for _ in range(limits.MOST_AGES.bit_length()):
            chain, found = super().expected(chain.for_stays_up_to(longest), params, data, statistics)
            if (longer := self.transitions.lengthened(params, found.counts)) is None:
                break
            chain = longer.starting_from(chain.initial)
        return chain, found

    def recursions(self, params: Params, data: Rows, initial: Array | None = None) -> Recursions:
        chain, _ = self.expected(super().recursions(params, data, initial).chain, params, data, lambda *_: 0)
        return self.recursions_of(chain, params, data)

    def search(
        self, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        """The ages make a pass over long data dear, so there the states are first found without them."""
        if problem.n_rows <= _LONG or budget.n_init is not None or given:
            return super().search(problem, settings, budget, given, rng)
        constraints = {**self.transitions.markov_tables(), **self.family.parameters}
        fixed = {name: own.fixed for name, own in constraints.items() if own.fixed is not None}
        markov = HiddenMarkov(self.family, ConstantTransitions(self.n_components), fixed=fixed, n_jobs=self.n_jobs)
        simpler = Problem(markov, problem.data)
        found = markov.search(simpler, Settings(), budget, {}, rng)
        problem.n_passes += simpler.n_passes
        start = found.state.params | self.transitions.from_markov(found.state.params)
        result = super().search(problem, settings, budget, start, rng)
        return replace(result, n_starts=found.n_starts, n_best=found.n_best)
