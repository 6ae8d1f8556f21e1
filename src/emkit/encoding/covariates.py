"""From the settings `formula`, `gate`, `shared` and `ridge` to the regressions and the gate of a model."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emkit import settings
from emkit.data import Column, Rows, Table
from emkit.data.formulas import Design, Formulas
from emkit.data.formulas.dialect import in_python
from emkit.data.formulas.parsing import Side
from emkit.encoding.guessing import guess_families
from emkit.encoding.planning import binomials
from emkit.errors import InputError
from emkit.families import Binomial, Family, ZeroInflated, registry
from emkit.families.regression import Restrictions, regression_of
from emkit.families.regression.conversion import require_regression
from emkit.inference.verdict import Diagnosis, listing


def response_family(setting: Any, response: Table | None = None) -> Family:
    """A binomial without trials has one. "auto" goes by the `response`."""
    if settings.is_auto(setting):
        setting = "gaussian" if response is None else next(iter(guess_families(response)[0].values()))
    if isinstance(setting, Mapping | list | tuple):
        raise InputError(f"A regression has one family, for its one response, but family is {setting!r}.")
    family = registry.named(setting)
    require_regression(family)
    return Binomial(1) if isinstance(family, Binomial) and (family.trials, family.trials_at) == (None, None) else family


def family_of_response(setting: Any, formulas: Formulas, table: Table) -> Family:
    """The table is `with_response`. The trials of cbind(successes, failures) go to the binomial."""
    if formulas.trials is None:
        return response_family(setting, table.of_columns([str(formulas.response)]))
    family = copy.deepcopy(registry.named("binomial" if settings.is_auto(setting) else setting))
    if [(own.trials, own.trials_at) for own in binomials(family)] != [(None, None)]:
        raise InputError(
            f"{formulas.response} counts successes and failures, so it needs the family 'binomial', with no trials of "
            "its own. A regression has one response."
        )
    binomials(family)[0].trials = formulas.trials
    return family


def with_zeros(formulas: Formulas, family: Any) -> Formulas:
    """A family with extra zeros has terms for them, which are a constant unless the formula says more."""
    if isinstance(response_family(family), ZeroInflated):
        return replace(formulas, sides=formulas.sides | {"zeros": formulas.sides.get("zeros", Side())})
    if "zeros" in formulas.sides:
        raise InputError(
            "In formula, the terms after '|' are for extra zeros, and need a family such as 'zero_inflated_poisson'. "
            "To keep a subject's rows together, pass groups= to fit."
        )
    return formulas


def ridge(known: Mapping[str, Any]) -> float:
    return settings.amount("ridge", known.get("ridge", 0))


def regression(family: Family, design: Design, k: int, columns: list[Column], known: Mapping[str, Any]) -> Family:
    """Bound, with what the `known` settings ask of its coefficients."""
    given = known["shared"]
    shared = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(shared, list | tuple | set) or not all(isinstance(name, str) for name in shared):
        raise InputError(f"shared must be a list of terms or parameters, such as ['x', 'scales'], but is {given!r}.")
    own = design.predictors["experts"]
    spelt = {name.replace(" ", ""): name for name in own.labels + own.names}
    terms = [spelt.get(name.replace(" ", "")) or spelt.get(in_python(name).replace(" ", ""), name) for name in shared]
    asked = Restrictions(list(map(str, terms)), ridge(known))
    bound = regression_of(family, design.predictors, asked).bound(k, columns)
    choices = [*dict.fromkeys(own.labels), *(name for name in ("scales", "sizes", "df") if name in bound.parameters)]
    if unknown := [name for name in asked.shared if name not in choices + own.names]:
        raise InputError(f"shared names {unknown[0]!r}, but what can be shared is {choices}.")
    return bound


def with_true_step(column: Column, rows: Rows) -> Column:
    """A regression can be far sharper than the gaps between its responses, unless they lie on a grid."""
    values = rows.spaced(1024).points[:, 0]
    steps = (values[np.isfinite(values)] - column.centre) / (column.step or 1)
    on_grid = np.abs(steps - np.round(steps)).max(initial=0) < 1e-3 or column.censored
    return column if on_grid else replace(column, step=1e-9 * column.spread)


def with_weighted_spread(column: Column, rows: Rows) -> Column:
    """A ridge is scaled by the response's spread, which must then be that of all rows, with their weights."""
    known = np.isfinite(values := rows.points[:, 0])
    weights = rows.weight_of_each[known]
    low, centre, high = np.quantile(values[known], [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf").tolist()
    return replace(column, centre=centre, spread=(high - low) / 2.5) if high - low > 1e-6 * column.spread else column


def constant_predictors(design: Design) -> list[str]:
    found = (name for own in design.predictors.values() for name, others in own.collinearity() if not others)
    return [f"Predictor {name!r} is constant, and its coefficient is held at 0." for name in dict.fromkeys(found)]


def collinearity(design: Design) -> Diagnosis | None:
    found = [(name, others) for own in design.predictors.values() for name, others in own.collinearity() if others]
    if not found:
        return None
    name, others = found[0]
    more = [repr(other) for other in dict(found) if other != name]
    reason = f"Predictor {name!r} follows from {listing(list(map(repr, others)))}, so its coefficient is held at 0."
    if more:
        reason += f" So are those of {listing(more)}."
    return Diagnosis("not_identified", reason, "Predictions are usable. For standard errors, drop it or add a ridge.")
