import math

from hypothesis import given, settings
from hypothesis import strategies as st

from emkit.selection.sweep import Sweep

SIZES = range(1, 10)


def swept(curves, is_scout=lambda entry: True):
    """The scores of the entries that were asked for, in order, by their line and size."""
    seen = {}
    lines = [{size: (i, size) for size in SIZES} for i in range(len(curves))]
    for (i, size), n_before in Sweep(lines, lambda entry: seen.get(entry, math.inf), 12, is_scout).entries():
        assert ((i, size) in seen) == (n_before is None)
        seen[i, size] = curves[i](size)
    return seen


def valley(best_size, level, slope):
    return lambda size: level + slope * abs(size - best_size)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(SIZES), st.integers(0, 300), st.integers(1, 100)), min_size=1, max_size=14))
def test_the_best_has_met_its_own_neighbours_and_every_line_that_is_not_known_to_be_far_behind(shapes):
    seen = swept([valley(*shape) for shape in shapes])
    best = min(seen.values())

    def has_met(i, size):
        own = {tried: score for (line, tried), score in seen.items() if line == i}
        return size in own or (min(own.values()) > best + 240 and any(0.7 * size <= tried <= size + 1 for tried in own))

    tied = [entry for entry, score in seen.items() if score == best]
    assert any(all(has_met(i, size) for i in range(len(shapes))) and size == shapes[line][0] for line, size in tied)


def test_lines_that_only_get_worse_are_left_early():
    seen = swept([valley(2, 0, 30), *[valley(1, 100, 30)] * 13])
    assert len(seen) == 2 * 14 + 3


def test_a_line_that_is_behind_but_gaining_is_followed():
    seen = swept([valley(2, 100, 50), valley(5, 0, 80)])
    assert min(seen, key=seen.get) == (1, 5)


def test_the_leader_is_followed_over_a_plateau():
    assert min(swept([lambda size: [0, 5, 9, -200, -190, -180, -170, -160, -150][size - 1]]).values()) == -200


def test_other_lines_are_tried_at_the_best_size_of_the_scouts_and_followed_if_they_lead():
    seen = swept([valley(4, 100, 30), valley(6, 0, 30), *[valley(4, 200, 30)] * 3], lambda entry: entry[0] == 0)
    assert min(seen, key=seen.get) == (1, 6)
    assert not {(i, size) for i in range(1, 5) for size in (1, 2)} & seen.keys()


def test_if_no_scout_is_of_use_the_others_are_tried():
    assert min(swept([lambda size: math.inf, valley(3, 0, 30)], lambda entry: entry[0] == 0).values()) == 0
