"""`partial_fit`: a search while the rows are few, and then a step for each batch."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.data import Rows
from emkit.data.stacking import stacked
from emkit.encoding import Observations
from emkit.engine import SearchBudget
from emkit.errors import InputError
from emkit.estimator.base import AnyFitted, Estimator
from emkit.estimator.reading import vetted
from emkit.fitting.online import Online

FIRST_ROWS = 20_000


class Stepwise(ABC):
    """A kind of model says how to take a step."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator

    @abstractmethod
    def begun(self, fitted: AnyFitted, n: float) -> Online:
        """After a search on n rows."""

    @abstractmethod
    def stepped(self, fitted: AnyFitted, batch: Observations) -> AnyFitted:
        """`fitted` has no `online` if it came from `fit` or from a file."""

    def partial_fit(self, X: Any, given: dict[str, Any]) -> None:
        estimator = self.estimator
        if (fitted := estimator._state) is None:
            as_sample = estimator.spec.objective != "inertia"
            self._search(vetted(estimator._read(X, given), estimator.get_params(deep=False), as_sample))
            return
        batch = vetted(estimator._read_again(X, given), fitted.settings, as_sample=False)
        if fitted.encoding.grouped:
            raise InputError("partial_fit takes independent rows, and this model was fitted to groups.")
        online = fitted.online
        if online is None or online.kept is None:
            self._step(fitted, batch)
            return
        kept = self._together(online.kept, batch)
        if len(kept.rows) < min(2 * online.n_searched, FIRST_ROWS):
            with suppress(InputError):  # Such as a new category. The search takes it in, or else raises in turn.
                self._step(replace(fitted, online=replace(online, kept=kept)), batch)
                return
        self._search(kept)

    def _step(self, fitted: AnyFitted, batch: Observations) -> None:
        self.estimator._state = self.stepped(fitted, batch)
        vars(self.estimator).pop("_assigned", None)

    def _together(self, first: Observations, second: Observations) -> Observations:
        table = stacked([first.table, replace(second.table, names=first.table.names)])
        both = [counted(first), counted(second)]
        weights = None
        if any(rows.weights is not None for rows in both):
            weights = np.concatenate([rows.weight_of_each for rows in both])
        table = replace(table, place="row {} of all the batches".format)
        return self.estimator._read(table, {"sample_weight": weights})

    def _search(self, observed: Observations) -> None:
        table = replace(observed.table, values=observed.table.values.copy())  # The caller may reuse their array.
        observed = replace(observed, table=table, rows=replace(observed.rows, values=table.values))
        if observed.rows.weights is not None:
            observed = replace(observed, rows=observed.rows.weighted(observed.rows.weights.copy()))
        fitted = self.estimator._fit(observed, SearchBudget())._fitted
        kept = observed if len(observed.rows) < FIRST_ROWS else None
        online = self.begun(fitted, observed.rows.n)
        online = replace(online, kept=kept, n_searched=len(observed.rows), unit=observed.weight_unit)
        self.estimator._state = replace(fitted, online=online)


def counted(observed: Observations) -> Rows:
    """With the weights as they were given, since each batch would be scaled differently."""
    rows = observed.rows
    return rows if observed.weight_unit == 1 else rows.weighted(rows.weight_of_each * observed.weight_unit)
