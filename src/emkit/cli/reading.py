"""Which columns of a file a command uses, and how it reads them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.cli.choices import pair
from emkit.cli.terminal import Terminal
from emkit.data.cells.missing import OTHER_COLUMNS
from emkit.data.files import TableFile
from emkit.data.files.spelling import is_number
from emkit.data.formulas import Formulas
from emkit.data.formulas.random_terms import MixedFormulas, has_random_terms
from emkit.data.schema import spellings_in
from emkit.data.table import DATES, Table, positions
from emkit.encoding.planning import binomials
from emkit.errors import InputError
from emkit.families import registry

_BETWEEN = ".."  # Joins the names of an interval's two columns into one.


class Chosen(NamedTuple):
    table: Table
    left_out: dict[str, str]
    frequencies: Array | None
    family: Any
    """With columns in the file's own spelling."""
    group: str | None
    groups: Array | dict[str, Array] | None
    """By column, if a formula's random terms name them."""
    as_text: set[str]
    """The columns that may hold any text."""


def choose(
    source: TableFile,
    columns: str | None,
    weights: str | None,
    group: str | None,
    intervals: Sequence[str],
    family: Any,
    formulas: tuple[str | None, str | None, str | None, str | None],
    terminal: Terminal,
    time: str | None = None,
    design: Mapping[str, str] | None = None,
    by_default: bool = False,
) -> Chosen:
    pairs = [source.resolve(pair(text, "--interval", "lower,upper")) for text in intervals]
    joined = {end: _BETWEEN.join(ends) for ends in pairs for end in ends}
    group = group and source.resolve([group])[0]
    roles = dict.fromkeys(source.resolve([weights] if weights else []), "the weights")
    roles |= {group: "the groups"} if group else {}
    roles |= {time: "the times"} if time else {}
    roles |= {source.resolve([name])[0]: f"the {part}" for part, name in (design or {}).items()}
    trials = _resolve_trials(source, family)
    marks = marks_in(formulas[0])
    roles |= dict.fromkeys(source.resolve(marks), "the groups")
    usable = _usable(source, roles) if any(formulas) else []
    parsed = (
        MixedFormulas.parse(*formulas[:2], usable).formulas
        if marks
        else Formulas.parse(*formulas[:2], usable, *formulas[2:])
    )
    if formulas[0] is not None:
        if columns is not None or intervals or parsed.response is None:
            raise InputError(
                "--formula names a response, as in 'y ~ x', and takes the place of --columns and --interval."
            )
        picked = _by_formula(source, parsed, "auto" if marks and family == "binomial" else family)  # Such as yes or no.
    elif isinstance(family, Mapping):
        if columns is not None:
            raise InputError("--family names the columns, so --columns is not needed.")
        family = {joined.get(n, n): own for n, own in zip(source.resolve(family), family.values(), strict=True)}
        picked = _by_family(source, family)
    elif by_default and columns is None:
        picked = _as_cluster_does(source, roles)
    else:
        picked = _by_content(source, family) if columns is None else _by_name(source, columns, family)

    terms = parsed.inputs + parsed.response_columns
    renamed = joined | dict(zip(source.resolve(terms), terms, strict=True))
    modelled = [*(renamed.get(name, name) for name in picked.names), *joined.values(), *trials]
    used = list(dict.fromkeys([name for name in modelled if name not in roles] + parsed.inputs))
    left_out = {name: why for name, why in (picked.reasons | roles).items() if renamed.get(name, name) not in used}
    if left_out:
        terminal.say(f"Left out: {listed([f'{name} ({reason})' for name, reason in left_out.items()])}")
    if not used:
        raise InputError(
            f"{source.path} has no column of measurements. Name the ones to use with --columns, or try --family auto."
        )
    as_text = (picked.as_text - set(parsed.inputs)) | source.text_among(parsed.inputs) | parsed.coded
    table = read(source, used, as_text)
    _point_out_odd_levels(table, used, terminal)
    frequencies = source.numbers([weights])[:, 0] if weights else None
    groups = labels_of_groups(source, marks) if marks else read_groups(source, group)
    group = source.resolve(marks)[0] if len(marks) == 1 else group
    return Chosen(table, left_out, frequencies, family, group, groups, as_text)


def marks_in(formula: str | None) -> list[str]:
    """The columns that mark the groups of its random terms."""
    return MixedFormulas.parse(formula, None, []).group_columns if formula and has_random_terms(formula) else []


def labels_of_groups(source: TableFile, names: Sequence[str]) -> dict[str, Array]:
    return {name: source.labels(name) for name in names}


class _Picked(NamedTuple):
    names: list[str]
    as_text: set[str]
    reasons: dict[str, str]
    """Why a column is left out, if it is."""


def _by_formula(source: TableFile, parsed: Formulas, family: Any) -> _Picked:
    names = parsed.response_columns
    may_be_text = family == "auto" or parsed.computed_response
    as_text = set(names) if takes_categories(family) else source.text_among(names) if may_be_text else set()
    return _Picked(names, as_text, dict.fromkeys(source.names, "not in --formula"))


def _by_family(source: TableFile, family: Mapping[str, Any]) -> _Picked:
    as_text = {name for name, own in family.items() if takes_categories(own)}
    return _Picked(list(family), as_text, dict.fromkeys(source.names, "not in --family"))


def _by_name(source: TableFile, columns: str, family: Any) -> _Picked:
    names = named(source, columns)
    as_text = names if takes_categories(family) else source.categories() if family == "auto" else []
    return _Picked(names, set(as_text), dict.fromkeys(source.names, "not in --columns"))


def _by_content(source: TableFile, family: Any) -> _Picked:
    measurements, reasons = source.measurements()
    as_text = set(source.categories()) if family == "auto" or takes_categories(family) else set()
    return _Picked([name for name in source.names if name in measurements or name in as_text], as_text, reasons)


def _as_cluster_does(source: TableFile, roles: Mapping[str, str]) -> _Picked:
    """Answers count beside the measurements, and other text only if there is nothing else."""
    measurements, reasons = source.measurements()
    others = [name for name in source.names if name not in roles]
    if len(others) == 1 and reasons.get(others[0]) == "row numbers":  # The values of a table of frequencies.
        return _Picked(others, set(), reasons)
    as_text = {name for name in others if reasons.get(name) in ("true or false", "value labels")}
    if not as_text and set(measurements) <= set(roles):
        return _by_content(source, "auto")
    return _Picked([name for name in source.names if name in measurements or name in as_text], as_text, reasons)


def named(source: TableFile, columns: str) -> list[str]:
    """The columns of --columns. A single one may have a comma in its name."""
    return source.resolve([columns] if columns in source.names else columns.split(","))


def _resolve_trials(source: TableFile, family: Any) -> list[str]:
    """Give the binomials' columns of trials the file's own spelling, and return those."""
    families = family.values() if isinstance(family, Mapping) else [family]
    names = []
    for binomial in (binomial for own in families for binomial in binomials(own)):
        if isinstance(binomial.trials, str):
            binomial.trials = source.resolve([binomial.trials])[0]
            names.append(binomial.trials)
    return names


def require_declared_columns(source: TableFile) -> None:
    positions(source.names, [name for name in source.missing.by_column if name != OTHER_COLUMNS], "--missing")


def _point_out_odd_levels(table: Table, names: list[str], terminal: Terminal) -> None:
    for j, own in table.levels.items():
        if not (levels := [level for level in own if isinstance(level, str)]) or own is DATES:
            continue
        for usual, *others in spellings_in(table, j):
            if others:
                terminal.say(f"In column {names[j]!r}, {listed(list(map(repr, others)))} is read as {usual!r}.")
        words = [level for level in levels if not is_number(level)]
        if len(words) == 1 and len(levels) > 2:
            terminal.say(f"Column {names[j]!r} is numbers but for {words[0]!r}, which is taken as one more category.")


def _usable(source: TableFile, roles: Collection[str]) -> list[str]:
    known = {*source.measurements()[0], *source.categories()}
    return [name for name in source.names if name in known and name not in roles]


def takes_categories(family: Any) -> bool:
    return isinstance(family, str) and family != "auto" and registry.named(family).categorical


def read_groups(source: TableFile, group: str | None) -> Array | None:
    return None if group is None else source.identifiers(group)


def listed(names: Sequence[str], most: int = 30) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def _ends_of(source: TableFile, name: str) -> list[str]:
    """The two columns of "a..b". Their own names may have such dots too, as R's do."""
    splits = [[name[:at], name[at + len(_BETWEEN) :]] for at in range(len(name)) if name.startswith(_BETWEEN, at)]
    return next((ends for ends in splits if all(map(source.has, ends))), splits[0])


def read(source: TableFile, names: Sequence[str], as_text: Collection[str], known_text: Collection[str] = ()) -> Table:
    """Columns by name, where "a..b" is the intervals from column a to column b."""
    ends = {name: _ends_of(source, name) for name in names if _BETWEEN in name and not source.has(name)}
    plain = [name for name in names if name not in ends]
    table = source.table(plain, as_text, known_text=known_text)
    if not ends:
        return table
    values = np.empty((source.n_rows, len(names)))
    levels = {names.index(plain[j]): own for j, own in table.levels.items()}
    upper = values.copy()
    at = [names.index(name) for name in plain]
    values[:, at] = table.values
    upper[:, at] = table.values if table.upper is None else table.upper
    for name, own in ends.items():
        low, high = source.missing.applied(source.table(own, limits=False)).values.T
        if (wrong := low > high).any():
            raise InputError(f"In {source.place(int(wrong.argmax()))}, {own[0]!r} is above {own[1]!r}.")
        values[:, names.index(name)] = np.nan_to_num(low, nan=-np.inf)
        upper[:, names.index(name)] = np.nan_to_num(high, nan=np.inf)
    return Table(values, list(names), source.place, levels=levels).with_ends(values, upper)
