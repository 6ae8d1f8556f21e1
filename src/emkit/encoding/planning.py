"""From the `family` setting to blocks of columns, each with its family."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Table
from emkit.data.cells.reading import Declared
from emkit.data.formulas import Formulas
from emkit.data.schema import Source, levels_in
from emkit.encoding.guessing import guess_families
from emkit.errors import InputError
from emkit.families import Family, Ordinal, registry
from emkit.families.counts import Binomial
from emkit.families.stack import Stack
from emkit.families.zero_inflated import ZeroInflated
from emkit.settings import is_auto

MOST_LEVELS = 10_000


@dataclass
class Plan:
    blocks: list[tuple[Family, list[Source]]]
    left_out: dict[str | int, str] = field(default_factory=dict)
    chosen: dict[str | int, str] = field(default_factory=dict)
    """What "auto" chose."""


def needed_names(setting: Any) -> list[str] | None:
    """If the setting goes by names: the columns to read. No others need make sense."""
    if not isinstance(setting, Mapping):
        return None
    keys = [key for keys in setting for key in (keys if isinstance(keys, tuple) else [keys])]
    totals = [b.trials for family in setting.values() for b in binomials(family) if isinstance(b.trials, str)]
    return list(dict.fromkeys(keys + totals)) if keys and all(isinstance(key, str) for key in keys) else None


def binomials(family: Any) -> list[Binomial]:
    if isinstance(family, list | tuple | Stack):
        return [b for member in (family.families if isinstance(family, Stack) else family) for b in binomials(member)]
    if isinstance(family, ZeroInflated):
        return binomials(family.family)
    return [family] if isinstance(family, Binomial) else []


def trial_columns(setting: Any, names: Sequence[str]) -> list[str]:
    """The columns that hold a binomial's trials."""
    families = setting.values() if isinstance(setting, Mapping) else [setting]
    keys = [b.trials_at if isinstance(b.trials, int | None) else b.trials for own in families for b in binomials(own)]
    return [key if isinstance(key, str) else named(key, names, "Binomial") for key in keys if key is not None]


def wanted_columns(setting: Any, formulas: Formulas | None, names: list[str]) -> list[str] | None:
    """Which of the `names` to read, if the family or the formulas say."""
    wanted = needed_names(setting)
    if formulas is None:
        return wanted
    wanted = formulas.response_columns + trial_columns(setting, names) if formulas.response else wanted or names
    return list(dict.fromkeys(wanted + formulas.inputs))


def plan(
    setting: Any,
    table: Table,
    k: int,
    covariance_type: str | None,
    spared: Collection[str] = (),
    n_rows: int | None = None,
    told_apart: bool = False,
    frequencies: Array | None = None,
) -> Plan:
    """The `spared` columns, such as covariates, get no family unless the setting names them.

    Components are `told_apart` if more than a row's own cells says which it comes from.
    """
    if is_auto(setting):
        modelled = table.of_columns([n for n in table.names or () if n not in spared]) if spared else table
        chosen, left_out = guess_families(modelled, n_rows, frequencies=frequencies)
        return Plan(plan(chosen, table, k, covariance_type).blocks, left_out, chosen)
    if isinstance(setting, Mapping):
        groups = _grouped(setting, table)
    else:
        totals = {_trials_position(binomial, table) for binomial in binomials(setting)}
        groups = [(setting, [j for j, key in enumerate(table.keys) if j not in totals and key not in spared], True)]
    blocks = []
    for given, positions, jointly in groups:
        family = _family(given, k, covariance_type or ("full" if jointly else "diag"))
        # A diagonal t is no product of t's: its columns share their outliers.
        alone = isinstance(family, ZeroInflated | Stack) or (family.name == "t" and covariance_type is None)
        if isinstance(family, ZeroInflated) and family.shared is None:
            family.shared = len(groups) == 1 and len(positions) == 1 and not told_apart
        apart = alone and (not jointly or isinstance(family, ZeroInflated))
        sources = [_source(family, table, j) for j in positions]
        blocks += [(family, [source]) for source in sources] if apart else [(family, sources)]
    if not any(sources for _, sources in blocks):
        raise InputError("family leaves no column to fit.")
    every = [source for _, sources in blocks for source in sources]
    if both := {source.position for source in every} & {source.trials_at for source in every}:
        raise InputError(f"Column {table.keys[both.pop()]!r} holds a binomial's trials, so it cannot have a family.")
    return Plan(blocks)


def named(key: Any, names: Sequence[str], setting: str) -> str:
    """From a column's name or position."""
    return names[position_of(key, Table(np.empty((0, len(names))), list(names)), setting)]


def position_of(key: Any, table: Table, setting: str) -> int:
    if isinstance(key, int | np.integer) and 0 <= key < len(table.keys):
        return int(key)
    if table.names is None or key not in table.names:
        raise InputError(f"{setting} names the column {key!r}, but the data have {table.keys}.")
    return table.names.index(key)


def _grouped(setting: Mapping[Any, Any], table: Table) -> list[tuple[Any, list[int], bool]]:
    """Each family, its columns, and whether they were named together. Like single columns are fitted as one block."""
    groups: dict[Any, tuple[Any, list[int], bool]] = {}
    seen: set[int] = set()
    for key, family in setting.items():
        positions = [position_of(one, table, "family") for one in (key if isinstance(key, tuple) else [key])]
        for j in positions:
            if j in seen:
                raise InputError(f"family names the column {table.keys[j]!r} twice.")
            seen.add(j)
        # Intervals may need a slower kind of step, which other columns are spared.
        censored = table.upper is not None and bool((table.upper[:, positions] > table.values[:, positions]).any())
        kind = key if isinstance(key, tuple) else (family.lower() if isinstance(family, str) else id(family), censored)
        groups.setdefault(kind, (family, [], isinstance(key, tuple)))[1].extend(positions)
    return list(groups.values())


def _family(given: Any, k: int, covariance_type: str) -> Family:
    if isinstance(given, list | tuple):
        if len(given) != k:
            raise InputError(f"family lists {len(given)} components, but n_components is {k}.")
        places: dict[Any, list[int]] = {}
        for component, member in enumerate(given):
            places.setdefault(member if isinstance(member, str) else id(member), []).append(component)
        members = [_family(given[own[0]], len(own), covariance_type) for own in places.values()]
        return Stack(members, list(places.values())) if len(members) > 1 else members[0]
    family: Any = copy.copy(registry.named(given))
    if getattr(family, "covariance_type", "") is None:
        family.covariance_type = covariance_type
    return family


def _trials_position(binomial: Binomial, table: Table) -> int | None:
    if binomial.trials_at is not None or isinstance(binomial.trials, str):
        return position_of(binomial.trials if binomial.trials_at is None else binomial.trials_at, table, "Binomial")
    if not (isinstance(binomial.trials, int | np.integer) and binomial.trials > 0):
        raise InputError(
            "The binomial family needs its trials: emkit.families.Binomial(10), or Binomial('the name of a column'). "
            "In --family, give the trials as binomial:10, or binomial:COLUMN."
        )
    return None


def _source(family: Family, table: Table, j: int) -> Source:
    if len({(binomial.trials, binomial.trials_at) for binomial in binomials(family)}) > 1:
        raise InputError(f"The binomial components of column {table.keys[j]!r} must have the same trials.")
    if not family.categorical:
        return Source(j, trials_at=next((_trials_position(binomial, table) for binomial in binomials(family)), None))
    levels = list(getattr(family, "levels", None) or levels_in(table, j))
    name = table.keys[j]
    if not 0 < len(levels) <= MOST_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(levels):,} different values; "
            f"a categorical one may have from 1 to {MOST_LEVELS:,}."
        )
    if isinstance(family, Ordinal) and family.levels is None and len(levels) > 2 and not _has_order(table, j):
        raise InputError(
            f"Column {name!r} is text, which has no order of its own: {levels[:10]}. For the ordinal family, "
            "code it as numbers, make it an ordered categorical, or give emkit.families.Ordinal(levels=[...])."
        )
    if family.name == "bernoulli" and len(levels) > 2:
        cells, first_rows, counts = np.unique(table.values[:, j], return_index=True, return_counts=True)
        odd = int(counts[~np.isnan(cells)].argmin())
        raise InputError(
            f"The bernoulli family takes two values, but there is a third, {levels[odd]!r}, "
            f"in {table.cell(int(first_rows[odd]), j)}."
        )
    if family.name == "bernoulli" and len(levels) == 1:
        levels = [0, 1] if levels[0] in (0, 1) else [None, *levels]
    return Source(j, tuple(levels))


def _has_order(table: Table, j: int) -> bool:
    own = table.levels.get(j, [])
    return (isinstance(own, Declared) and own.ordered) or all(isinstance(level, int | float) for level in own)
