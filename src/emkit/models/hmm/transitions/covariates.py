"""Transitions that depend on the covariates of the row that a move enters."""

from abc import ABC
from collections.abc import Iterator, Mapping

import numpy as np

from emkit import limits
from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.formulas import Predictors
from emkit.families.regression import softmax
from emkit.families.regression.linear import Linear, Quadratic, Restrictions, coefficients_for
from emkit.kernels.chains.phases import exponentiate
from emkit.models.hmm.transitions.base import ChainStats, Transitions
from emkit.models.hmm.transitions.chain import Chain, PathCounts
from emkit.parameters import Coefficients, Constraint, Escape, Metric

COEFFICIENTS = "transition_coefficients"


class MoveRegressions(Transitions, ABC):
    """Each move that is allowed has a linear predictor. Their coefficients are from x to x predictors.

    The statistics are a `Quadratic`, for one Newton step.
    """

    exact_m_step = False
    takes_newton_steps = True

    def __init__(self, allowed: Array, pseudocount: float, predictors: Predictors, ridge: float) -> None:
        self.predictors = predictors
        self.ridge = ridge
        super().__init__(allowed, pseudocount, {})
        self.parameters = {**self.parameters, COEFFICIENTS: self._coefficients()}
        self.has_prior = bool(pseudocount or ridge)
        self.work_per_row += self.n_states**2 * (200 + len(predictors) ** 2)
        self.hold(self.parameters)

    def _coefficients(self) -> Coefficients:
        constraint = coefficients_for(self.predictors, self.allowed.shape, Restrictions(ridge=self.ridge))
        return constraint.holding(np.where(self.allowed[..., None], np.full(constraint.shape, np.nan), 0))

    def hold(self, constraints: Mapping[str, Constraint]) -> None:
        super().hold(constraints)
        self.linear = Linear({COEFFICIENTS: self.parameters[COEFFICIENTS]}, self.predictors, self.ridge)

    def _linear_predictors(self, params: Params, rows: Rows | None) -> Array:
        """From x to x rows, or without rows at the mean of the covariates. A move that is ruled out has -inf."""
        coefficients = params[COEFFICIENTS]
        if rows is None:
            found = coefficients @ self.predictors.to_standard[:1].T * self.predictors.intercept
        else:
            limits.require_cells("The rows of a sequence times the states squared", len(rows) * self.allowed.size)
            found = self.predictors.linear(coefficients, rows)
        found[~(self.allowed | np.eye(self.n_states, dtype=bool))] = -np.inf
        return found

    def _with_intercepts(self, intercepts: Array) -> Params:
        coefficients = np.zeros(self.parameters[COEFFICIENTS].shape)
        coefficients[..., 0] = intercepts * self.predictors.intercept
        return {COEFFICIENTS: coefficients}

    def entry_label(self, name: str, index: tuple[int, ...], states: list[str]) -> str | None:
        move = super().entry_label(name, index[:2], states)
        if name != COEFFICIENTS:
            return move
        return f"{move}, {self.predictors.names[index[2]]}" if self.allowed[index[:2]] else None

    def maximize(self, params: Params, stats: ChainStats) -> Params:
        return super().maximize(params, stats) | self.linear.stepped(stats.of_transitions)

    def gradient(self, params: Params, stats: ChainStats) -> Params:
        return super().gradient(params, stats) | self.linear.gradient(params, stats.of_transitions)

    def shorten(self, previous: Params, params: Params) -> Params:
        return self.linear.halved(previous, params)

    def log_prior(self, params: Params) -> float:
        return super().log_prior(params) + self.linear.log_prior(params)

    def prior_gradient(self, params: Params) -> Params:
        return super().prior_gradient(params) | self.linear.prior_gradient(params)

    def step_metric(self, params: Params) -> Metric:
        return super().step_metric(params) | self.linear.metric_of_odds(params, self.n_states**-0.5)

    def escapes(self, stats: ChainStats) -> Iterator[Escape]:
        return self.linear.escapes(stats.of_transitions)


class LogitTransitions(MoveRegressions):
    """A multinomial logit for each state that is left. The linear predictors are log-odds against staying."""

    description = "transitions with covariates"

    def _coefficients(self) -> Coefficients:
        constraint = super()._coefficients()
        constraint.to_standard = np.kron(np.eye(self.n_states), constraint.to_standard)  # A state's moves compete.
        return constraint

    def standardised(self, params: Params) -> Params:
        """The log-odds may have been measured against another move than staying."""
        if COEFFICIENTS not in params:
            return params
        return params | {COEFFICIENTS: params[COEFFICIENTS] - params[COEFFICIENTS].diagonal().T[:, None]}

    def _matrices(self, params: Params, rows: Rows | None) -> Array:
        odds = np.ascontiguousarray(self._linear_predictors(params, rows))
        odds -= np.maximum.reduce(odds, axis=1, keepdims=True)
        exponentiate(odds.ravel())
        odds[~self._one_step()] = 0
        return np.divide(odds, np.add.reduce(odds, axis=1, keepdims=True), out=odds)

    def chain(self, params: Params, rows: Rows) -> Chain:
        return Chain(self.initial(params), self._matrices(params, rows), np.arange(len(rows)))

    def typical(self, params: Params) -> Array:
        return self._matrices(params, None)[..., 0]

    def statistics(self, params: Params, rows: Rows, chain: Chain, counts: PathCounts) -> Quadratic:
        origin = {COEFFICIENTS: params[COEFFICIENTS]}
        return softmax.quadratic_at(origin, self.predictors.of(rows), chain.transition, counts.moves)

    def _start(self, transition: Array) -> Params:
        return self._with_intercepts(np.log(transition / transition.diagonal()[:, None]))
