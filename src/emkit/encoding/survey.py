"""The design of a survey, from the names of its columns to the clusters and strata of a fit's units."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data import columns_of
from emkit.data.cells.reading import cells_of
from emkit.data.containers import column_of
from emkit.encoding.arrangement import Sequenced
from emkit.errors import InputError
from emkit.inference.sampling import Sampling


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """How a sample was drawn. Given as `sample_weight`, it makes errors, criteria and tests design-based.

    Each part is the name of a column, which is then not modelled, or a value for each row.

    Parameters
    ----------
    weights : str or array, optional
        Sampling weights, on any scale. To fit a subpopulation, keep the other rows and give them a weight of 0.
    strata : str or array, optional
    clusters : str or array, optional
        The primary sampling units, taken as drawn with replacement. Each stratum may number its own from 1.

    References
    ----------
    Binder, D. A. (1983). On the variances of asymptotically normal estimators from complex surveys. International
    Statistical Review, 51, 279-292.

    Examples
    --------
    >>> import emkit as em
    >>> data = {"y": [1.0, 2.0, 4.0, 5.0, 8.0, 10.0], "school": [1, 1, 2, 2, 3, 3]}
    >>> model = em.Mixture(1).fit(data, sample_weight=em.SurveyDesign(clusters="school"))
    >>> model.standard_errors()["means"].round(3).item()
    2.179
    """

    weights: Any = None
    strata: Any = None
    clusters: Any = None

    def __repr__(self) -> str:
        shown = {part: repr(own) if isinstance(own, str) else part for part, own in self._parts().items()}
        return f"SurveyDesign({', '.join(f'{part}={own}' for part, own in shown.items())})"

    def _parts(self) -> dict[str, Any]:
        return {part.name: own for part in fields(self) if (own := getattr(self, part.name)) is not None}

    def _columns(self) -> dict[str, str]:
        return {part: own for part, own in self._parts().items() if isinstance(own, str)}

    def _read_from(self, X: Any) -> Self:
        """With values in place of the names."""
        names = columns_of(X)
        for part, name in self._columns().items():
            if name not in names:
                found = f"is not among {names}" if names else "the data have no column names"
                raise InputError(f"The design's {part}={name!r} names a column, but {found}.")
        return replace(self, **{part: column_of(X, name) for part, name in self._columns().items()})


def sampling_of(design: SurveyDesign, sequenced: Sequenced, weights: Array) -> Sampling:
    """The design has values for the user's rows, and the `weights` are for those that are `sequenced`."""
    n = sequenced.n_given
    starts = sequenced.sequence_starts
    strata, names = _numbered(np.zeros(n) if design.strata is None else design.strata, "strata", sequenced)
    if design.clusters is not None:
        within = _numbered(design.clusters, "clusters", sequenced)[0]
    elif starts is None:
        within = np.arange(n)
    else:
        within = np.cumsum(starts) - 1 if sequenced.owners is None else sequenced.owners
    keys, clusters = np.unique(strata * n + within, return_inverse=True)
    strata = keys // n
    if (sizes := np.bincount(strata)).min() < 2:
        lonely = "The design" if design.strata is None else f"Stratum {names[sizes.argmin()]!r}"
        raise InputError(f"{lonely} has one cluster, and a variance needs two. Merge the stratum with a similar one.")
    clusters = sequenced.arranged(clusters, "clusters")
    if starts is not None and (changes := (np.diff(clusters) != 0) & ~starts[1:]).any():
        place = sequenced.table.place(int(changes.argmax()) + 1)
        raise InputError(
            f"A group or sequence lies in one cluster and stratum, but those change within one at {place}."
        )
    weighted = np.unique(clusters[weights > 0])
    dof = len(weighted) - len(np.unique(strata[weighted]))
    if dof < 1:
        raise InputError("The rows that have weight lie in one cluster of each stratum, so they give no variance.")
    return Sampling(clusters if starts is None else clusters[starts], strata, dof)


def _numbered(values: Any, part: str, sequenced: Sequenced) -> tuple[Array, list[Any]]:
    cells = cells_of(values, object if isinstance(values, list) else None)
    if cells.shape != (n := sequenced.n_given,):
        raise InputError(f"The design's {part} must have a value for each of {n} rows, but has shape {cells.shape}.")
    numbers, names = pd.factorize(cells)
    if numbers.min() < 0:
        row = int(numbers.argmin())
        place = sequenced.table.place(row) if sequenced.order is None else f"row {row}"
        raise InputError(f"The design's {part} must be known, but there is a missing value in {place}.")
    return numbers, names.tolist()
