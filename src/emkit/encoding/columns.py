"""Learning a `FamilyEncoding` from a fit's data: each column's family, scale and rounding, and any to leave out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emkit import settings
from emkit.data import Rows
from emkit.data.columns import Column, describe_columns
from emkit.data.formulas import Design, Formulas
from emkit.data.formulas.design import entry_times, with_response, with_status_coding
from emkit.data.schema import Schema, Source
from emkit.encoding import covariates, direct_effects, planning, sizes
from emkit.encoding.base import annotated_like
from emkit.encoding.direct_effects import Blocks
from emkit.encoding.families import FamilyEncoding
from emkit.encoding.observations import Observations
from emkit.errors import CannotFitError, InputError
from emkit.families import Family
from emkit.families.columns import Columns
from emkit.families.gaussian import Structure
from emkit.families.gaussian.redundancy import Redundancy, find_redundancy
from emkit.families.nested import Nested
from emkit.parameters import as_numbers

Encoded = tuple[FamilyEncoding, Rows]


def by_one_family(family: Family, observed: Observations, k: int, known: Mapping[str, Any]) -> Encoded:
    """All columns jointly. `known` are the estimator's settings."""
    return _encoded([(family, [Source(j) for j in range(len(observed.table.keys))])], observed, k, known)


def by_family_setting(
    observed: Observations,
    k: int,
    known: Mapping[str, Any],
    formulas: Formulas | None,
    truncation: tuple[float, float] | None = None,
    n_mix: int = 1,
) -> Encoded:
    """As the settings `family` and `covariance_type` say. Each component is itself a mixture of `n_mix`."""
    table = observed.table
    family = known["family"]
    structure = known.get("covariance_type", "auto")
    if settings.is_auto(structure):
        structure = None
    else:
        Structure.named(structure)
    if formulas is not None and table.names is None:
        raise InputError("A formula or a gate goes by the columns' names, so X must be a data frame or a dict.")
    if formulas is not None and formulas.response is not None:
        formulas = with_status_coding(formulas, table)
        table = with_response(formulas, table)
        family = {str(formulas.response): covariates.family_of_response(family, formulas, table)}
    inputs = formulas.inputs if formulas else []
    starts = observed.rows.sequence_starts
    told_apart = observed.rows.labels is not None or (starts is not None and not starts.all())
    plan = planning.plan(
        family, table, k, structure, inputs, observed.n_rows, told_apart and n_mix == 1, observed.frequencies
    )
    if plan.left_out and table.names:  # New data need not have what is left out.
        table = table.of_columns([*map(str, plan.chosen), *inputs])
        plan.blocks = planning.plan(plan.chosen, table, k, structure).blocks
    blocks = direct_effects.joined(plan.blocks, known.get("direct_effects"), table)
    encoding, rows = _encoded(blocks, replace(observed, table=table), k, known, formulas, truncation, n_mix)
    return replace(encoding, left_out={**plan.left_out, **encoding.left_out}, chosen=plan.chosen), rows


def _encoded(
    blocks: Blocks,
    observed: Observations,
    k: int,
    known: Mapping[str, Any],
    formulas: Formulas | None = None,
    truncation: tuple[float, float] | None = None,
    n_mix: int = 1,
) -> Encoded:
    """The table has the response, even if that is computed."""

    def nested(family: Family) -> Family:
        return family if n_mix == 1 else Nested(family, n_mix)

    table = observed.table
    for family, sources in blocks:
        sizes.require_family(nested(family), k, sources)
    n_features = len(table.keys) - bool(formulas and formulas.computed_response)
    design, inputs = (None, None) if formulas is None else Design.learned(formulas, table, observed.rows.weights)
    schema = Schema([source for _, sources in blocks for source in sources], truncation)
    families = [family for family, sources in blocks for _ in sources]
    if truncation is not None and not (len(families) == 1 and families[0].censorable):
        raise InputError("truncation is for one column of a continuous family.")
    rows = annotated_like(schema.encode(table), observed.rows)
    keys = [table.keys[j] for j in schema.positions]
    columns = [_detailed(own, families[j], schema, rows, j) for j, own in enumerate(describe_columns(rows, keys))]
    redundancy = _redundancy(rows, columns, families, known)
    columns = [columns[j] for j in redundancy.kept]
    rows = redundancy.kept_of(rows)
    if formulas is not None:
        rows = replace(rows, covariates=inputs, entry=entry_times(formulas, table))
    if formulas is not None and formulas.response is not None:
        response = covariates.with_true_step(columns[0], rows)
        response = replace(response, censored=response.censored or rows.entry is not None)
        columns = [covariates.with_weighted_spread(response, rows) if covariates.ridge(known) else response]
    encoding = FamilyEncoding(
        names=table.names and table.names[:n_features],
        n_features=n_features,
        named=observed.named,
        grouped=rows.sequence_starts is not None,
        group=observed.group,
        left_out=redundancy.reasons(keys),
        schema=schema,
        redundancy=redundancy,
        columns=columns,
        family=nested(_joined(blocks, redundancy)),
        design=design,
        label_names=observed.label_names,
    )
    prior = _prior(known.get("prior"), redundancy)
    if rows.upper is not None:
        encoding.require_censorable(encoding.family.bound(k, columns), rows, table)
    if prior is not None:  # A default prior takes logarithms and moments, which need values that it allows.
        encoding.require_support(encoding.family.bound(k, columns), rows, table)
    return replace(encoding, family=encoding.family.adapted(rows, columns, k, prior)), rows


def _detailed(column: Column, family: Family, schema: Schema, rows: Rows, j: int) -> Column:
    """With its levels, its typical number of trials, and whether it is truncated."""
    source = schema.sources[j]
    trials = 1.0
    if source.trials_at is not None and rows.trials is not None:
        trials = float(np.round(np.nanmedian(rows.trials[:, j])))
    elif binomials := planning.binomials(family):
        trials = float(binomials[0].trials or 1)
    if (source.levels, trials, schema.limits) == ((), 1.0, None):
        return column
    return replace(column, levels=source.levels, trials=trials, censored=column.censored or schema.limits is not None)


def _redundancy(rows: Rows, columns: list[Column], families: list[Family], known: Mapping[str, Any]) -> Redundancy:
    # A ridge keeps every covariance regular, and a start that is only being evaluated estimates none.
    estimated = np.array([known.get("max_iter") != 0 and not getattr(family, "ridge", 0) for family in families])
    has_covariance = [family.name in ("gaussian", "t") for family in families]
    has_spread = [family.continuous and family.name != "exponential" and not family.directional for family in families]
    constant = estimated & has_spread & [column.spread == 0 for column in columns]
    redundancy = find_redundancy(
        rows, columns, estimated & has_covariance, constant, settings.jobs(known.get("n_jobs"))
    )
    if not len(redundancy.kept):
        raise CannotFitError(
            f"Every column is constant over the data's {len(rows)} sample(s), so there is nothing to fit."
        )
    return redundancy


def _joined(blocks: Blocks, redundancy: Redundancy) -> Family:
    """One family for all the columns that are kept."""
    owners = np.repeat(np.arange(len(blocks)), [len(sources) for _, sources in blocks])[redundancy.kept]
    kept = {int(block): np.flatnonzero(owners == block).tolist() for block in np.unique(owners)}
    families = [blocks[block][0] for block in kept]
    return Columns(families, list(kept.values())) if len(kept) > 1 else families[0]


def _prior(prior: Any, redundancy: Redundancy) -> dict[str, Any] | None:
    """What is given of a prior, for the columns that are kept."""
    if not settings.is_given(prior):
        return None
    if not (prior is True or settings.is_auto(prior) or isinstance(prior, Mapping)):
        raise InputError(
            f"prior must be None, True, or a dict with any of shrinkage, mean, dof and scale, but is {prior!r}."
        )
    given = dict(prior) if isinstance(prior, Mapping) else {}
    for name, ndim in (("mean", 1), ("scale", 2)):
        if np.shape(given.get(name, 0)) == (redundancy.n_columns,) * ndim:
            given[name] = redundancy.reduced(as_numbers(given[name], f"prior[{name!r}]")[None])[0]
    return given
