"""What the three likelihoods share: their parameters, their scoring step, their starts and their draws."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.formulas import Predictors
from emkit.families import Family
from emkit.families.abilities import Collapse, RowCounts
from emkit.families.regression.linear import Linear, Quadratic, Restrictions, coefficients_for
from emkit.models.mixed.likelihoods.responses import Response
from emkit.models.mixed.likelihoods.subjects import Visits, visits_of
from emkit.models.mixed.likelihoods.variances import Factor, Ties, Variances
from emkit.parameters import Constraint, Escape, Metric

_MOST_FEATURES = 8
_FEWEST_SUBJECTS = 1.5  # In a class that has variances of its own.


@dataclass(frozen=True)
class MixedDesign:
    """All that a likelihood knows of the formula, and of the response's scale."""

    response: Response
    predictors: Predictors
    factors: Sequence[Factor]
    unit: float
    """What the linear predictor is divided by in standard form."""
    centre: Array
    """The standard coefficients of a rough fit without random effects. Sums are taken around them, to keep digits."""
    mean_size: float
    """The visits of a typical subject."""

    def residuals(self, visits: Visits) -> Array:
        """From the rough fit, in standard form."""
        linked = self.response.linked(visits.known(visits.y), visits.known(visits.trials))
        return visits.known((linked - visits.offsets) / self.unit - self.centre @ visits.X)


class Standard(NamedTuple):
    """The parameters in standard form, with the runs and then the classes in front."""

    coefficients: Array
    components: Array
    """If the classes share them all, they are there for the first alone."""


class Derivatives(NamedTuple):
    """Of the weighted log-likelihood of each class, in standard form. Each curvature is an expected information."""

    slope: Array
    curvature: Array
    variance_slope: Array
    variance_curvature: Array
    mass: Array
    """As in `Quadratic`. Infinity says that a step in the coefficients cannot overshoot."""


class Posterior(NamedTuple):
    """Of one factor's effects in each class, in standard form."""

    means: Array
    """Classes x effects x groups."""
    covariances: Array
    """Classes x effects x effects x groups."""


class Integrals(ABC):
    """A pass over some subjects at given parameters. What follows the log-densities reuses their work."""

    log_densities: Array
    """Classes x subjects, with the classes of one run after another."""

    @abstractmethod
    def derivatives(self, responsibilities: Array) -> Derivatives: ...

    @abstractmethod
    def sensitivities(self, responsibilities: Array) -> Array:
        """Classes x components x coefficients x coefficients: minus the derivative of the coefficients' curvature."""

    @abstractmethod
    def posteriors(self) -> list[Posterior]:
        """For each factor that has effects."""


class Statistics(NamedTuple):
    coefficients: Quadratic
    variances: Quadratic
    """In the components."""
    sensitivities: Array | None


class RandomEffects(Family):
    """A class's fixed effects and variance components. A subclass integrates the random effects out."""

    linear: Linear
    ties: Ties
    """Both come with the model's constraints."""
    takes_newton_steps = True
    n_runs = 1
    with_sensitivities = False
    """Whether the statistics have those, as REML and the intervals for few groups need."""

    def __init__(self, design: MixedDesign, shared: Sequence[str] = (), free: Sequence[str] = ()) -> None:
        self.design = design
        self.shared = shared
        self.free = free
        self.name = design.response.name
        self.variances = Variances(design.factors, design.response.residual, design.unit)

    @abstractmethod
    def summary(self, visits: Visits) -> Array:
        """Subjects x any: what every pass needs of the visits."""

    @abstractmethod
    def integrals(self, params: Params, rows: Rows) -> Integrals: ...

    def constraints(self) -> dict[str, Constraint]:
        design = self.design
        coefficients = coefficients_for(design.predictors, (self.n_components,), Restrictions(self.shared), design.unit)
        return {"coefficients": coefficients} | self.variances.constraints(self.n_components, self.free)

    @property
    def n_classes(self) -> int:
        """Those of one run."""
        return self.n_components // self.n_runs

    def holding(self, constraints: Mapping[str, Constraint]) -> Self:
        family = super().holding(constraints)
        family.linear = Linear(
            {"coefficients": constraints["coefficients"]}, self.design.predictors, 0.0, self.design.unit
        )
        family.ties = self.variances.ties(constraints, self.n_classes)
        family.remedy = self._remedy()
        return family

    def _remedy(self) -> str:
        if self.n_classes == 1:
            return (
                "If the response is constant within each group, fit a plain regression to one row of each. "
                "Otherwise, leave out the term from which it follows."
            )
        if self.free:
            return "Use fewer components, or let them share their variances."
        return "Check that the response varies within subjects, or use fewer components."

    def rebound(self, n_classes: int, n_runs: int = 1) -> Self:
        """Without any fixed values."""
        family = copy.copy(self)
        family.n_runs = n_runs
        return family.bound(n_runs * n_classes, self.columns)

    def stacked(self, n_runs: int) -> Self | None:
        """The variances are stepped run by run, but shared coefficients would tie the runs together."""
        return None if self.shared or self.n_components == 1 else self.rebound(self.n_components, n_runs)

    def by_run(self, values: Array) -> Array:
        return values.reshape(self.n_runs, self.n_classes, *values.shape[1:])

    def components(self, params: Params) -> Array:
        return self.prepared(params, self.variances.components)

    def standard(self, params: Params) -> Standard:
        components = self.by_run(self.components(params))
        coefficients = self.by_run(self.linear.standard(params["coefficients"]))
        return Standard(coefficients, components if self.free else components[:, :1])

    def initial(self) -> Params:
        """The variance is shared out evenly."""
        coefficients = np.linalg.solve(self.linear.to_standard, self.design.centre)
        size = self.variances.blocks.basis.shape[1]
        components = self.variances.blocks.vectors(np.eye(size) / max(size, 2))
        repeats = (self.n_components, 1)
        return {"coefficients": np.tile(coefficients, repeats)} | self.variances.params(np.tile(components, repeats))

    def log_density(self, params: Params, rows: Rows) -> Array:
        return self.integrals(params, rows).log_densities

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Statistics:
        return self.collected(params, self.integrals(params, rows), responsibilities)

    def collected(self, params: Params, integrals: Integrals, responsibilities: Array) -> Statistics:
        by_run = self.by_run(responsibilities)
        found = Derivatives(*(own.reshape(self.n_components, *own.shape[2:]) for own in integrals.derivatives(by_run)))
        return Statistics(
            Quadratic(params, found.slope, found.curvature, found.mass),
            Quadratic(params, found.variance_slope, found.variance_curvature, found.mass),
            integrals.sensitivities(by_run)[0] if self.with_sensitivities else None,
        )

    def maximize(self, params: Params, stats: Statistics) -> Params:
        """The coefficients and the variances have no information in common, and so each take their own step."""
        slope = self.by_run(stats.variances.slope)
        components = np.broadcast_to(self.standard(params).components, slope.shape)
        stepped = self.variances.stepped(self.ties, components, slope, self.by_run(stats.variances.curvature))
        held = {name: own for name, own in self.parameters.items() if own.fixed is not None and name in stepped}
        stepped |= {name: own.impose(stepped[name]) for name, own in held.items()}
        return self.linear.stepped(stats.coefficients) | stepped

    def gradient(self, params: Params, stats: Statistics) -> Params:
        origin, slope, curvature, _ = stats.variances
        slope = slope - np.matvec(curvature, self.components(params) - self.components(origin))
        return self.linear.gradient(params, stats.coefficients) | self.variances.gradient(slope)

    def shorten(self, previous: Params, params: Params) -> Params:
        """Between neighbouring floats it is the earlier, as under a large offset the last digit may cause a fall."""
        halfway = {name: (previous[name] + params[name]) / 2 for name in self.parameters}
        return {name: np.where(own == params[name], previous[name], own) for name, own in halfway.items()}

    def coarseness(self, params: Params) -> dict[str, float]:
        """For each covariance of effects, its rounding as a share of the variance of a group's own estimates."""
        noise = self.components(params)[:, -1].min() if self.continuous else 1.0
        blur = noise / self.design.mean_size
        variances = self.variances
        return {name: variances.cone(name, 1).coarseness(params[name], blur) for name in variances.factors}

    def step_metric(self, params: Params, importance: Array) -> Metric:
        return self.linear.metric(importance) | self.variances.step_metric(self.components(params))

    def escapes(self, params: Params, stats: Statistics) -> Iterator[Escape]:
        return iter(()) if self.continuous else self.linear.escapes(stats.coefficients)

    def collapse(self, params: Params, stats: Statistics, counts: Array, count_rows: RowCounts) -> Collapse:
        if self.continuous:
            is_exact = self.components(params)[:, -1] <= 100 * self.variances.floors[-1]
            if (is_exact & self.parameters["residual_variances"].free).any():
                return int(is_exact.argmax()), "fits its responses exactly, and so has no residual variance"
        if self.free and self.n_components > 1 and (sizes := count_rows()).min() < _FEWEST_SUBJECTS:
            return int(sizes.argmin()), "has variances of its own, and a single subject to tell them"
        return None

    def features(self, rows: Rows) -> Array:
        """Each subject's own coefficients, shrunk as if by one more visit."""
        visits = visits_of(rows)
        X = visits.known(visits.X[np.flatnonzero(~self.linear.coefficients.shared)[:_MOST_FEATURES]])
        grams = np.array([visits.sums(X * predictor) for predictor in X]).T + np.eye(len(X))
        return np.linalg.solve(grams, visits.sums(X * self.design.residuals(visits)).T[..., None])[..., 0]

    def other_features(self, rows: Rows) -> list[Array]:
        """The classes may differ in level alone, in shape alone, or in spread."""
        visits = visits_of(rows)
        features = self.features(rows)
        spaces = [features[:, :1], features[:, 1:]] if features.shape[1] > 1 else []
        if self.free:
            squares = visits.sums(self.design.residuals(visits) ** 2)
            spaces.append(np.log((squares + 0.1) / (visits.n_observed + 1))[:, None])
        return spaces

    def location(self, params: Params) -> Array:
        return params["coefficients"]

    def affinity(self, params: Params, reference: Params) -> Array:
        own, others = (np.c_[self.linear.standard(p["coefficients"]), self.components(p)] for p in (params, reference))
        return -np.square(others[:, None] - own).sum(axis=2)

    def group_numbers(self, visits: Visits) -> Sequence[Array]:
        """For each factor, each visit's group."""
        return [visits.repeated(np.arange(len(visits.sizes)))]

    def residual_of(self, params: Params) -> Array:
        """Each class's residual variance or dispersion, or zeros."""
        residual = self.variances.residual
        return params[residual.name] if residual else np.zeros(self.n_components)

    def drawn(self, params: Params, visits: Visits, classes: Array, rng: np.random.Generator) -> Visits:
        """With new effects and new responses, for subjects of these classes."""
        of_visits = visits.repeated(classes)
        each = np.arange(len(of_visits))
        predictors = (self.linear.standard(params["coefficients"]) @ visits.X)[of_visits, each]
        covariances = self.variances.covariances(self.components(params))
        for name, groups in zip(self.variances.factors, self.group_numbers(visits), strict=False):
            span = self.variances.spans[name]
            values, axes = np.linalg.eigh(covariances[:, span, span])
            loadings = ((axes * np.sqrt(values.clip(0))[:, None]).mT @ visits.Z[span])[of_visits, :, each]
            predictors += np.vecdot(loadings, rng.normal(size=(groups.max() + 1, loadings.shape[1]))[groups])
        predictors = self.design.unit * predictors + visits.offsets
        y = self.design.response.draw(rng, predictors, visits.trials, self.residual_of(params)[of_visits])
        return replace(visits, y=y)

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        """The summaries of new subjects, who have the visits of those `like`."""
        assert like is not None
        return self.summary(self.drawn(params, visits_of(like), np.repeat(np.arange(len(counts)), counts), rng))
