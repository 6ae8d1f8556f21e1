"""A regression's inputs and response: from a formula and a frame, or from scikit-learn's X and y."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from emkit import settings
from emkit.data import Table, as_table, columns_of
from emkit.data.cells.missing import missing_in
from emkit.data.formulas import Formulas
from emkit.data.formulas.parsing import Side
from emkit.encoding import covariates, planning, responses
from emkit.errors import InputError
from emkit.estimator import reading
from emkit.models.components.estimation import FittedComponents


def formulas_of(known: Mapping[str, Any], names: Sequence[str]) -> Formulas:
    """If the formula among the `known` settings names no response, that is the last of the `names`."""
    formula = known["formula"]
    totals = planning.trial_columns(known["family"], names)
    is_tree = len(settings.branching(known["n_components"])) > 1
    as_experts = known["gate"] is True or (known["gate"] in (None, False) and is_tree)
    gate = None if as_experts or known["gate"] is False else known["gate"]
    formulas = Formulas.parse(formula, gate, [name for name in names if name not in totals], known["cure"])
    if formulas.response is None:
        offset = None if known["offset"] is None else planning.named(known["offset"], names[:-1], "offset")
        inputs = [name for name in names[:-1] if name not in (*totals, offset)]
        formulas = Formulas.parse(formula, gate, inputs, known["cure"])
        formulas.response = names[-1]
        formulas.response_columns = [names[-1]]
        if formula is None:
            plain = Side.plain(inputs, settings.switch("fit_intercept", known["fit_intercept"]), offset)
            formulas.sides = {"experts": plain} | formulas.sides
    if formula is not None and (known["offset"] is not None or known["fit_intercept"] is not True):
        raise InputError("With a formula, write the offset in it as '+ offset(t)', and no intercept as '- 1'.")
    if as_experts:
        experts = formulas.sides["experts"]
        formulas.sides["gate"] = Side(experts.uses, experts.intercept or experts.terms is None, experts.terms)
    return covariates.with_zeros(formulas, known["family"])


def is_named(X: Any) -> bool:
    return bool(columns_of(X)) and all(isinstance(name, str) for name in columns_of(X))


def for_fit(X: Any, y: Any, groups: Any, known: Mapping[str, Any]) -> Table:
    source = X if is_named(X) else responses.numbered(as_table(X))
    names = [name for name in columns_of(source) if not (isinstance(groups, str) and name == groups)]
    own = Formulas.parse(known["formula"], None, names).response_columns
    if y is None and not own:
        raise InputError("MixtureOfExperts requires y to be passed, but the target y is None. Or give a formula.")
    if y is None:
        return as_table(source, _wanted(known, names))
    name = responses.name_for(y, own, names)
    return responses.joined(source, _wanted(known, [*(other for other in names if other != name), name]), y)


def _wanted(known: Mapping[str, Any], names: list[str]) -> list[str]:
    """The inputs, and then the columns that only the response needs."""
    formulas = formulas_of(known, names)
    used = names[:-1]
    if known["formula"] is not None:
        used = formulas.inputs + planning.trial_columns(known["family"], names)
        used = used if len(used) < len(names) - 1 else [name for name in names if name in used]
    return list(
        dict.fromkeys(used + [name for name in formulas.inputs if name not in names] + formulas.response_columns)
    )


def _numbered(fitted: FittedComponents, X: Any) -> Any:
    """A formula may use only some columns of an array, and finds them by the names that the fit made up."""
    already = isinstance(X, Table) and X.names == fitted.encoding.input_names()  # Such as the grid of a plot.
    return responses.numbered(as_table(X)) if fitted.encoding.numbers_columns and not already else X


def inputs(fitted: FittedComponents, X: Any) -> Table:
    encoding = fitted.encoding
    names = encoding.input_names() or []
    if encoding.numbers_columns or not names:
        table = responses.picked(_numbered(fitted, X), names)
    else:
        table = reading.matched(X, names if encoding.named else None, len(names), "MixtureOfExperts")
    return missing_in(fitted.settings).applied(replace(table, names=names))


def with_response(fitted: FittedComponents, X: Any, y: Any) -> Table:
    encoding = fitted.encoding
    names = encoding.names or []
    response = names[len(encoding.input_names() or []) :]
    if y is not None:
        return responses.joined(inputs(fitted, X), names, y, len(response))
    X = _numbered(fitted, X)
    if not ((encoding.named or encoding.numbers_columns) and set(response) <= set(columns_of(X))):
        raise InputError(f"This needs the response: y, or the columns {response} in X.")
    return as_table(X, names)
