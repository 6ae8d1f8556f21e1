"""Subjects, which are the independent units, and their visits."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows


@dataclass(frozen=True)
class Visits:
    """The rows of the user's table, along the last axis of each array. Those of a subject follow each other."""

    X: Array
    """The predictors of the fixed effects, in standard form."""
    Z: Array
    """Those of the random effects, one grouping factor after another."""
    y: Array
    """NaN where the response is missing."""
    trials: Array
    """Ones, but for a binomial response."""
    offsets: Array
    levels: Array
    """If there are several grouping factors: the number of each visit's group in each."""
    sizes: Array
    """The number of visits of each subject."""

    @cached_property
    def ends(self) -> Array:
        return np.cumsum(self.sizes)

    @cached_property
    def firsts(self) -> Array:
        return self.ends - self.sizes

    @cached_property
    def observed(self) -> Array:
        return ~np.isnan(self.y) & (self.trials > 0)

    @cached_property
    def n_observed(self) -> Array:
        return self.sums(self.observed.astype(float))

    def known(self, values: Array) -> Array:
        """With zeros where the response is missing."""
        return values if self.observed.all() else np.where(self.observed, values, 0.0)

    def sums(self, values: Array) -> Array:
        """From the visits to their subjects."""
        return np.add.reduceat(values, self.firsts, axis=-1)

    def repeated(self, values: Array) -> Array:
        """From the subjects to their visits."""
        return np.repeat(values, self.sizes, axis=-1)

    def of_subjects(self, which: slice | Array) -> Visits:
        sizes = self.sizes[which]
        firsts = self.firsts[which]
        at: slice | Array
        if isinstance(which, slice) and which.step is None and len(sizes):
            at = slice(firsts[0], firsts[-1] + sizes[-1])
        else:
            at = np.arange(sizes.sum()) + np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes)
        per_visit = (own.name for own in fields(self) if own.name != "sizes")
        return Visits(**{name: getattr(self, name)[..., at] for name in per_visit}, sizes=sizes)


@dataclass(frozen=True)
class Subjects(Rows):
    """A row for each subject. Its `values` are a family's summary of the visits, and its `covariates` the gate's."""

    visits: Visits = field(kw_only=True)

    def __getitem__(self, which: slice | Array) -> Subjects:
        part = super().__getitem__(which)
        return Subjects(
            **{own.name: getattr(part, own.name) for own in fields(part)}, visits=self.visits.of_subjects(which)
        )

    def __sizeof__(self) -> int:
        return super().__sizeof__() + sum(own.nbytes for own in vars(self.visits).values())

    @property
    def informative(self) -> Array:
        is_observed = self.visits.n_observed > 0
        return is_observed if self.labels is None else is_observed | (self.labels >= 0)

    def with_visits(self, visits: Visits, summary: Array) -> Subjects:
        return replace(self, values=summary, visits=visits, _derived={})


def visits_of(rows: Rows) -> Visits:
    assert isinstance(rows, Subjects)
    return rows.visits
