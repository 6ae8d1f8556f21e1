"""Rows that no path of states could have given are refused by name, before they make a likelihood of zero."""

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows, Table
from emkit.errors import InputError
from emkit.models.hmm.model import HiddenMarkov, recorded_states
from emkit.models.hmm.recursions.homogeneous import HomogeneousRecursions
from emkit.models.hmm.transitions.chain import Chain


def require_absorptions(model: HiddenMarkov, data: Rows, table: Table) -> None:
    """Under exact absorption, raise unless some rows are marked as absorptions, and those hold nothing else."""
    absorbing = model.transitions.absorbing
    if not absorbing.any():
        raise InputError("exact_absorption needs a state that is never left. List the moves that can occur in moves=.")
    is_absorbed = model.transitions.absorbed(data)
    if not is_absorbed.any():
        raise InputError(
            f"With exact_absorption, the row of each move to state {absorbing.argmax()} has that state in labels=, and "
            "no row has. If a column records the state, give misclassification, which may be []."
        )
    if model.recordings is None and (measured := is_absorbed & ~np.isnan(data.values).all(axis=1)).any():
        raise InputError(
            f"With exact_absorption, nothing is measured at an absorption, but {table.place(int(measured.argmax()))} "
            "has a value. Make it a gap, or give it a row of its own just before."
        )


def require_a_path(model: HiddenMarkov, data: Rows, table: Table, chain: Chain) -> None:
    """Raise unless the zeros of a homogeneous chain leave some path through what is known of the states."""
    if (row := _first_impossible_row(model, data, chain)) is None:
        return
    if model.recordings is None and data.labels is not None and data.labels[row] >= 0:
        raise InputError(
            "The labels need a move or a first state whose probability is 0: "
            f"no path reaches state {data.labels[row]} at {table.place(row)}."
        )
    raise InputError(
        f"No path of states can give {table.place(row)} after the rows before it in its sequence. "
        "Check that row, or allow more in moves, misclassification or initial."
    )


def _first_impossible_row(model: HiddenMarkov, data: Rows, chain: Chain) -> int | None:
    def blind(rows: Rows) -> Array:
        # If the times of absorption are recorded, it has not yet come in any other row.
        possible = ~model.transitions.exactly_entered[:, None] | model.transitions.absorbed(rows)
        if model.recordings is not None:
            recorded = recorded_states(rows)
            possible &= model.recordings[:, recorded] | (recorded < 0)
        return np.where(possible, 0, -np.inf)

    if model.recordings is None and (data.labels is None or (chain.initial.all() and chain.transition.all())):
        return None
    blocked = ~(HomogeneousRecursions(blind, chain, data, 1, 1).filtered().predictive > -1e299)
    return int(blocked.argmax()) if blocked.any() else None
