"""The random terms of a formula, in lme4's notation: (1 + t | subject), (t || subject) and (1 | school/class)."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from emkit.data.formulas.parsing import Formulas, formula_text
from emkit.errors import InputError

_TOKEN = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|\|\||[()|]""")
_NAME = r"`[^`]+`|[^\W\d][\w.]*+"
_GROUPING = re.compile(rf"\s*(?:(?:C|factor|as\.factor)\(\s*({_NAME})\s*\)|({_NAME}))\s*([:/]|$)")
_EXAMPLE = "y ~ t + (1 + t | subject)"


class RandomTerm(NamedTuple):
    role: str | None
    """That of its predictors among the formulas' sides, or None for (0 | subject), which only names the groups."""
    columns: tuple[str, ...]
    """Rows that agree in all of them are one group."""
    independent: bool
    """Whether its effects are uncorrelated, as after a double bar."""


@dataclass(frozen=True)
class MixedFormulas:
    formulas: Formulas
    """The fixed effects have the role "experts"."""
    terms: list[RandomTerm]

    @property
    def groupings(self) -> list[tuple[str, ...]]:
        """The columns of each grouping factor, in the order of their first terms."""
        return list(dict.fromkeys(term.columns for term in self.terms))

    @property
    def group_columns(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms for name in term.columns))

    @classmethod
    def parse(cls, formula: Any, gate: Any, available: Sequence[str]) -> MixedFormulas:
        """A dot stands for the `available` columns that are not in the response, and mark no groups."""
        fixed, bars = _separated(formula_text(formula, "formula", _EXAMPLE))
        if not bars:
            raise InputError(
                f"formula needs a random term, as in {_EXAMPLE!r}, but is {formula!r:.200}. For classes of subjects "
                "without random effects, write (0 | subject). For no groups at all, use MixtureOfExperts."
            )
        spelt_out = [(bar, columns) for bar in bars for columns in _groupings(bar.groups)]
        marks = {name for _, columns in spelt_out for name in columns}
        others = [name for name in available if name not in marks]
        formulas = Formulas.parse(fixed, gate, others)
        if formulas.response is None or "zeros" in formulas.sides:
            raise InputError(f"formula needs a response, and brackets around each random term, as in {_EXAMPLE!r}.")
        if both := marks.intersection(formulas.response_columns):
            raise InputError(f"The response {both.pop()!r} cannot also mark the groups.")
        terms = []
        spellings: dict[frozenset[str], tuple[str, ...]] = {}
        for number, (bar, columns) in enumerate(spelt_out):
            role = None if bar.effects.strip() == "0" else f"random {number}"
            if role is not None:
                side = Formulas.parse(f"{fixed.partition('~')[0]}~ {bar.effects}", None, others).sides["experts"]
                if side.offsets:
                    raise InputError(f"An offset belongs with the fixed effects, and not in ({bar.effects}| ...).")
                formulas.sides[role] = side
            terms.append(RandomTerm(role, spellings.setdefault(frozenset(columns), columns), bar.independent))
        return cls(formulas, terms)


def has_random_terms(formula: str) -> bool:
    return next(_bars(formula), None) is not None


class _Bar(NamedTuple):
    effects: str
    groups: str
    independent: bool
    start: int
    end: int
    """Of the term in the formula, with its brackets."""


def _bars(formula: str) -> Iterator[_Bar]:
    """Outermost brackets with a bar directly inside. After a function's name, that is Python's "or"."""
    depth = start = 0
    bar = None
    for token in _TOKEN.finditer(formula):
        if token[0] == "(":
            start = start if depth else token.start()
            depth += 1
        elif token[0] in ("|", "||") and depth == 1:
            bar = bar or token
        elif token[0] == ")":
            depth -= 1
            if depth == 0 and bar and not re.match(r"\w", formula[:start].rstrip()[-1:]):
                effects = formula[start + 1 : bar.start()]
                yield _Bar(effects, formula[bar.end() : token.start()], bar[0] == "||", start, token.end())
            bar = bar if depth else None


def _separated(formula: str) -> tuple[str, list[_Bar]]:
    """The formula of the fixed effects, and the random terms."""
    bars = list(_bars(formula))
    for bar in reversed(bars):
        before = formula[: bar.start].rstrip()
        after = formula[bar.end :].lstrip()
        if not (bar.effects.strip() and "~" in before and before.endswith(("~", "+")) and after[:1] in ("", "+", "-")):
            term = formula[bar.start : bar.end]
            raise InputError(f"A random term has effects and groups, and is added, as in {_EXAMPLE!r}. {term} is not.")
        formula = f"{before} 1 {after}" if before.endswith("~") else f"{before[:-1]} {after}"
    return formula, bars


def _groupings(text: str) -> Iterator[tuple[str, ...]]:
    """a:b is the combinations of two columns, and a/b is both a and a:b."""
    columns: tuple[str, ...] = ()
    position = 0
    while found := _GROUPING.match(text, position):
        columns += ((found[1] or found[2]).strip("`"),)
        position = found.end()
        if found[3] != ":":
            yield tuple(dict.fromkeys(columns))
        if not found[3]:
            return
    raise InputError(
        f"After a bar come the columns that mark the groups, as in subject, a:b or school/class, and not "
        f"{text.strip()!r:.60}. Put odd names in `backticks`."
    )
