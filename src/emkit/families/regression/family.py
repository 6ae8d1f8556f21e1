"""A regression as a family. A subclass writes the density in terms of the linear predictor, and its derivatives."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.formulas import Predictors
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families.abilities import Derivatives, Expectation
from emkit.families.defaults import Profile
from emkit.families.expansions.predictors import Coefficientwise
from emkit.families.family import Family, stacked_if_unshared, with_cells_set
from emkit.families.regression.linear import Linear, Quadratic, Restrictions, coefficients_for
from emkit.kernels import regression as kernels
from emkit.kernels.posterior import weights_and_labels
from emkit.parameters import Constraint, Escape, Metric, Positive, Shared
from emkit.protocols import supports

_NUDGE = 3e-4
_MOST_FEATURED = 40


class OrderedResponse(Protocol):
    def cdf(self, y: Array, eta: Array, rows: Rows, *args: Any, **others: Any) -> Array: ...


class Regression(Family):
    """`plain` is the family that it would be without covariates, and says which responses are allowed.

    The formulas get the linear predictor `eta` as components x rows, and the other parameters as columns.
    """

    takes_newton_steps = True
    remedy = "Use fewer components or predictors, or shared=['scales']."
    shape_parameter: str | None = None
    """The last of the other parameters, which is differenced wherever `derivatives` leaves it out."""
    derivatives: Callable[..., Derivatives]
    """It takes the arguments of `log_pdf`. They are in the linear predictor over `unit`, and then in the logs of the
    other parameters. A subclass that writes its own `statistics` and `row_slopes` needs none."""

    def __init__(self, plain: Family, predictors: Predictors, asked: Restrictions) -> None:
        self.plain = plain
        self.predictors = predictors
        self.asked = asked
        self.name = plain.name
        self.support = plain.support
        self.continuous = plain.continuous
        self.categorical = plain.categorical
        self.censorable = plain.censorable

    @abstractmethod
    def log_pdf(self, eta: Array, rows: Rows, *args: Any, **others: Any) -> Array: ...

    @abstractmethod
    def mean(self, eta: Array, rows: Rows, *args: Any, **others: Any) -> Array: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator, eta: Array, rows: Rows, *args: Any, **others: Any) -> Array: ...

    def other_constraints(self) -> dict[str, Constraint]:
        return {}

    def other_starts(self) -> dict[str, float]:
        return {}

    @property
    def typical_eta(self) -> float:
        return 0.0

    @property
    def origin(self) -> float:
        """What `log_pdf` and `derivatives` measure the linear predictor from, to keep its digits."""
        return 0.0

    @property
    def unit(self) -> float:
        """A large change in the linear predictor."""
        return 1.0

    def positive(self, name: str, ceiling: float = np.inf, floor: float = 0.0) -> Constraint:
        k = self.n_components
        return Shared(Positive(1 if name in self.asked.shared else k, floor=floor, ceiling=ceiling), (k,))

    def coefficient_constraint(self) -> Constraint:
        return coefficients_for(self.predictors, (self.n_components,), self.asked, self.unit)

    def constraints(self) -> dict[str, Constraint]:
        self.plain = self.plain.bound(1, self.columns)
        constraints = {"coefficients": self.coefficient_constraint()} | self.other_constraints()
        self.linear = Linear(constraints, self.predictors, self.asked.ridge, self.unit)
        return constraints

    def holding(self, constraints: Mapping[str, Constraint]) -> Self:
        family = super().holding(constraints)
        family.linear = Linear(family.parameters, self.predictors, self.asked.ridge, self.unit)
        return family

    def stacked(self, n_runs: int) -> Family | None:
        return None if self.linear.coefficients.shared.any() else stacked_if_unshared(self, n_runs)

    def require_enough(self, rows: Rows) -> None:
        """Too few rows show as coefficients that the data cannot tell apart, or as an exact fit."""

    def outside_support(self, rows: Rows) -> Array:
        return self.plain.outside_support(rows)

    @property
    def has_prior(self) -> bool:
        return self.asked.ridge > 0

    @property
    def work_per_row(self) -> float:
        p = len(self.predictors)
        return self.n_components * (200 + 4 * p + p * p / 2) * (4 if self.shape_parameter else 1)

    def _neutral(self) -> Array:
        coefficients = np.zeros(self.parameters["coefficients"].shape)
        coefficients[..., 0] = self.predictors.intercept * (self.typical_eta - self.predictors.typical_offset)
        return coefficients

    def initial(self) -> Params:
        others = {name: np.full(self.n_components, value) for name, value in self.other_starts().items()}
        return {"coefficients": self._neutral()} | others

    def arguments(self, params: Params, rows: Rows, origin: float = 0.0) -> tuple[Array, Params]:
        """The linear predictor, less an origin, and the other parameters, as the formulas take them."""
        others = {name: params[name][:, None] for name in self.linear.others}
        coefficients = params["coefficients"]
        if origin:
            coefficients = coefficients.copy()
            coefficients[:, 0] -= origin
        return self.predictors.linear(coefficients, rows), others

    def _observed(self, rows: Rows) -> tuple[Rows, Array | None]:
        """The rows with some value that is allowed in each gap, and which rows have none."""

        def filled(rows: Rows) -> tuple[Rows, Array]:
            gaps = np.isnan(rows.numbers)
            return with_cells_set(rows, gaps, float(self.continuous), gaps=False), ~gaps[:, 0]

        return rows.derived("filled", filled) if rows.gaps else (rows, None)

    def log_density(self, params: Params, rows: Rows) -> Array:
        eta, others = self.arguments(params, rows, self.origin)
        filled, known = self._observed(rows)
        with np.errstate(all="ignore"):
            densities = self.log_pdf(eta, filled, **others)
        return densities if known is None else np.where(known, densities, 0)

    def _all_derivatives(self, eta: Array, rows: Rows, others: Params) -> Derivatives:
        slopes, bends = self.derivatives(eta, rows, **others)
        if (name := self.shape_parameter) is None or len(slopes) > len(others):
            return slopes, bends
        if not self.parameters[name].size:
            return [*slopes, zeros := np.zeros_like(eta)], [*bends, [zeros] * (len(slopes) + 1)]
        sides = [others | {name: others[name] * np.exp(step)} for step in (_NUDGE, -_NUDGE)]
        ahead, behind, here = (self.log_pdf(eta, rows, **at) for at in (*sides, others))
        pairs = zip(*(self.derivatives(eta, rows, **at)[0] for at in sides), strict=True)
        last = [(back - forth) / (2 * _NUDGE) for forth, back in pairs] + [(2 * here - ahead - behind) / _NUDGE**2]
        return [*slopes, (ahead - behind) / (2 * _NUDGE)], [*bends, last]

    def row_slopes(self, params: Params, rows: Rows) -> list[Array]:
        """Components x lines x rows: the slopes in the linear predictors, then in each other parameter's log."""
        eta, others = self.arguments(params, rows, self.origin)
        filled, known = self._observed(rows)
        with np.errstate(all="ignore"):
            slopes = self._all_derivatives(eta, filled, others)[0]
        return [(own if known is None else own * known)[:, None] for own in slopes]

    def expansion(self, params: Params) -> Coefficientwise:
        return Coefficientwise(self, params)

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Quadratic:
        eta, others = self.arguments(params, rows, self.origin)
        filled, known = self._observed(rows)
        Z = self.predictors.of(rows)
        responsibilities = responsibilities if known is None else responsibilities * known
        with np.errstate(all="ignore"):
            slopes, bends = self._all_derivatives(eta, filled, others)
        k = len(responsibilities)
        p = Z.shape[1]
        slope = np.empty((k, p + len(others)))
        curvature = np.empty((k, p + len(others), p + len(others)))
        weights = responsibilities * bends[0][0]
        slope[:, :p] = (responsibilities * slopes[0]) @ Z
        curvature[:, :p, :p] = kernels.weighted_grams(Z, weights)
        for a in range(1, len(slopes)):
            slope[:, p + a - 1] = np.vecdot(responsibilities, slopes[a])
            curvature[:, p + a - 1, :p] = curvature[:, :p, p + a - 1] = (responsibilities * bends[a][0]) @ Z
            for b in range(1, a + 1):
                bend = np.vecdot(responsibilities, bends[a][b])
                curvature[:, p + a - 1, p + b - 1] = curvature[:, p + b - 1, p + a - 1] = bend
        origin = {name: params[name] for name in self.parameters}
        return Quadratic(origin, slope, curvature, self.mass(responsibilities, weights, others))

    def _fused(
        self,
        params: Params,
        hard: bool,
        terms: tuple[Array, Array],
        responses: Callable[[Rows], tuple[Array, Array | float]],
        quadratic: Callable[..., Quadratic],
    ) -> Expectation | None:
        """The kernel's E-step, from its constants and precisions, and the responses with the rest of their density."""
        coefficients = params["coefficients"].copy()
        coefficients[:, 0] -= self.origin
        lines = coefficients @ self.predictors.to_standard.T

        def prepared(batch: Rows) -> tuple[Array, Array, float]:
            columns = np.empty((2, len(batch)))
            values, rest = responses(batch)
            columns[0] = values
            columns[1] = self.predictors.offsets(batch)
            rest = np.broadcast_to(rest, len(batch))
            return columns.T, rest, float(rest.sum())

        def expect(batch: Rows) -> tuple[float, Array, Quadratic]:
            columns, rest, total = batch.derived(("fused", self.name, self.origin), prepared)
            notes = weights_and_labels(batch.weights, batch.labels)
            found, *sums = kernels.expect(self.predictors.of(batch), columns, notes, hard, lines, *terms)
            return found + (total if batch.weights is None else rest @ batch.weights), sums[0], quadratic(*sums)

        return expect if len(self.predictors) < kernels.WIDE else None

    def mass(self, responsibilities: Array, weights: Array, others: Params) -> Array:
        return np.add.reduce(weights, axis=1)

    def maximize(self, params: Params, stats: Quadratic) -> Params:
        return self.linear.stepped(stats)

    def gradient(self, params: Params, stats: Quadratic) -> Params:
        return self.linear.gradient(params, stats)

    def shorten(self, previous: Params, params: Params) -> Params:
        return self.linear.halved(previous, params) if self.takes_newton_steps else params

    def log_prior(self, params: Params) -> float:
        return self.linear.log_prior(params)

    def prior_gradient(self, params: Params) -> Params:
        return self.linear.prior_gradient(params)

    def step_metric(self, params: Params, importance: Array) -> Metric:
        return self.linear.metric(importance)

    def escapes(self, params: Params, stats: Quadratic) -> Iterator[Escape]:
        return self.linear.escapes(stats, self._neutral())

    def features(self, rows: Rows) -> Array:
        return np.c_[self.plain.features(rows), self.predictors.varying(rows)[:, :_MOST_FEATURED]]

    def other_features(self, rows: Rows) -> list[Array]:
        """The rows' scores under one line for all, which point to their own lines, and then the residuals alone."""
        Z = self.predictors.of(rows)
        responses = self.plain.features(rows)[:, :3]
        responses = responses - responses.mean(axis=0) * self.predictors.intercept
        residuals = responses - Z @ np.linalg.lstsq(Z.T @ Z, Z.T @ responses, rcond=1e-10)[0]
        return [(residuals[:, :, None] * Z[:, None, :_MOST_FEATURED]).reshape(len(Z), -1), residuals]

    def affinity(self, params: Params, reference: Params) -> Array:
        metric = self.step_metric(reference, np.ones(self.n_components))["coefficients"]
        gaps = [np.sum(metric(own - reference["coefficients"]) ** 2, axis=1) for own in params["coefficients"]]
        of_scales = sum(np.log(params[name] / reference[name][:, None]) ** 2 for name in self.linear.others[:1])
        return -np.transpose(gaps) - of_scales

    def expected(self, params: Params, rows: Rows) -> Array:
        """Components x rows: the mean response."""
        eta, others = self.arguments(params, rows)
        with np.errstate(over="ignore"):
            return self.mean(eta, rows, **others)

    def distribution(self, params: Params, rows: Rows, y: Array) -> Array:
        """Components x rows: the probability of a response up to y."""
        if not supports(self, OrderedResponse):
            raise InputError("Categories have no order, and so no quantiles. Use level_probabilities.")
        eta, others = self.arguments(params, rows)
        with np.errstate(all="ignore"):
            return self.cdf(y, eta, rows, **others)

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        if like is None:
            raise InputError("A regression draws its responses for given covariates, and here there are none.")
        components = np.repeat(np.arange(self.n_components), counts)
        eta = np.moveaxis(self.arguments(params, like)[0][components, ..., np.arange(len(like))], 0, -1)
        others = {name: params[name][components] for name in self.linear.others}
        return np.asarray(self.draw(rng, eta, like, **others), float)[:, None]

    def completed(self, params: Params, rows: Rows, component: int, rng: np.random.Generator | None) -> Array:
        if rows.upper is not None:
            raise InputError("A regression imputes missing responses, but not intervals.")
        counts = len(rows) * (np.arange(self.n_components) == component)
        return self.sample(params, counts, rng, rows) if rng else self.expected(params, rows)[component][:, None]

    def entry_label(self, name: str, index: tuple[int, ...], components: Sequence[str]) -> str | None:
        if name != "coefficients":
            return super().entry_label(name, index, components)
        owner = "all" if self.linear.coefficients.shared[index[-1]] else components[index[0]]
        return f"{owner}, {self._coefficient_label(index[1:])}"

    def _coefficient_label(self, index: tuple[int, ...]) -> str:
        return ", ".join([*(str(self.columns[0].levels[i]) for i in index[:-1]), self.predictors.names[index[-1]]])

    def columns_of(self, name: str) -> list[str | int]:
        return list(self.predictors.names) if name == "coefficients" else super().columns_of(name)

    def profile(self, params: Params) -> Profile:
        response = self.columns[0]
        for index in np.ndindex(params["coefficients"].shape[1:]):
            yield response.name, self._coefficient_label(index), params["coefficients"][:, *index]
        yield from ((response.name, name, params[name]) for name in self.linear.others)

    def measures(self) -> list[str]:
        return self.plain.measures()
