"""How well a mixture's posterior tells its components apart."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.inference import criteria
from emkit.models.mixture.model import Mixture
from emkit.presentation.text import aligned


@dataclass(frozen=True, repr=False)
class Classification:
    """A row is assigned to its most probable class. Any noise is the last class."""

    counts: Array
    """The rows, or groups, that are assigned to each class."""
    expected_counts: Array
    """The sum of each class's posterior probabilities."""
    average_probabilities: Array
    """Assigned x true class: the mean posterior of the rows that are assigned to a class."""
    errors: Array
    """True x assigned class: the probability of each assignment for a member of a class."""
    relative_entropy: float
    """From 0, if the rows tell nothing of their classes, to 1, if they leave no doubt."""

    def __repr__(self) -> str:
        classes = list(map(str, range(len(self.counts))))

        def table(corner: str, names: list[str], matrix: Array, digits: int = 3) -> str:
            lines = [[name, *(f"{x:.{digits}f}" for x in line)] for name, line in zip(names, matrix, strict=True)]
            return "\n".join(aligned([[corner, *classes], *lines]))

        tables = [
            table("Size of class", ["assigned", "expected"], np.array([self.counts, self.expected_counts]), 1),
            table("Mean probability of class", [f"if assigned to {c}" for c in classes], self.average_probabilities),
            table("Chance of assignment to", [f"if in class {c}" for c in classes], self.errors),
        ]
        return "\n\n".join([*tables, f"Relative entropy: {self.relative_entropy:.3f}"])


def classification(self: Any, X: Any = None, sample_weight: Any = None, **given: Any) -> Classification:
    """Tabulate the most probable classes against the posterior probabilities.

    Parameters
    ----------
    X, sample_weight, **given
        As in `aic`.

    Returns
    -------
    Classification
        Its `counts`, `expected_counts`, `average_probabilities`, `errors` and `relative_entropy`. It prints as tables.
    """
    fitted = self._fitted
    given["sample_weight"] = sample_weight
    problem, observed = (self._result.attached().problem, fitted.observed) if X is None else self._new_problem(X, given)
    sums = problem.total(partial(_totals, fitted.model, fitted.params))
    counts, totals, entropy = (observed.weight_unit * own for own in sums)
    expected = totals.sum(axis=1)
    with np.errstate(invalid="ignore"):
        tables = (totals / counts).T, totals / expected[:, None]
    return Classification(counts, expected, *tables, criteria.relative_entropy(entropy, totals.sum(), len(totals)))


def _totals(model: Mixture, params: Params, data: Rows) -> tuple[Array, Array, float]:
    """The units that are assigned to each class, their expected number in each true class (rows), and the entropy."""
    k = model.weights.size
    counts = np.zeros(k)
    totals = np.zeros((k, k))
    for block, weights in model.blocks(data, 1 + 2**20 // k):
        posterior = model.posterior(params, block)[model.units(block)]
        assigned = weights[:, None] * (posterior.argmax(axis=1)[:, None] == np.arange(k))
        counts += assigned.sum(axis=0)
        totals += posterior.T @ assigned
    return counts, totals, model.entropy(params, data)
