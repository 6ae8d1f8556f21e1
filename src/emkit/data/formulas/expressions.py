"""The Python that a formula may hold: arithmetic on columns, and a known set of transforms.

formulaic hands expressions to `eval`, and a saved model holds its formula. So each is vetted first.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from formulaic.utils.code import sanitize_variable_names
lazy from formulaic.utils.stateful_transforms import stateful_eval

from emkit.data.intervals import Intervals
from emkit.errors import InputError

_GROWTH = ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "cbrt", "square", "power")
_ANGLES = ("sin", "cos", "tan", "tanh", "arcsin", "arctan")
_ELEMENTWISE = (*_GROWTH, *_ANGLES, "abs", "sign", "floor", "ceil", "minimum", "maximum", "clip", "where")
LEARNED = ("center", "scale", "standardize", "poly", "bs", "cr", "cc")
"""Transforms that keep something of the data of the fit, such as knots."""
CODINGS = ("C", "Treatment", "Sum", "Helmert", "Diff", "Poly")
_CONTRASTS = [f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")]
_PLAIN_NODES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Constant, ast.keyword)
_MOST_DEGREES = 200


def _censored(values: Any, lower: float = -np.inf, upper: float = np.inf) -> Intervals:
    """Values at a limit or past it are known only to be so."""
    if np.any(np.greater_equal(lower, upper)):
        raise ValueError("lower must be below upper.")
    below = values <= lower
    above = values >= upper
    ends = np.clip(values, lower, upper)
    return Intervals(np.where(below, -np.inf, ends), np.where(above, np.inf, ends))


def _counts(successes: Any, failures: Any, /) -> Any:
    return np.array(np.broadcast_arrays(successes, failures), float)


def survival_columns(time: Any, time2: Any = None, event: Any = None) -> tuple[Any, Any, Any]:
    """From the arguments of Surv, as R names them, to the times of entry or None, the times, and the statuses."""
    if time2 is None and event is None:
        raise ValueError("it needs a time and a status, and perhaps a time of entry before those.")
    if time2 is None or event is None:
        return None, time, event if time2 is None else time2
    return time, time2, event


def survival(*columns: Any, censored_code: int = 0, **named: Any) -> Intervals:
    """Any code does for a missing status, whose row `with_response` makes a gap."""
    _, times, events = survival_columns(*columns, **named)
    events = np.nan_to_num(np.asarray(events, float), nan=censored_code)
    if (wrong := ~np.isin(events - censored_code, (0, 1))).any():
        raise ValueError(
            f"events must be {censored_code + 1} for an event and {censored_code} for a censored time, "
            f"but is {events[wrong.argmax()]:g} in row {wrong.argmax()}."
        )
    return Intervals.right_censored(times, events - censored_code)


FUNCTIONS: dict[str, Any] = {name: getattr(np, name) for name in _ELEMENTWISE} | {"I": np.asarray}
FOR_RESPONSES: dict[str, Any] = {"Surv": survival, "Intervals": Intervals, "Censored": _censored, "cbind": _counts}


@dataclass
class Uses:
    """The columns that some expressions read."""

    columns: dict[str, None] = field(default_factory=dict)
    as_values: set[str] = field(default_factory=set)
    """Those that stand anywhere but alone in C(...)."""
    computed_with: set[str] = field(default_factory=set)
    """Those that must hold numbers."""
    called: set[str] = field(default_factory=set)
    """The functions that they call."""
    sums_of_truths: list[str] = field(default_factory=list)
    """The expressions that add comparisons, which in NumPy is their "or" and in R their count."""
    has_entry: bool = False
    """Whether they call Surv with a time of entry."""

    def add(self, name: str) -> None:
        self.columns[name] = None
        self.as_values.add(name)

    def require_distinct(self) -> None:
        """Columns and functions are looked up in one place, where the column would hide the function."""
        if both := sorted(self.called & self.columns.keys()):
            raise InputError(f"In a formula, {both[0]!r} is both a column and a function. Rename the column.")


class _Vetting:
    def __init__(self, expression: str, calls: tuple[str, ...], uses: Uses) -> None:
        self.expression = expression
        self.calls = (*FUNCTIONS, *calls)
        self.uses = uses
        self.aliases: dict[str, str] = {}
        self.tree = ast.parse(sanitize_variable_names(expression, {}, self.aliases), mode="eval").body

    def refusal(self, node: ast.AST) -> InputError:
        return InputError(
            f"In {self.expression!r}, {ast.unparse(node)[:60]!r} is not allowed. A formula may hold arithmetic on "
            f"columns, and here the functions {', '.join(self.calls)}. Compute anything else as a column first."
        )

    def visit(self, node: ast.AST, parent: ast.AST | None = None) -> bool:
        """Return whether the node reads a column."""
        if isinstance(node, ast.Attribute) and self._is_constant(node):
            return False
        if isinstance(node, ast.Name):
            return self._name(node, parent)
        if isinstance(node, ast.Call):
            self._call(node)
            children: list[ast.AST] = [*node.args, *node.keywords]
        elif isinstance(node, _PLAIN_NODES):
            children = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        else:
            raise self.refusal(node)
        reads = [self.visit(child, node) for child in children]
        if isinstance(node, ast.keyword) and (node.arg or "_").startswith("_"):
            raise self.refusal(node)
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            raise InputError(f"In {self.expression!r}, put each comparison in brackets, as in (a > 0) & (b > 0).")
        if isinstance(node, ast.BinOp):
            if isinstance(node.op, ast.Add) and _is_truth(node):
                self.uses.sums_of_truths.append(self.expression)
            # Python's own integers, strings and lists can be made to fill any memory.
            unbounded = isinstance(node.op, ast.Pow | ast.LShift) and not any(reads)
            if unbounded or any(map(_is_sequence, children)):
                raise self.refusal(node)
        return any(reads)

    def _is_constant(self, node: ast.Attribute) -> bool:
        text = ast.unparse(node)
        return text in ("np.pi", "np.inf", "np.nan") or ("C" in self.calls and text in _CONTRASTS)

    def _name(self, node: ast.Name, parent: ast.AST | None) -> bool:
        coding = isinstance(parent, ast.Call) and ast.unparse(parent.func) == "C"
        if coding and node.id in CODINGS and parent.args[:1] != [node]:  # type: ignore[union-attr]
            return False
        name = self.aliases.get(node.id, node.id)
        self.uses.columns[name] = None
        if not coding:
            self.uses.as_values.add(name)
            if not isinstance(parent, ast.Compare):
                self.uses.computed_with.add(name)
        return True

    def _call(self, node: ast.Call) -> None:
        name = ast.unparse(node.func)
        in_numpy = name.startswith("np.") and name[3:] in _ELEMENTWISE
        if not (name in self.calls or in_numpy or ("C" in self.calls and name in _CONTRASTS)):
            raise self.refusal(node.func)
        self.uses.called.add(name.partition(".")[0])
        self.uses.has_entry |= name == "Surv" and len(node.args) + len(node.keywords) == 3
        if name in LEARNED:  # Their sizes must be plain to see.
            sizes = [*node.args[1:2], *(key.value for key in node.keywords if key.arg in ("df", "degree"))]
            for size in sizes if name not in LEARNED[:3] else []:
                if not (isinstance(size, ast.Constant) and type(size.value) is int and size.value <= _MOST_DEGREES):
                    raise InputError(f"In {self.expression!r}, a df or degree must be a number up to {_MOST_DEGREES}.")


def _is_truth(node: ast.AST) -> bool:
    """Whether NumPy makes booleans of it."""
    if isinstance(node, ast.BinOp):
        keeps_type = isinstance(node.op, ast.Add | ast.Mult | ast.BitAnd | ast.BitOr | ast.BitXor)
        return keeps_type and _is_truth(node.right) and _is_truth(node.left)
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) == "I" and any(map(_is_truth, node.args))
    return _is_truth(node.operand) if isinstance(node, ast.UnaryOp) else isinstance(node, ast.Compare)


def _is_sequence(node: ast.AST) -> bool:
    return isinstance(node, ast.List | ast.Tuple) or isinstance(getattr(node, "value", 0), str | bytes)


def vet(expression: str, calls: tuple[str, ...], uses: Uses) -> None:
    """Raise unless the expression calls only `calls` and the elementwise functions. Its columns are added to `uses`."""
    vetting = _Vetting(expression, calls, uses)
    if not vetting.visit(vetting.tree):
        raise InputError(f"In a formula, {expression!r} reads no column.")


def evaluate(expression: str, columns: Mapping[str, Any]) -> Any:
    """The value of a vetted expression that keeps no state."""
    known = {"np": np, "offset": np.asarray, **FUNCTIONS, **FOR_RESPONSES, **columns}
    try:
        with np.errstate(all="ignore"):
            return stateful_eval(expression, known, None, None, None)
    except (TypeError, ValueError, ArithmeticError, AttributeError) as problem:
        raise InputError(f"Cannot compute {expression}: {problem}") from None
