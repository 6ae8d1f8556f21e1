"""One Newton step for the coefficients of a linear predictor, and for any positive parameters beside them.

It is written once, for experts, extra zeros and gates. They differ in the slope and curvature that they collect.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.formulas import Predictors
from emkit.errors import CannotFitError
from emkit.kernels.newton import newton_steps
from emkit.parameters import Coefficients, Constraint, Escape, Metric
from emkit.parameters.coefficients import Directions

MOST_COUPLED = 3000
_LONGEST_MOVE = 3.0  # Of the linear predictor, as a root mean square over the rows that bend Q.
_LONGEST_LOG_STEP = 1.5


class Restrictions(NamedTuple):
    """What the user asks of the coefficients."""

    shared: Sequence[str] = ()
    """Terms, or positive parameters, that are the same in all components."""
    ridge: float = 0.0
    """The precision of a normal prior on the standardised slopes."""


def coefficients_for(
    predictors: Predictors, lines: tuple[int, ...], asked: Restrictions, unit: float = 1.0, referenced: bool = False
) -> Coefficients:
    """Without a ridge, the coefficient of a predictor that adds nothing is held at zero."""
    shape = (*lines, len(predictors))
    shared = np.isin(predictors.names, asked.shared) | np.isin(predictors.labels, asked.shared)
    if (coupled := int(np.prod(shape if shared.any() else shape[-1 - referenced :]))) > MOST_COUPLED:
        raise CannotFitError(f"{coupled:,} coefficients would be solved for at once; the limit is {MOST_COUPLED:,}.")
    constraint = Coefficients(shape, predictors.to_standard / unit, shared, referenced=referenced)
    idle = [j for j, *_ in predictors.aliases if not (asked.ridge and predictors.spreads[j])]
    fixed = np.full(shape, np.nan)
    fixed[..., idle] = 0
    return constraint.holding(fixed) if idle else constraint


class Quadratic(NamedTuple):
    """Q around `origin` to second order, for each block: in the standard coefficients, and then the others' logs."""

    origin: Params
    slope: Array
    curvature: Array
    """Minus the Hessian."""
    mass: Array
    """The curvature along a move of the linear predictor by 1 in every row."""

    def __add__(self, other: Quadratic) -> Quadratic:  # type: ignore[override]
        return Quadratic(self.origin, *(mine + theirs for mine, theirs in zip(self[1:], other[1:], strict=True)))


class Linear:
    """The first of the `constraints` is for the coefficients. Each other has one positive number for each block."""

    def __init__(
        self, constraints: Mapping[str, Constraint], predictors: Predictors, ridge: float, unit: float = 1.0
    ) -> None:
        self.name, *self.others = constraints
        self.constraints = constraints
        self.predictors = predictors
        self.ridge = ridge
        self.unit = unit
        self.coefficients = cast(Coefficients, constraints[self.name])
        self.to_standard = self.coefficients.to_standard
        self.size = len(self.to_standard)

    def _blocks(self, coefficients: Array) -> Array:
        return coefficients.reshape(-1, self.size)

    def standard(self, coefficients: Array) -> Array:
        return self._blocks(coefficients) @ self.to_standard.T

    @cached_property
    def _directions(self) -> Directions:
        if not self.others:
            return self.coefficients.directions
        ties = [self.coefficients.ties]
        for constraint in (self.constraints[name] for name in self.others):
            own = np.arange(len(ties[0])) * (not constraint.axes)
            ties.append(np.where(constraint.free, own + len(ties) * ties[0].size, -1))
        to_standard = np.eye(self.size + len(self.others))
        to_standard[: self.size, : self.size] = self.to_standard
        return Directions(np.column_stack(ties), to_standard)

    @cached_property
    def _precision(self) -> Array:
        """Of one block. Alternatives are shrunk towards their mean, so that it does not matter which comes first."""
        constraint = self.coefficients
        n_sharing = np.where(constraint.shared, constraint.shape[0], 1)
        own = self.ridge * (self.predictors.spreads / self.unit) ** 2 / n_sharing
        n_lines = self.size // len(own)
        return np.kron(np.eye(n_lines) - constraint.referenced / n_lines, np.diag(own))

    @cached_property
    def _from_standard(self) -> Array:
        return np.linalg.inv(self.to_standard)

    def log_prior(self, params: Params) -> float:
        return self.ridge and float(np.vdot(self.prior_gradient(params)[self.name], params[self.name])) / 2

    def prior_gradient(self, params: Params) -> Params:
        gradient = -(self._blocks(params[self.name]) @ self._precision).reshape(self.coefficients.shape)
        return {self.name: gradient} | {name: 0 * params[name] for name in self.others}

    def _with_prior(self, q: Quadratic) -> tuple[Array, Array]:
        if not self.ridge:
            return q.slope, q.curvature
        slope = q.slope.copy()
        curvature = q.curvature.copy()
        own = slice(self.size)
        slope[:, own] += self._blocks(self.prior_gradient(q.origin)[self.name]) @ self._from_standard
        curvature[:, own, own] += self._from_standard.T @ self._precision @ self._from_standard
        return slope, curvature

    @staticmethod
    def _step(directions: Directions, slope: Array, curvature: Array, most_gains: Array) -> Array:
        most_gains = most_gains.sum(keepdims=True) if directions.joined else most_gains
        steps = newton_steps(*directions.reduced(slope, curvature), most_gains)
        return (directions.raw @ steps[..., None]).reshape(slope.shape)

    def least_squares(self, q: Quadratic) -> Array:
        """The change in the coefficients alone that maximises a Q that is quadratic in them."""
        slope, curvature = self._with_prior(q)
        own = slice(self.size)
        return self._step(self.coefficients.directions, slope[:, own], curvature[:, own, own], q.mass + np.inf)

    def stepped(self, q: Quadratic) -> Params:
        origin = q.origin
        slope, curvature = self._with_prior(q)
        for a, name in enumerate(self.others, self.size):
            constraint = self.constraints[name]
            pull = slope[:, a].sum() if constraint.axes else slope[:, a]
            stuck = np.where(pull > 0, origin[name] >= constraint.ceiling, origin[name] <= constraint.floor)
            if stuck.any():
                moving = ~np.outer(stuck, np.arange(slope.shape[1]) == a)
                slope = slope * moving
                curvature = curvature * moving[:, None] * moving[..., None]
        change = self._step(self._directions, slope, curvature, (np.abs(q.mass) + self.ridge) * _LONGEST_MOVE**2 / 2)
        if self.others:
            longest = np.abs(change[:, self.size :]).max(axis=None if self._directions.joined else 1, keepdims=True)
            change /= np.maximum(longest / _LONGEST_LOG_STEP, 1)
        stepped = {self.name: origin[self.name] + change[:, : self.size].reshape(self.coefficients.shape)}
        for a, name in enumerate(self.others, self.size):
            constraint = self.constraints[name]
            moved = np.clip(origin[name] * np.exp(change[:, a]), constraint.floor, constraint.ceiling)
            stepped[name] = np.where(constraint.free, moved, origin[name])
        return stepped

    def halved(self, previous: Params, params: Params) -> Params:
        halved = {name: previous[name] * np.sqrt(params[name] / previous[name]) for name in self.others}
        return {self.name: (previous[self.name] + params[self.name]) / 2} | halved

    def softened(self, coefficients: Array, steepest: float) -> Array:
        """With each block shrunk until its log-odds are at most `steepest`, as a root mean square."""
        lengths = np.linalg.norm(self.standard(coefficients), axis=1, keepdims=True)
        shrunk = self._blocks(coefficients) / np.maximum(lengths / steepest, 1)
        return self.coefficients.impose(shrunk.reshape(coefficients.shape))

    def gradient(self, params: Params, q: Quadratic) -> Params:
        logs = [np.log(params[name] / q.origin[name]) for name in self.others]
        moved = np.column_stack([self.standard(params[self.name] - q.origin[self.name]), *logs])
        slope = q.slope - (q.curvature @ moved[..., None])[..., 0]
        of_others = {name: slope[:, a] / params[name] for a, name in enumerate(self.others, self.size)}
        return {self.name: (slope[:, : self.size] @ self.to_standard).reshape(self.coefficients.shape)} | of_others

    def metric(self, per_block: Array) -> Metric:
        return {self.name: lambda change: self.standard(change) * per_block[:, None]}

    def metric_of_odds(self, params: Params, importance: Array | float = 1.0) -> Metric:
        """The steeper the odds are, the fewer rows feel a change in them."""
        return self.metric(importance / (2 + np.linalg.norm(self.standard(params[self.name]), axis=1)))

    def escapes(self, q: Quadratic, neutral: Array | float = 0.0) -> Iterator[Escape]:
        """Ways along which the coefficients have come far from `neutral`, and Q hardly bends."""
        directions = self.coefficients.directions
        own = slice(self.size)
        curvature = self._with_prior(q)[1][:, own, own]
        places, curvatures = directions.reduced(self.standard(q.origin[self.name] - neutral), curvature)
        sizes = np.tile(np.abs(self.predictors.root).max(axis=0), directions.live.shape[1] // len(self.predictors))
        for block, live in enumerate(directions.live):
            if not np.isfinite(curvatures[block]).all():
                continue
            bends, axes = np.linalg.eigh(curvatures[block][np.ix_(live, live)])
            distances = places[block, live] @ axes
            certainty = np.abs(bends) * np.maximum(distances**2, 1)
            flat = np.argsort(certainty)[: np.count_nonzero(certainty < 1)]
            for count in sorted({len(flat), len(flat) // 2, int(np.sum(certainty < 1e-2)), len(flat[:1])} - {0})[::-1]:
                ways = directions.raw[block][:, live] @ axes[:, flat[:count]]
                change, involved = np.zeros((2, *directions.live.shape))
                change[block] = ways @ distances[flat[:count]]
                involved[block] = np.abs(ways).max(axis=1) * sizes
                shape = self.coefficients.shape
                plateau = certainty[flat[count - 1]] < 1e-4
                yield Escape(self.name, change.reshape(shape), involved.reshape(shape) > 1e-3 * self.unit, plateau)
