"""Single rows that bend a mixture to themselves."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows, add_up
from emkit.engine import Problem, State
from emkit.families.abilities import Influence
from emkit.fitting import Place
from emkit.inference.verdict import Diagnosis
from emkit.kernels.posterior import Outputs
from emkit.protocols import supports

if TYPE_CHECKING:
    from emkit.models.mixture.model import Mixture


class Stray(NamedTuple):
    row: int
    component: int
    alone: bool
    """Whether the row has the component to itself. If not, it sets the component's spread."""

    def diagnosis(self, place: Place, collapsed: bool, takes_noise: bool) -> Diagnosis:
        row = place(self.row)
        remedies = "noise=True or the t family" if takes_noise else "the t family"
        advice = f"Check that row. If it is an outlier, remove it, or use {remedies}."
        if not self.alone:
            return Diagnosis("degenerate", f"The spread of component {self.component} is set by {row} alone.", advice)
        reason = f"Component {self.component} holds {row} and nothing else."
        return Diagnosis("degenerate" if collapsed else "boundary", reason, advice)


def find_stray(model: "Mixture", problem: Problem, state: State) -> Stray | None:
    if not (model.family.continuous and model.independent) or problem.full_data:
        return None
    data = problem.data
    counts = state.stats.counts[: model.n_components]
    fill = model.evaluation(state.params, data)

    def first_by(key: Callable[[Array, Array], Array]) -> tuple[float, int, int]:
        """The least key among the rows with weight, its row, and that row's component."""

        def least(batch: Rows, place: slice) -> list[tuple[float, int, int]]:
            outputs = Outputs(np.empty(len(batch)), np.empty(len(batch), np.int64))
            fill(batch, outputs)
            keys = key(outputs.log_density, outputs.best)
            row = int((keys if batch.weights is None else np.where(batch.weights > 0, keys, np.inf)).argmin())
            return [(keys[row] if batch.weight_of_each[row] else np.inf, place.start + row, int(outputs.best[row]))]

        return min(add_up(least, data, model.work_per_row, model.n_jobs))

    smallest = int(np.where(counts > 0.5, counts, np.inf).argmin())
    if counts[smallest] < 2.5 and model.n_components > 1:
        key, row, _ = first_by(lambda log_density, best: np.where(best == smallest, log_density, np.inf))
        if key < np.inf and counts[smallest] < 1.5 * data.weight_of_each[row]:
            return Stray(row, smallest, alone=True)
    if not supports(model.family, Influence):
        return None
    _, row, component = first_by(lambda log_density, _: log_density)

    def without() -> Params:
        others = data.weighted(np.where(np.arange(len(data)) == row, 0.0, data.weight_of_each))
        return model.m_step(state.params, model.e_step(state.params, others)[0])

    influence = model.family.influence
    if component < model.n_components and influence(state.params, data[row : row + 1], component, counts, without):
        return Stray(row, component, alone=False)
    return None
