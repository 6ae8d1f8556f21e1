"""The setting `missing`: what becomes of a row that lacks a covariate or a response."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array
from emkit.data import Table
from emkit.data.cells.missing import missing_in
from emkit.data.formulas import Formulas
from emkit.encoding.arrangement import Sequenced, emptied
from emkit.encoding.planning import trial_columns
from emkit.errors import InputError


class NoCompleteRowError(InputError):
    def __str__(self) -> str:
        return "Every row lacks a covariate or the response, so missing='drop' leaves none."


def drops(known: Mapping[str, Any]) -> bool:
    return settings.choice("missing", known.get("missing", "raise"), ("raise", "drop")) == "drop"


def without_incomplete(sequenced: Sequenced, formulas: Formulas, known: Mapping[str, Any]) -> Sequenced:
    """In a sequence, such a row stays as a step that was not observed."""
    table = missing_in(known).applied(sequenced.table)
    names = table.names or []
    trials = trial_columns(known.get("family"), names) if formulas.response else []
    is_incomplete = np.asarray(_gaps(table, formulas.inputs + trials).any(axis=1))
    has_no_response = lacks_response(table, formulas)
    if formulas.of_steps:
        n_dropped = int(np.sum(is_incomplete & ~has_no_response))
        return sequenced._replace(table=emptied(table, is_incomplete), n_dropped=n_dropped)
    kept = np.flatnonzero(~(is_incomplete | has_no_response))
    if not len(kept):
        raise NoCompleteRowError
    n_dropped = len(table.values) - len(kept)
    return sequenced.taken(kept)._replace(n_dropped=n_dropped) if n_dropped else sequenced


def lacks_response(table: Table, formulas: Formulas) -> Array:
    response = _gaps(table, formulas.response_columns)
    has_open_ends = (formulas.response or "").startswith("Intervals(") and response.size
    return np.asarray(response.all(axis=1) if has_open_ends else response.any(axis=1))


def _gaps(table: Table, names: Sequence[str]) -> Array:
    """In those of the columns that the table has. Among numbers, a text such as NA is one too."""
    own = table.of_columns([name for name in dict.fromkeys(names) if name in table.keys])
    return np.isnan(own.numeric([j for j in own.levels if not own.reads_as_numbers(j)]).values)
