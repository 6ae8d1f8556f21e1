"""Cutting a stream anew, so that no group is split between two of its parts."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data.out_of_core.chunks import Chunk, joined
from emkit.data.out_of_core.parts import Parts
from emkit.errors import InputError

LONGEST_GROUP = 5_000_000


@dataclass
class _Recut:
    """A part without the end of an earlier part's group, and with the end of its own last one."""

    part: int
    n_skipped: int
    n_own: int
    borrowed: dict[int, int] = field(default_factory=dict)
    """How many rows it takes from the head of each later part."""

    @property
    def n_borrowed(self) -> int:
        return sum(self.borrowed.values())


def in_whole_groups(parts: Parts, sizes: list[int]) -> tuple[Parts, list[int]]:
    """A group that runs on into the next parts is handed to the part in which it starts."""
    recuts = _planned(parts.then(_runs).gathered(), sizes)
    lent = {part: n_rows for recut in recuts for part, n_rows in recut.borrowed.items()}
    heads = parts.some(list(lent)).then(_head, list(lent.values())).gathered() if lent else []
    head_of = dict(zip(lent, heads, strict=True))
    regrouped = parts.some([recut.part for recut in recuts]).then(
        _regrouped,
        [recut.n_skipped for recut in recuts],
        [[head_of[part] for part in recut.borrowed] for recut in recuts],
    )
    return regrouped, [recut.n_own + recut.n_borrowed for recut in recuts]


def _planned(runs: list["_Runs"], sizes: list[int]) -> list[_Recut]:
    recuts: list[_Recut] = []
    started = []
    for part, (own, size) in enumerate(zip(runs, sizes, strict=True)):
        continues = part > 0 and own.marks[0] == runs[part - 1].marks[-1]
        started.append(own.marks[1:] if continues else own.marks)
        n_lent = own.n_leading if continues else 0
        if continues:
            recuts[-1].borrowed[part] = n_lent
            if recuts[-1].n_borrowed > LONGEST_GROUP:
                raise InputError(f"A streamed group may have about {LONGEST_GROUP:,} rows, and one has more.")
        if n_lent < size:
            recuts.append(_Recut(part, n_lent, size - n_lent))
    _require_together(np.concatenate(started))
    return recuts


class _Runs(NamedTuple):
    n_leading: int
    """The rows of the first group."""

    marks: Array
    """A hash of each group's value, in order."""


def _runs(chunk: Chunk) -> _Runs:
    import pandas as pd

    keys = chunk.given["groups"]
    if (missing := pd.isna(keys)).any():
        raise InputError(f"The group of {chunk.table.place(int(missing.argmax()))} is missing.")
    firsts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    _require_together(marks := pd.util.hash_array(_spelled(keys[firsts])))
    return _Runs(int(np.r_[firsts, len(keys)][1]), marks)


def _spelled(keys: Array) -> Array:
    """So that 7 in one file is the 7.0 of the next."""
    texts = keys.astype(str).astype(object)
    if keys.dtype.kind == "f":
        whole = (keys == np.floor(keys)) & (np.abs(keys) < 2.0**63)
        texts[whole] = keys[whole].astype(np.int64).astype(str)
    return texts


def _require_together(marks: Array) -> None:
    if len(np.unique(marks)) < len(marks):
        raise InputError(
            "In streamed data each group's rows must follow each other, and some do not. Sort by the group, "
            "or read them into memory."
        )


def _head(chunk: Chunk, n_rows: int) -> Chunk:
    return chunk.take(np.arange(n_rows))


def _regrouped(chunk: Chunk, n_skipped: int, heads: list[Chunk]) -> Chunk:
    own = chunk.take(slice(n_skipped, None))
    whole = joined([own, *heads])
    return whole._replace(table=replace(whole.table, place=own.table.place))
