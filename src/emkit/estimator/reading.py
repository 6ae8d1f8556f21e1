"""From the X that an estimator is given, in memory, to a table in its groups or sequences."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from emkit import limits
from emkit.data import Table, as_table, columns_of
from emkit.data.cells.missing import missing_in
from emkit.data.cells.suspects import refuse_undeclared_codes
from emkit.data.containers import without_columns
from emkit.data.matrices.covariances import refuse_covariance
from emkit.data.matrices.sparse import read_sparse
from emkit.data.table import LARGEST
from emkit.encoding import Encoding, Observations, Sequenced
from emkit.encoding.sequences import (
    group_values,
    grouped,
    is_list_of_sequences,
    names_besides,
    read_sequences,
)
from emkit.encoding.survey import SurveyDesign
from emkit.encoding.time.finding import Timing, dates_in, time_source
from emkit.encoding.time.ordering import in_time_order
from emkit.errors import InputError


def for_fit(
    X: Any,
    given: Mapping[str, Any],
    unit: str,
    wanted_of: Callable[[list[str]], list[str] | None],
    dates: bool,
    timing: Timing,
) -> Sequenced:
    """`wanted_of` picks the columns to read, if they go by name. Columns of `dates` may be let through."""
    groups = given.get("groups")
    if unit != "sequence":
        others = names_besides(X, groups)
        return in_groups(X, as_table(X, wanted_of(others or columns_of(X)) or others, dates_allowed=dates), groups)
    parts = X if is_list_of_sequences(X) else [X]
    source = time_source(parts, given.get("time"), groups, timing, ())
    others = names_besides(parts[0], groups, () if isinstance(X, Table) else source.columns)
    wanted = wanted_of(others or columns_of(parts[0])) or others
    return in_time_order(read_sequences(X, given.get("lengths"), groups, wanted, dates_allowed=dates), source)


def in_sequences_again(
    encoding: Encoding, X: Any, given: Mapping[str, Any], matching: Callable[[Table], Table]
) -> Sequenced:
    """New data, split and ordered by the columns that the fit used, if they have them."""
    lengths = given.get("lengths")
    groups = remembered_groups(encoding, X, given.get("groups")) if lengths is None else given.get("groups")
    parts = X if is_list_of_sequences(X) else [X]
    measured = measured_columns(encoding, parts[0], groups, given.get("time"))
    source = time_source(parts, given.get("time"), groups, encoding.timing, measured or columns_of(parts[0]))
    sequenced = read_sequences(X, lengths, groups, measured)
    return in_time_order(sequenced._replace(table=matching(sequenced.table)), source)


def measured_columns(encoding: Encoding, X: Any, groups: Any, time: Any) -> list[str] | None:
    """Of new data, or None for all. A model that was fitted to an array takes those that are not groups or times."""
    if encoding.names is not None:
        return encoding.names
    others = names_besides(X, groups, [time] if isinstance(time, str) else [])
    if len(others or columns_of(X)) <= encoding.n_features:
        return others
    return names_besides(X, groups, dates_in(X, time if isinstance(time, str) else None, ()))


def with_design_apart(
    X: Any, given: Mapping[str, Any], known: Mapping[str, Any], wanted_of: Callable[[list[str]], list[str] | None]
) -> tuple[Any, dict[str, Any]]:
    """The survey design takes its columns out of X, but for any that the model asks for by name."""
    if "weight_type" not in known:
        raise InputError("This model has no standard errors, and so takes no SurveyDesign. Pass the weights alone.")
    if known["weight_type"] == "frequency":
        raise InputError("A SurveyDesign has sampling weights, so leave out weight_type='frequency'.")
    design: SurveyDesign = given["sample_weight"]
    read = {**given, "sample_weight": design._read_from(X)}
    taken = set(design._columns().values())
    named = [own for own in given.values() if isinstance(own, str)]
    taken -= {*named, *(wanted_of([name for name in columns_of(X) if name not in taken]) or ())} if taken else set()
    return without_columns(X, taken) if taken else X, read


def sparse_as_table(X: Any, known: Mapping[str, Any]) -> Table:
    if missing_in(known):
        raise InputError("A sparse matrix must be complete, so missing_values can name no code in it.")
    return Table(read_sparse(X, LARGEST))


def require_coded_columns(X: Any, table: Table, known: Mapping[str, Any]) -> None:
    """Those of `missing_values`. A `Table` was cut from data in which they have been looked for."""
    if isinstance(known.get("missing_values"), Mapping) and not isinstance(X, Table):
        missing_in(known).require_among([*columns_of(X[0] if is_list_of_sequences(X) else X), *table.keys])


def vetted(observed: Observations, known: Mapping[str, Any], as_sample: bool) -> Observations:
    """Data to be fitted, unless they would be misread. `as_sample` is whether the model takes its rows for one."""
    limits.require_columns(observed.table.values.shape[1])
    if observed.rows.sparse is not None:
        return observed
    refuse_undeclared_codes(observed.table, missing_in(known), observed.frequencies)
    if as_sample:
        refuse_covariance(observed.table)
    return observed


def in_groups(X: Any, table: Table, groups: Any) -> Sequenced:
    return Sequenced(table) if groups is None else grouped(table, group_values(X, groups))


def remembered_groups(encoding: Encoding, X: Any, groups: Any) -> Any:
    """If new data have the column that marked the groups of the fit, it marks theirs."""
    return encoding.group if groups is None and encoding.group and encoding.group in columns_of(X) else groups


def in_groups_again(encoding: Encoding, X: Any, table: Table, groups: Any) -> Sequenced:
    if groups is not None and not encoding.grouped:
        raise InputError("This model was fitted without groups, and takes its rows as independent.")
    groups = remembered_groups(encoding, X, groups)
    if groups is None and encoding.grouped:
        wanted = f"the column {encoding.group!r}, or " if encoding.group else ""
        raise InputError(f"This model was fitted to groups of rows, so it needs {wanted}groups=...")
    return in_groups(X, table, groups)


def matched(X: Any, names: Sequence[str] | None, n_features: int, kind: str) -> Table:
    """New data, with its columns matched to those of the fit."""
    table = as_table(X, names)
    require_features(table.values.shape[1], n_features, kind)
    return table


def require_features(found: int, n_features: int, kind: str) -> None:
    if found != n_features:
        raise InputError(f"X has {found} features, but {kind} is expecting {n_features} features as input.")
