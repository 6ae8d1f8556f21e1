"""What a fitted hidden Markov model holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.engine.loop import Result
from emkit.engine.problem import Problem
from emkit.errors import InputError
from emkit.estimators import settings
from emkit.estimators.component_fitting import FittedComponents
from emkit.inference.verdict import Diagnosis, not_identified
from emkit.models.components.sequences import starts_of
from emkit.models.hmm.chain import Chain, stationary
from emkit.models.hmm.model import HiddenMarkov
from emkit.models.hmm.recursions import Recursions
from emkit.parameters import Simplex, Space
from emkit.parameters.space import as_numbers


@dataclass(kw_only=True)
class FittedChain(FittedComponents):
    model: HiddenMarkov
    from_one_sequence: bool = False

    def run(self, rows: Rows, *arguments: Any) -> None:
        super().run(rows, *arguments)
        self.from_one_sequence = bool(starts_of(rows).sum() == 1)

    def _finding(self, problem: Problem, result: Result, table: Table) -> Diagnosis | None:
        stays = result.state.stats.moves.sum(axis=1)
        unused = np.flatnonzero((stays < 1e-3) & (self.model.parameters["transition"].free.sum(axis=1) > 1))
        finding = super()._finding(problem, result, table)
        if finding is None and len(unused) and not self.model.pseudocount:
            return not_identified(f"No step follows state {unused[0]}, so its transitions are only those of the start.")
        return finding

    def chain(self, initial: Any) -> Chain:
        """For new sequences, which start where `initial` says."""
        return Chain(self._initial(initial), np.ascontiguousarray(self.params["transition"]))

    def _initial(self, given: Any) -> Array:
        model = self.model
        k = self.model.n_components
        if not isinstance(given, str):
            shares = as_numbers(given, "initial")
            if violation := Space({"initial": Simplex(k)}).violation({"initial": shares}):
                raise InputError(f"{violation}.")
            return shares / shares.sum()
        choice = settings.choice("initial, as a word,", given, ("auto", "fitted", "uniform", "stationary"))
        if choice == "auto" and self.from_one_sequence and not model.steady:
            return model.parameters["initial"].impose(np.ones(k))
        if choice in ("auto", "fitted"):
            return model.chain(self.params).initial
        return np.full(k, 1 / k) if choice == "uniform" else stationary(self.params["transition"])


def require_a_path(chain: Chain, data: Rows, table: Table) -> None:
    """Raise unless the chain's zeros leave some path through the known states."""
    if data.labels is None or (chain.initial.all() and chain.transition.all()):
        return
    blind = Recursions(lambda rows: np.zeros((len(chain.initial), len(rows))), chain, data, 1, 1)
    if (blocked := ~(blind.filtered()[1] > -1e299)).any():
        row = int(blocked.argmax())
        raise InputError(
            "The labels need a move or a first state whose probability is 0: "
            f"no path reaches state {data.labels[row]} at {table.place(row)}."
        )
