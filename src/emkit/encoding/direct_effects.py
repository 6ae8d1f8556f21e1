"""From the setting `direct_effects` to blocks of columns that are fitted jointly."""

from typing import Any

from emkit.data import Table
from emkit.data.schema import Source
from emkit.encoding.planning import position_of
from emkit.errors import InputError
from emkit.families import Categorical, Family, Ordinal
from emkit.families.loglinear import Joint

Blocks = list[tuple[Family, list[Source]]]


def joined(blocks: Blocks, setting: Any, table: Table) -> Blocks:
    """Columns that direct effects connect leave their blocks, and form new ones."""
    if not (pairs := _pairs(setting, table)):
        return blocks
    homes = {source.position: (family, source) for family, sources in blocks for source in sources}
    linked = {j for pair in pairs for j in pair}
    for j in sorted(linked):
        if j not in homes or not isinstance(homes[j][0], Categorical):
            raise InputError(
                f"direct_effects is for categorical, ordinal and bernoulli columns, and {table.keys[j]!r} is none of "
                "those. Gaussian columns are correlated if family names them together, as in {('a', 'b'): 'gaussian'}."
            )
    left = [(family, [source for source in sources if source.position not in linked]) for family, sources in blocks]
    result = [block for block in left if block[1]]
    for members in _connected(pairs):
        families: list[Any] = [homes[j][0] for j in members]
        own = [[members.index(j) for j in pair] for pair in pairs if pair[0] in members]
        ordered = [isinstance(family, Ordinal) for family in families]
        joint = Joint(own, ordered, max(family.pseudocount for family in families))
        result.append((joint, [homes[j][1] for j in members]))
    return result


def _pairs(setting: Any, table: Table) -> list[list[int]]:
    given = [] if setting is None else setting
    if not (isinstance(given, list | tuple) and all(isinstance(own, list | tuple) and len(own) == 2 for own in given)):
        raise InputError(
            f"direct_effects must be a list of pairs of columns, such as [('a', 'b')], but is {setting!r}."
        )
    pairs = sorted({tuple(sorted(position_of(key, table, "direct_effects") for key in pair)) for pair in given})
    if twice := [a for a, b in pairs if a == b]:
        raise InputError(f"direct_effects pairs the column {table.keys[twice[0]]!r} with itself.")
    return list(map(list, pairs))


def _connected(pairs: list[list[int]]) -> list[list[int]]:
    groups: list[set[int]] = []
    for pair in map(set, pairs):
        touched = [group for group in groups if group & pair]
        groups = [*(group for group in groups if not group & pair), pair.union(*touched)]
    return sorted(map(sorted, groups))
