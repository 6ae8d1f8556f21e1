"""The limits on a family's number of parameters."""

from collections.abc import Sequence
from typing import Any

from emkit import limits, settings
from emkit.data import Column
from emkit.data.schema import Source
from emkit.families.columns import Columns
from emkit.families.gaussian.feasibility import require_within_limits
from emkit.families.gaussian.structures import Structure
from emkit.families.nested import Nested
from emkit.families.stack import Stack


def require_family(family: Any, k: int, columns: Sequence[Source | Column]) -> None:
    """That k components of a family, which is not yet bound, have few enough parameters."""
    if isinstance(family, Nested):
        inner = settings.whole("n_components x n_mix", k * family.n_mix, 1, settings.MOST_COMPONENTS)
        require_family(family.family, inner, columns)
    elif isinstance(family, Columns):
        for part, block in zip(family.families, family.blocks, strict=True):
            require_family(part, k, [columns[j] for j in block])
    elif isinstance(family, Stack):
        for part, place in zip(family.families, family.places, strict=True):
            require_family(part, len(place), columns)
    else:
        if hasattr(family, "covariance_type"):
            require_within_limits(Structure.named(family.covariance_type), k, len(columns))
        limits.require_cells("Components x columns", cells := k * len(columns))
        limits.require_cells("Components x columns x factors", cells * getattr(family, "n_factors", 1))
        limits.require_cells(
            "Components x columns x levels", cells * max(len(c.levels) for c in columns), limits.MOST_PROBABILITIES
        )
