"""The histories of a chain: its present state, and some earlier ones. They are a Markov chain again.

A history is a number whose digits are its states, with the latest first.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.models.hmm.transitions.chain import Chain, PathCounts

FEW = 64
"""Up to this many, strands are quickest, although they multiply by a whole matrix that is mostly zeros."""


@cache
def numbered(k: int, memory: int) -> tuple[Array, Array, Array]:
    """The state that each ends in, what it becomes on a step to each state, and those that begin a sequence."""
    each = k**memory
    numbers = np.arange(k * each)
    following = np.arange(k) * each + numbers[:, None] // k
    return numbers // each, following, np.arange(k) * sum(k**power for power in range(memory + 1))


def chain_of(chain: Chain, memory: int) -> Chain:
    """From a homogeneous chain, or one for each of several runs."""
    *runs, k = chain.initial.shape
    states, following, beginnings = numbered(k, memory)
    initial = np.zeros((*runs, len(states)))
    initial[..., beginnings] = chain.initial
    transition = np.zeros((*runs, len(states), len(states)))
    transition[..., np.arange(len(states))[:, None], following] = chain.transition[..., states, :]
    return Chain(initial, transition)


def rows_of(rows: Rows, k: int, memory: int) -> Rows:
    """A label names a state and no history, so it becomes a penalty on the histories that end in another."""
    if rows.labels is None:
        return rows
    if "for histories" not in rows.kept:
        labels = rows.labels[:, None]
        penalties = np.where((labels < 0) | (labels == numbered(k, memory)[0]), 0, np.inf)
        penalties += 0 if rows.penalties is None else rows.penalties.reshape(len(rows), 1)
        rows.kept["for histories"] = replace(rows, labels=None, penalties=penalties)
    return rows.kept["for histories"]


def by_state(counts: PathCounts, k: int) -> PathCounts:
    *runs, n_histories = counts.firsts.shape
    shape = k, n_histories // k
    moves = counts.moves.reshape(*runs, *shape, *shape).sum(axis=(-3, -1))
    return PathCounts.of_markov(counts.firsts.reshape(*runs, *shape).sum(axis=-1), moves)
