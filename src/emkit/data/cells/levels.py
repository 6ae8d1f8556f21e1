"""Which texts are one level: those that differ only in case, padding, character width or a closing mark."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any

from emkit.errors import InputError

PADDING = " \t\n\0\u00a0"
_GENOTYPE = re.compile(r"(?:([a-z])\1)+")
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})
_STRAY = 0.1  # Of the cells of a level.


def folded(level: object) -> str:
    """True and 1 are also what a file spells "TRUE" and "1"."""
    text = str(level)
    if not (text.isascii() and text.isalnum()):
        text = unicodedata.normalize("NFKC", text).strip(PADDING)
        text = text.rstrip(".,;") or text
    return text.casefold()


def spellings_of_one(levels: Sequence[Any], counts: Sequence[int], name: str | int) -> list[list[int]]:
    """The positions of the texts that spell each level, with the most frequent first."""
    groups: dict[Hashable, list[int]] = {}
    for i, level in enumerate(levels):
        groups.setdefault(folded(level) if isinstance(level, str | bool) else i, []).append(i)
    if len(groups) == len(levels) or _case_tells_apart(levels, list(groups)):
        return [[i] for i in range(len(levels))]
    merged = {key: sorted(own, key=lambda i: -counts[i]) for key, own in groups.items()}
    for key, (usual, *others) in merged.items():
        others = [i for i in others if str(levels[i]).strip(f"{PADDING}.,;") != str(levels[usual]).strip(PADDING)]
        is_code = len(str(key)) <= 2 and key != "no" and not any(own >= merged.keys() for own in _INITIALS)
        if is_code and sum(counts[i] for i in others) > max(_STRAY * counts[usual], 1):
            raise InputError(
                f"Column {name!r} has the codes {levels[usual]!r} and {levels[others[0]]!r}. If they are one, spell "
                "them alike. If not, let them differ in more than case, or give the column an ordered categorical type."
            )
    return sorted(merged.values())


def _case_tells_apart(levels: Sequence[Any], keys: list[Hashable]) -> bool:
    """As in the alleles A and a, and the genotypes AA, Aa and aa."""
    if len(keys) == 1 and len(str(keys[0])) == 1:
        return True
    return all(_GENOTYPE.fullmatch(str(key)) for key in keys) and any(str(level).istitle() for level in levels)
