"""The `formula` and `gate` settings, parsed and vetted, before they have met any data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

lazy import formulaic
lazy from formulaic.parser import DefaultFormulaParser
lazy from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
lazy from formulaic.parser.algos.tokenize import tokenize

from emkit.data.formulas import dialect, expressions
from emkit.data.formulas.expressions import Uses
from emkit.errors import InputError

MOST_PREDICTORS = 2000
_LONGEST = 100_000


@dataclass
class Side:
    """The right-hand side of one linear predictor."""

    uses: Uses = field(default_factory=Uses)
    intercept: bool = True
    terms: list[Any] | None = None
    """formulaic's, or None if each column that is used stands for itself, or for its levels but the first."""
    offsets: list[str] = field(default_factory=list)
    """Expressions, or the names of columns."""
    offset_uses: Uses = field(default_factory=Uses)

    @classmethod
    def plain(cls, names: Sequence[str], intercept: bool = True, offset: str | None = None) -> Side:
        side = cls(intercept=intercept)
        for name in names:
            side.uses.add(name)
        if offset is not None:
            side.offsets.append(offset)
            side.offset_uses.add(offset)
        return side

    @property
    def columns(self) -> list[str]:
        return list(self.uses.columns | self.offset_uses.columns)


@dataclass
class Formulas:
    sides: dict[str, Side]
    """By role: "experts", "zeros", "cure", "gate" and "transition_formula"."""
    response: str | None = None
    """A column's name, or an expression."""
    response_columns: list[str] = field(default_factory=list)
    compared: set[str] = field(default_factory=set)
    """Those of the response's columns that it only compares, and that may therefore hold text."""
    response_uses: Uses = field(default_factory=Uses)
    of_steps: bool = False
    """Whether the rows are steps of sequences. One that has no response then needs no covariates."""
    censored_code: int = 0
    """The status of a censored time in Surv(...). It is learned from the fit, since new data may have only ones."""

    def require_unambiguous(self) -> None:
        """Of a new fit. A saved model keeps the meaning that it was fitted with."""
        of_sides = [uses for side in self.sides.values() for uses in (side.uses, side.offset_uses)]
        if sums := [each for uses in (self.response_uses, *of_sides) for each in uses.sums_of_truths]:
            raise InputError(
                f"{sums[0]} adds comparisons, which could mean two things. To count those that hold, write "
                "I(1 * (a > 0) + (b > 0)). For whether any holds, write I((a > 0) | (b > 0))."
            )

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for side in self.sides.values() for name in side.columns))

    @property
    def coded(self) -> set[str]:
        """The inputs that stand only in C(...)."""
        sides = self.sides.values()
        return set(self.inputs).difference(
            *(uses.as_values for side in sides for uses in (side.uses, side.offset_uses))
        )

    @property
    def computed_response(self) -> bool:
        return self.response is not None and self.response_columns != [self.response]

    @property
    def trials(self) -> str | None:
        """For cbind(successes, failures): the column in whose place `with_response` puts their sum."""
        if not (self.response or "").startswith("cbind("):
            return None
        return next(name for name in self.response_columns if name not in self.inputs)

    @classmethod
    def parse(
        cls, formula: Any, gate: Any, available: Sequence[str], cure: Any = None, transitions: Any = None
    ) -> Formulas:
        """A dot stands for the `available` columns that are not in the response."""
        parsed = cls({})
        if formula is not None:
            left, right = _parts(formula_text(formula, "formula", "y ~ x"), tuple(available), "formula")
            if len(right) > 2:
                raise InputError(f"formula may have one '|', before the terms of the extra zeros, but is {formula!r}.")
            parsed.sides = dict(zip(("experts", "zeros"), map(_side, right), strict=False))
            if left is not None:
                parsed.response, uses = _response(left, formula)
                parsed.response_uses = uses
                parsed.response_columns = list(uses.columns)
                parsed.compared = uses.as_values - uses.computed_with
        others = tuple(name for name in available if name not in parsed.response_columns)
        for role, terms in (("gate", gate), ("cure", cure), ("transition_formula", transitions)):
            if terms is not None:
                left, right = _parts(formula_text(terms, role, "~ x"), others, role)
                if left is not None or len(right) > 1 or (side := _side(right[0])).offsets:
                    raise InputError(f"{role} takes terms alone, as in '~ x + z', with no offset, but is {terms!r}.")
                parsed.sides[role] = side
        if parsed.response_columns and set(parsed.response_columns) <= set(parsed.inputs):
            raise InputError(f"The response {parsed.response_columns[0]!r} cannot also be a predictor.")
        return parsed


def formula_text(value: Any, setting: str, example: str) -> str:
    if not isinstance(value, str) or not value.strip() or len(value) > _LONGEST:
        raise InputError(f"{setting} must be text such as {example!r}, but is {value!r:.60}.")
    return value


@lru_cache(maxsize=64)
def _parts(text: str, available: tuple[str, ...], setting: str) -> tuple[Any, list[Any]]:
    """The terms to the left of the tilde, if any, and those of each part to its right."""
    context = {"__formulaic_variables_available__": list(available)}
    try:
        _vet_tokens(python := dialect.in_python(text))
        if (count := _most_terms(DefaultFormulaParser().get_ast(python), len(available))) > 50 * MOST_PREDICTORS:
            raise ValueError(f"it expands to as many as {count:.3g} terms")
        formula: Any = formulaic.Formula(python, _context=context)
    except InputError:
        raise
    except (formulaic.errors.FormulaicError, SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        advice = "Put odd names in `backticks`."
        if "`|`" in reason:
            advice = "For random effects, use MixedModel. To keep a subject's rows in one component, pass groups=."
        raise InputError(f"Cannot read {setting} {text!r:.200}: {reason}. {advice}") from None
    right = formula if isinstance(formula, formulaic.SimpleFormula) else formula["rhs" if "rhs" in formula else "root"]
    return getattr(formula, "lhs", None), list(right) if isinstance(right, tuple) else [right]


def _vet_tokens(text: str) -> None:
    """formulaic runs parts of a response while it parses, so this comes first. Each place later allows fewer calls."""
    calls = (*expressions.LEARNED, *expressions.CODINGS, *expressions.FOR_RESPONSES, "offset")
    for token in sanitize_tokens(tokenize(text)):
        if token.kind is token.Kind.PYTHON:
            expressions.vet(token.token, calls, Uses())


def _most_terms(node: Any, n_available: int) -> float:
    """A bound on the work of expanding a formula, which can grow exponentially. A lone term's power is refused."""
    if not hasattr(node, "operator"):
        return 1.0
    symbol = node.operator.symbol
    sizes = [_most_terms(operand, n_available) for operand in node.args]
    if symbol in ("**", "^"):
        if not hasattr(base := node.args[0], "operator") and str(base) != ".":  # It would be crossed with itself.
            raise InputError(
                f"In a formula, {base}{symbol}{node.args[1]} is just {base}. Write I({base}**{node.args[1]})."
            )
        return max(sizes[0], 2) ** min(float(str(node.args[1])), 20)
    if symbol in (":", "*"):
        return math.prod(sizes) + sum(sizes) * (symbol == "*")
    return float(n_available) if symbol == "." else sum(sizes)


def _kind(factor: Any) -> str:
    return str(factor.eval_method.value)


def _note(factor: Any, calls: tuple[str, ...], uses: Uses) -> None:
    if _kind(factor) == "lookup":
        uses.add(factor.expr)
    elif _kind(factor) == "python":
        expressions.vet(factor.expr, calls, uses)


def _side(formula: Any) -> Side:
    side = Side(intercept=False)
    terms = []
    for term in formula:
        first = term.factors[0]
        if len(term.factors) == 1 and _kind(first) == "python" and first.expr.startswith("offset("):
            _note(first, ("offset",), side.offset_uses)
            side.offsets.append(first.expr)
            continue
        terms.append(term)
        side.intercept |= str(term) == "1"
        for factor in term.factors:
            _note(factor, expressions.LEARNED + expressions.CODINGS, side.uses)
    side.uses.require_distinct()
    side.offset_uses.require_distinct()
    if not terms:
        raise InputError("A formula needs at least one term. For a constant, write '~ 1'.")
    main_effects = side.intercept and all(len(t.factors) == 1 and _kind(t.factors[0]) == "lookup" for t in terms[1:])
    side.terms = None if main_effects else terms
    return side


def _response(left: Any, formula: str) -> tuple[str, Uses]:
    if isinstance(left, tuple) or len(left) != 1 or len(left[0].factors) != 1 or _kind(left[0].factors[0]) == "literal":
        raise InputError(f"formula must have one response, such as y, log(y) or I(y / n), but is {formula!r}.")
    _note(factor := left[0].factors[0], tuple(expressions.FOR_RESPONSES), uses := Uses())
    uses.require_distinct()
    return factor.expr, uses
