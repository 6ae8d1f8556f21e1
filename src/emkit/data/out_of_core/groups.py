"""Cutting a stream anew, so that no group is split between two of its parts."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data.out_of_core.chunks import Chunk, joined
from emkit.data.out_of_core.parts import Parts
from emkit.errors import InputError

LONGEST_GROUP = 5_000_000


def in_whole_groups(parts: Parts, sizes: list[int]) -> tuple[Parts, list[int]]:
    """A group that runs on into the next parts is handed to the part in which it starts."""
    runs = parts.then(_runs).gathered()
    n_lent = np.array([0, *(own.n_leading if own.marks[0] == last.marks[-1] else 0 for last, own in pairwise(runs))])
    _require_together(np.concatenate([own.marks[1:] if n else own.marks for own, n in zip(runs, n_lent, strict=True)]))
    kept = np.flatnonzero(n_lent < sizes).tolist()
    lenders = [[i for i in range(first + 1, end + 1) if n_lent[i]] for first, end in pairwise([*kept, len(sizes) - 1])]
    n_borrowed = np.array([n_lent[own].sum() for own in lenders])
    if n_borrowed.max() > LONGEST_GROUP:
        raise InputError(f"A streamed group may have about {LONGEST_GROUP:,} rows, and one has more.")
    lending = np.flatnonzero(n_lent).tolist()
    heads = iter(parts.some(lending).then(_head, n_lent[lending].tolist()).gathered() if lending else [])
    borrowed = [[next(heads) for _ in own] for own in lenders]
    regrouped = parts.some(kept).then(_regrouped, n_lent[kept].tolist(), borrowed)
    return regrouped, ((sizes - n_lent)[kept] + n_borrowed).tolist()


class _Runs(NamedTuple):
    n_leading: int
    """The rows of the first group."""

    marks: Array
    """A hash of each group's value, in order."""


def _runs(chunk: Chunk) -> _Runs:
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
