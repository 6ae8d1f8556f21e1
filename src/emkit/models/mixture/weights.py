"""Where a mixture's prior probabilities come from: constants, a softmax gate, or a tree of gates."""

import math
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.formulas import Predictors
from emkit.engine.search.partitions import Cloud
from emkit.families.expansions.base import Constants, Expansion
from emkit.families.regression import softmax
from emkit.families.regression.linear import Linear, Restrictions, coefficients_for
from emkit.models.components.base import LatentDistribution
from emkit.models.mixture.expansions import Softmaxes
from emkit.parameters import Constraint, Escape, Metric, Simplex

_LEAST_WEIGHT = 1e-300


class Weights(LatentDistribution):
    """The same for every row. Its statistics are the components' counts.

    For several runs at once, `runs` has their number, and the parameters have that axis in front.
    """

    def __init__(self, size: int, runs: tuple[int, ...] = ()) -> None:
        self.size = size
        self.runs = runs
        self.parameters: Mapping[str, Any] = {"weights": Simplex((*runs, size))}

    def stacked(self, n_runs: int) -> Weights:
        return Weights(self.size, (n_runs,))

    def initial(self) -> Params:
        return {"weights": np.ones((*self.runs, self.size))}

    def log_weights(self, params: Params) -> Array:
        """The part that is the same for every row."""
        return np.log(np.maximum(params["weights"], _LEAST_WEIGHT))

    def add_log_gates(self, params: Params, rows: Rows, log_densities: Array) -> list[Array]:
        """Add the part that depends on the row to the densities (components x rows). The result is for `statistics`."""
        return []

    def statistics(
        self, params: Params, rows: Rows, log_gates: list[Array], responsibilities: Array, counts: Array
    ) -> Any:
        return counts

    def maximize(self, params: Params, stats: Any) -> Params:
        previous = params["weights"]
        return {"weights": self.parameters["weights"].maximize(stats.reshape(previous.shape), previous)}

    def gradient(self, params: Params, stats: Any) -> Params:
        return {"weights": stats / np.maximum(params["weights"], _LEAST_WEIGHT)}

    def expansion(self, params: Params) -> Expansion:
        return Constants(params["weights"], itemgetter("weights"))

    def interior(self, params: Params, stats: Any) -> Params:
        """A weight of zero could never grow."""
        return {} if stats.all() else self.maximize(params, np.where(stats > 0, stats, 0.02 * stats.mean()))

    def importance(self, params: Params) -> Array:
        return np.sqrt(params["weights"] + 1e-9).ravel()

    def step_metric(self, params: Params) -> Metric:
        return {}

    def escapes(self, stats: Any) -> Iterator[Escape]:
        return iter(())

    def stable_order(self, order: Array) -> Array:
        """The nearest order that `permuted` can give."""
        return order

    def permuted(self, params: Params, order: Array) -> Params | None:
        def moved(values: Array) -> Array:
            return np.r_[values[order], values[len(order) :]]

        fixed = self.parameters["weights"].fixed
        allowed = fixed is None or np.array_equal(moved(fixed), fixed, equal_nan=True)
        return {"weights": moved(params["weights"])} if allowed else None


class Gate(Weights):
    """A softmax for each node of a tree with this `branching`. The components are its leaves, in order.

    Level 1 has `gating_coefficients`, as branches x predictors. Level 2 has `gating_coefficients_2`, with one more axis
    in front for the branch taken above, and so on. The first branch of every node has zeros.
    """

    exact_m_step = False
    takes_newton_steps = True

    def __init__(
        self, branching: tuple[int, ...], predictors: Predictors, ridge: float = 0.0, runs: tuple[int, ...] = ()
    ) -> None:
        self.runs = runs
        self.branching = branching
        self.predictors = predictors
        self.ridge = ridge
        self.size = math.prod(branching)
        self.has_prior = bool(ridge)
        p = len(predictors)
        self.work_per_row = float(np.cumprod(branching) @ (150 + 4 * p + (np.array(branching) - 1) * (20 + p * p / 4)))
        names = ["gating_coefficients", *(f"gating_coefficients_{depth}" for depth in range(2, len(branching) + 1))]
        self.parameters = self._unheld = {
            name: coefficients_for(predictors, (*runs, *branching[:depth]), Restrictions(ridge=ridge), referenced=True)
            for depth, name in enumerate(names, 1)
        }
        self.hold(self.parameters)

    def stacked(self, n_runs: int) -> Gate:
        return Gate(self.branching, self.predictors, self.ridge, (n_runs,))

    def hold(self, constraints: Mapping[str, Constraint]) -> None:
        super().hold(constraints)
        self.levels = [Linear({name: own}, self.predictors, self.ridge) for name, own in self.parameters.items()]

    def initial(self) -> Params:
        return {name: np.zeros(constraint.shape) for name, constraint in self.parameters.items()}

    def log_weights(self, params: Params) -> Array:
        return np.zeros((*self.runs, self.size))

    def add_log_gates(self, params: Params, rows: Rows, log_densities: Array) -> list[Array]:
        """For each level, nodes x branches x rows: the log-probabilities of the branches."""
        levels = []
        for name, n_branches in zip(self.parameters, self.branching, strict=True):
            odds = self.predictors.linear(params[name], rows).reshape(-1, n_branches, len(rows))
            levels.append(softmax.log_softmax(odds))
            per_branch = odds.reshape(-1, len(rows))
            n_leaves = len(log_densities) // len(per_branch)
            log_densities += per_branch if n_leaves == 1 else per_branch.repeat(n_leaves, 0)
        return levels

    def statistics(
        self, params: Params, rows: Rows, log_gates: list[Array], responsibilities: Array, counts: Array
    ) -> Any:
        Z = self.predictors.of(rows)
        found = []
        for name, log_chances in reversed(list(zip(self.parameters, log_gates, strict=True))):
            responsibilities = responsibilities.reshape(log_chances.shape)
            found.append(softmax.quadratic({name: params[name]}, Z, log_chances, responsibilities))
            responsibilities = responsibilities.sum(axis=1) if len(responsibilities) > 1 else responsibilities
        return tuple(found[::-1])

    def _joined(self, of_level: Callable[[Linear, Any], Mapping[str, Any]], stats: Any = None) -> dict[str, Any]:
        found = (of_level(level, stats and stats[depth]) for depth, level in enumerate(self.levels))
        return {name: value for own in found for name, value in own.items()}

    def maximize(self, params: Params, stats: Any) -> Params:
        return self._joined(Linear.stepped, stats)

    def gradient(self, params: Params, stats: Any) -> Params:
        return self._joined(lambda level, own: level.gradient(params, own), stats)

    def expansion(self, params: Params) -> Expansion:
        return Softmaxes(self, params)

    def shorten(self, previous: Params, params: Params) -> Params:
        return self._joined(lambda level, _: level.halved(previous, params))

    def log_prior(self, params: Params) -> float:
        return sum(level.log_prior(params) for level in self.levels)

    def prior_gradient(self, params: Params) -> Params:
        return self._joined(lambda level, _: level.prior_gradient(params))

    def softened(self, params: Params, steepest: float) -> Params:
        """Behind a steep gate the posterior only repeats the gate, and so EM cannot move it."""
        return self._joined(lambda level, _: {level.name: level.softened(params[level.name], steepest)})

    def interior(self, params: Params, stats: Any) -> Params:
        return self.softened(params, 6.0 * max(self.branching))

    def importance(self, params: Params) -> Array:
        return np.full(math.prod(self.runs) * self.size, self.size**-0.5)

    def step_metric(self, params: Params) -> Metric:
        return self._joined(lambda level, _: level.metric_of_odds(params))

    def escapes(self, stats: Any) -> Iterator[Escape]:
        for level, own in zip(self.levels, stats, strict=True):
            yield from level.escapes(own)

    def arranged(self, labels: Array, rows: Rows) -> Array:
        """A partition renumbered so that the parts under one node lie together, as its gate needs them to."""
        if len(self.branching) == 1 or not (inputs := self.predictors.varying(rows)).size:
            return labels
        centres = Cloud(inputs, rows.weight_of_each).centres(labels, self.size)
        order = np.arange(self.size)
        for n_nodes in np.cumprod([1, *self.branching[:-1]]):
            for leaves in order.reshape(n_nodes, -1):
                offsets = centres[leaves] - centres[leaves].mean(axis=0)
                leaves[:] = leaves[np.argsort(offsets @ np.linalg.svd(offsets, full_matrices=False)[2][0])]
        return np.where(labels < 0, -1, order.argsort()[labels])

    def stable_order(self, order: Array) -> Array:
        """The branches of each node are sorted by the first of their leaves."""
        ranks = order.argsort()
        firsts = [ranks.reshape(n, -1).min(axis=1).repeat(self.size // n) for n in np.cumprod(self.branching)]
        return np.lexsort(firsts[::-1])

    def permuted(self, params: Params, order: Array) -> Params | None:
        moved = {}
        for name, constraint in self.parameters.items():
            n_nodes = math.prod(constraint.shape[:-1])
            nodes = order.reshape(n_nodes, -1) // (self.size // n_nodes)
            if (nodes != nodes[:, :1]).any() or constraint is not self._unheld[name]:
                return None  # Leaves would change their parents, or the user has fixed something.
            moved[name] = constraint.impose(params[name].reshape(n_nodes, -1)[nodes[:, 0]].reshape(constraint.shape))
        return moved

    def entry_label(self, index: tuple[int, ...], components: list[str]) -> str:
        path = components[index[0]] if len(self.branching) == 1 else ".".join(map(str, index[:-1]))
        return f"{path}, {self.predictors.names[index[-1]]}"
