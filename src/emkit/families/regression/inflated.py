"""A regression with an atom, such as extra zeros, whose probability is a logistic regression of its own."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.composite import Composite
from emkit.families.defaults import Profile
from emkit.families.family import Family
from emkit.families.regression.discrete import BinomialRegression, logistic_derivatives
from emkit.families.regression.family import Regression
from emkit.families.regression.linear import Quadratic
from emkit.kernels.regression import weighted_grams


class RegressionWithAtom(Composite):
    """Its parts are the regression for ordinary responses, and that for being at the atom."""

    parts: list[Any]
    atom: float
    prefix: str
    """Of the name of the atom's coefficients."""
    words: str

    def __init__(self, ordinary: Regression, of_atom: BinomialRegression) -> None:
        self.ordinary = ordinary
        self.of_atom = of_atom
        self.name = ordinary.name
        self.support = ordinary.support
        self.continuous = ordinary.continuous
        self.censorable = ordinary.censorable

    @abstractmethod
    def may_be_atom(self, rows: Rows) -> Array:
        """The positions of the rows whose response does not rule it out."""

    def make_parts(self) -> list[Family]:
        return [part.bound(self.n_components, self.columns) for part in (self.ordinary, self.of_atom)]

    def outer_name(self, part: int, name: str) -> str:
        return f"{self.prefix}_{name}" if part else name

    def outside_support(self, rows: Rows) -> Array:
        return self.parts[0].outside_support(rows)

    def log_odds(self, params: Params, rows: Rows) -> Array:
        return self.parts[1].predictors.linear(self.inner(1, params)["coefficients"], rows)

    def _branches(self, params: Params, rows: Rows) -> tuple[Array, Array, Array]:
        """The log-density, the log-odds of the atom, and its probability given the response."""
        log_odds = self.log_odds(params, rows)
        at = self.may_be_atom(rows)
        densities = self.parts[0].log_density(self.inner(0, params), rows)
        extra = np.zeros(log_odds.shape)
        densities[:, at] = np.logaddexp(densities[:, at], log_odds[:, at])
        extra[:, at] = np.exp(log_odds[:, at] - densities[:, at])
        densities -= np.logaddexp(0, log_odds) * ~np.isnan(rows.numbers[:, 0])
        return densities, log_odds, extra

    def log_density(self, params: Params, rows: Rows) -> Array:
        return self._branches(params, rows)[0]

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        _, log_odds, extra = self._branches(params, rows)
        Z = self.parts[1].predictors.of(rows)
        responsibilities = responsibilities * ~np.isnan(rows.numbers[:, 0])
        (slopes,), ((bends,),) = logistic_derivatives(log_odds, responsibilities * extra, responsibilities)
        of_atom = Quadratic(self.inner(1, params), slopes @ Z, weighted_grams(Z, bends), bends.sum(axis=1))
        return self.parts[0].statistics(self.inner(0, params), rows, responsibilities * (1 - extra)), of_atom

    def hides_more(self, rows: Rows) -> bool:
        return True

    def interior(self, params: Params) -> Params:
        softened = self.parts[1].linear.softened(self.inner(1, params)["coefficients"], 3.0)
        return super().interior(params) | self.renamed({1: {"coefficients": softened}})

    def features(self, rows: Rows) -> Array:
        return self.parts[0].features(rows)

    def other_features(self, rows: Rows) -> list[Array]:
        return self.parts[0].other_features(rows)

    def affinity(self, params: Params, reference: Params) -> Array:
        return self.parts[0].affinity(self.inner(0, params), self.inner(0, reference))

    def _ordinary(self, params: Params, rows: Rows) -> Array:
        return np.exp(-np.logaddexp(0, self.log_odds(params, rows)))

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        values = self.parts[0].sample(self.inner(0, params), counts, rng, like)
        assert like is not None
        ordinary = self._ordinary(params, like)[np.repeat(np.arange(len(counts)), counts), np.arange(len(like))]
        return np.where((rng.random(len(like)) < ordinary)[:, None], values, self.atom)

    completed: Callable[..., Array] = Regression.completed

    def profile(self, params: Params) -> Profile:
        for i, part, own in self.each(params):
            prefix = f"{self.words}, " if i else ""
            yield from ((name, f"{prefix}{shown}", values) for name, shown, values in part.profile(own))

    def measures(self) -> list[str]:
        return self.parts[0].measures()


class InflatedRegression(RegressionWithAtom):
    """Counts with extra zeros."""

    atom = 0.0
    prefix = "zero"
    words = "extra zeros"

    def __init__(self, counts: Regression, zeros: BinomialRegression) -> None:
        super().__init__(counts, zeros)
        self.name = f"zero_inflated_{counts.name}"

    def may_be_atom(self, rows: Rows) -> Array:
        return np.flatnonzero(rows.numbers[:, 0] == 0)

    def expected(self, params: Params, rows: Rows) -> Array:
        return self._ordinary(params, rows) * self.parts[0].expected(self.inner(0, params), rows)

    def distribution(self, params: Params, rows: Rows, y: Array) -> Array:
        above = 1 - self.parts[0].distribution(self.inner(0, params), rows, y)
        return np.where(y < 0, 0, 1 - self._ordinary(params, rows) * above)
