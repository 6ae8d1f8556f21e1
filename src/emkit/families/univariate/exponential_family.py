"""Families whose log-density is linear in a few terms of the data, so that sums of those terms are all a step needs."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.families.abilities import Expectation
from emkit.families.expansions.base import Expansion
from emkit.families.expansions.independent import LinearCells
from emkit.families.univariate.family import Univariate
from emkit.kernels import linear
from emkit.kernels.posterior import weights_and_labels


def safe_log(x: Array) -> Array:
    return np.log(np.maximum(x, 1e-300))


class _Terms(NamedTuple):
    values: Array
    """Terms x rows: each term for each column, and then the exposures, unless they are all 1."""
    log_base: Array


class ExponentialFamily(Univariate):
    """log f(x) = sum(natural * terms(x)) - exposure * log_partition + log_base(x), where a gap has no exposure.

    Intervals have no such terms, so columns that hold any are fitted by Newton steps instead.
    """

    takes_newton_steps = False

    @abstractmethod
    def terms(self, x: Array, trials: Array | None) -> tuple[list[Array], Array | float]:
        """Compute the sufficient statistics.

        Parameters
        ----------
        x : ndarray
            Values of the variable.
        trials : ndarray or None
            For binomial columns, each cell's number of trials.

        Returns
        -------
        terms
            list of ndarray: Each in the shape of x.
        log_base
            ndarray or float: The log of the base measure.
        """

    @abstractmethod
    def natural(self, *args: Any, **params: Any) -> tuple[list[Array], Array]:
        """Compute the natural parameters.

        Parameters
        ----------
        **params : ndarray
            Each parameter as a keyword. They broadcast against each other.

        Returns
        -------
        coefficients
            list of ndarray: One for each term.
        log_partition
            ndarray: The log of the normalising constant.
        """

    @abstractmethod
    def estimate(self, averages: Array, params: Params) -> Params:
        """Maximise Q. Fixed entries are put back afterwards, which is right if Q treats them apart.

        Parameters
        ----------
        averages : ndarray
            Terms x components x columns: the weighted average of each term.
        params : dict
            The parameters, by name.

        Returns
        -------
        dict
            The new parameters.
        """

    @abstractmethod
    def slopes(self, sums: Array, exposures: Array, *args: Any, **params: Any) -> Params:
        """Differentiate Q.

        Parameters
        ----------
        sums : ndarray
            Terms x components x columns: the weighted sum of each term.
        exposures : ndarray
            Components x columns: the weighted number of observed cells.
        **params : ndarray
            Each parameter as a keyword. They broadcast against each other.

        Returns
        -------
        dict
            The derivative in each entry of each parameter.
        """

    def bound(self, n_components: int, columns: Sequence[Column]) -> Self:
        family = super().bound(n_components, columns)
        family.takes_newton_steps = any(column.censored for column in columns)
        return family

    @property
    def terms_key(self) -> Hashable:
        """All that the terms depend on, beside the rows."""
        return self.name

    @property
    def work_per_row(self) -> float:
        return super().work_per_row if self.takes_newton_steps else self.n_components * (30 + 6 * len(self.columns))

    def log_pdf(self, x: Array, *args: Any, **params: Any) -> Array:
        terms, log_base = self.terms(x, None)
        coefficients, log_partition = self.natural(**params)
        return log_base - log_partition + sum(a * b for a, b in zip(coefficients, terms, strict=True))

    def terms_of(self, rows: Rows) -> _Terms:
        """Lay out the `terms` of some rows.

        Parameters
        ----------
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        values
            ndarray: Terms x rows: each term for each column and then, if there are gaps, the exposures.
        log_base
            ndarray: The log of each row's base measure.
        """
        x = np.ascontiguousarray(rows.numbers.T)
        with np.errstate(all="ignore"):
            terms, log_base = self.terms(x, None if rows.trials is None else rows.trials.T)
        log_base = np.broadcast_to(log_base, x.shape)
        if rows.gaps:
            known = ~np.isnan(x)
            terms = [*(np.where(known, term, 0) for term in terms), known]
            log_base = np.where(known, log_base, 0)
        return _Terms(np.concatenate(terms, dtype=float), log_base.sum(axis=0))

    def _linear(self, params: Params, gaps: bool) -> tuple[Array, Array]:
        coefficients, log_partition = self.natural(**self.own(params))
        if gaps:
            return np.concatenate([*coefficients, -log_partition], axis=1), np.zeros(self.n_components)
        return np.concatenate(coefficients, axis=1), -np.add.reduce(log_partition, axis=1)

    def _split(self, sums: Array, counts: Array, gaps: bool) -> tuple[Array, Array]:
        """The sums (terms x components x columns) and the exposures."""
        sums = sums.reshape(self.n_components, -1, len(self.columns)).swapaxes(0, 1)
        return (sums[:-1], sums[-1]) if gaps else (sums, counts[:, None].repeat(len(self.columns), axis=1))

    def log_density(self, params: Params, rows: Rows) -> Array:
        if rows.upper is not None:
            return super().log_density(params, rows)
        terms = rows.derived(self.terms_key, self.terms_of)
        slopes, intercepts = self._linear(params, rows.gaps)
        densities = slopes * terms.values if len(terms.values) == 1 else slopes @ terms.values
        densities += intercepts[:, None]
        densities += terms.log_base
        return densities

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        if self.takes_newton_steps:
            return super().statistics(params, rows, responsibilities)
        sums = responsibilities @ rows.derived(self.terms_key, self.terms_of).values.T
        return self._split(sums, responsibilities.sum(axis=1), rows.gaps)

    def _tiles(self, rows: Rows) -> tuple[Array, Array, float]:
        terms = self.terms_of(rows)
        return linear.tiled(terms.values), terms.log_base, float(terms.log_base.sum())

    def expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        """Prepare a mixture's whole E-step as one kernel.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        log_weights : ndarray
            The log of each component's mixing weight.
        hard : bool
            Whether each row goes wholly to its most probable component.
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        function or None
            From a batch to its log-likelihood, counts and statistics. None if there is no kernel for such rows.
        """
        if self.takes_newton_steps or rows.upper is not None or log_weights.size > self.n_components:
            return None
        slopes, intercepts = self._linear(params, rows.gaps)

        intercepts = intercepts.reshape(log_weights.shape) + log_weights

        def expect(batch: Rows) -> tuple[float, Array, Any]:
            tiles, log_base, total_base = batch.derived((self.terms_key, "tiles"), self._tiles)
            notes = weights_and_labels(batch.weights, batch.labels)
            found, counts, sums = linear.expect(tiles, len(batch), *notes, hard, slopes, intercepts)
            found += total_base if batch.weights is None else log_base @ batch.weights
            return found, counts, self._split(sums, counts, batch.gaps)

        return expect

    def maximize(self, params: Params, stats: Any) -> Params:
        if self.takes_newton_steps:
            return super().maximize(params, stats)
        sums, exposures = stats
        seen: Array = exposures > 1e-250
        with np.errstate(all="ignore"):
            estimate: dict[str, Array] = self.estimate(sums / exposures, params)
        return {name: c.impose(np.where(seen, estimate[name], params[name])) for name, c in self.parameters.items()}

    def gradient(self, params: Params, stats: Any) -> Params:
        return super().gradient(params, stats) if self.takes_newton_steps else self.slopes(*stats, **self.own(params))

    def expansion(self, params: Params) -> Expansion | None:
        censored = any(column.censored for column in self.columns)
        return super().expansion(params) if censored else LinearCells(self, params)
