"""The verdict from the shape of the likelihood around a fit: boundaries, flat directions and saddles."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.loop import Settings, finish
from emkit.engine.numerical.curvature import inverse_root
from emkit.engine.problem import Problem, State
from emkit.engine.run import EMRun
from emkit.inference import observed_information
from emkit.inference.local_likelihood import LocalLikelihood
from emkit.inference.verdict import Diagnosis, listing, not_identified, saddle
from emkit.parameters.space import entry_name

_GAIN_LEFT = 1e-3  # A twentieth of a standard error.
_MOST_INFLATED = 1e4  # A coordinate's variance, over what it would be if the others and all hidden data were known.
_STUCK = "A parameter is stuck at its boundary."


class Ascent(NamedTuple):
    """Proof that a point is no maximum: a higher one nearby."""

    sign: str
    params: Params
    gain: float

    def diagnosis(self) -> Diagnosis:
        return saddle(self.sign, self.gain)


def ascent_from(problem: Problem, state: State, sign: str, starts: Iterable[Params]) -> Ascent | None:
    """The first short run from one of the starts that ends above `state`."""
    least = 1e-6 + 1e3 * problem.rounding(state.objective)
    for start in starts:
        if problem.attempt(start) is None:
            continue
        with np.errstate(all="ignore"):
            end = finish(EMRun(problem, start), Settings(max_iter=60)).state
        higher = end.objective > state.objective + least
        if higher and problem.model.collapse(end.params, end.stats, problem.data) is None:
            return Ascent(sign, end.params, end.objective - state.objective)
    return None


class Examination:
    def __init__(self, likelihood: LocalLikelihood, observed: Array) -> None:
        self.likelihood = likelihood
        self.problem = likelihood.problem
        self.state = likelihood.state
        self._off_limits: list[Ascent] = []
        self.at_limit = np.array([self._runs_to_limit(j, observed) for j in range(likelihood.size)], bool)
        """The coordinates that have run off to a boundary, such as the log of a vanishing variance."""
        if self.at_limit.any():
            # Beside a vanished variance, Q is no measure of what the data could tell.
            if likelihood.has_q and not self.problem.model.trusted:
                observed = observed_information.hessian(likelihood)
            basis = np.diag(np.abs(observed.diagonal() + 1e-12) ** -0.5)[:, ~self.at_limit]
        elif (root := self._root_if_clear(observed)) is not None:
            self.curvatures = np.ones(len(root))
            self.directions = root.T
            return
        else:
            basis = likelihood.basis
        self.curvatures, axes = np.linalg.eigh(basis.T @ observed @ basis)
        self.directions = (basis @ axes).T

    def _root_if_clear(self, observed: Array) -> Array | None:
        """A root of the covariance, if no coordinate is nearly flat. That is usual, and needs no eigenvectors."""
        if (forms := self.likelihood.closed_forms) is None or (root := inverse_root(observed)) is None:
            return None
        if_complete = np.maximum(self.problem.n * forms.yardstick, observed.diagonal())
        return root if (np.einsum("ij,ij->i", root, root) * if_complete < _MOST_INFLATED).all() else None

    def _rise(self, z: Array) -> float:
        return self.likelihood.height(z) - self.state.objective

    def _runs_to_limit(self, j: int, observed: Array) -> bool:
        """Flat for ever in one direction, and falling at last in the other."""
        if not self.likelihood.coordinates.logarithmic[j] or abs(observed[j, j]) > 1e-4 or self.problem.sampled:
            return False
        steps = np.outer([2, 5, 10, 15, 20, 30, 50, 100, 300], np.eye(self.likelihood.size)[j])
        sides = [[self._rise(sign * step) for step in steps] for sign in (1, -1)]
        if (gain := np.max(sides)) > _GAIN_LEFT:
            best = np.r_[steps, -steps][np.argmax(sides)]
            self._off_limits.append(Ascent(_STUCK, self.likelihood.coordinates.params(best), gain))
        return any(min(flat[:2]) > -1e-4 and min(other) < -1e-2 for flat, other in (sides, sides[::-1]))

    @cached_property
    def on_boundary(self) -> Array:
        """For each flattened entry."""
        space = self.problem.space
        entries = self.likelihood.coordinates.entries
        edges = {name: c.on_edge(np.asarray(self.state.params[name])) for name, c in space.constraints.items()}
        edges |= {name: edges[name] | held for name, held in self.likelihood.held.items()}
        marked = space.flatten(edges) & space.free
        marked[entries[self.at_limit & (entries >= 0)]] = True
        return marked

    @cached_property
    def flat(self) -> Array:
        """Which directions the likelihood does not curve down in."""
        least = 0.01 if self.problem.sampled else 1e-6
        pairs = zip(self.curvatures, self.directions, strict=True)
        return np.array([c < least and not self._curves_down(c, direction) for c, direction in pairs], bool)

    def _curves_down(self, curvature: float, direction: Array) -> bool:
        """A slight curvature is real if one standard error away, the likelihood has fallen as it predicts."""
        if curvature <= 0 or self.problem.sampled:
            return False
        return all(0.2 < -self._rise(sign * direction / math.sqrt(curvature)) < 1.2 for sign in (1, -1))

    def _off_edges(self) -> Iterator[Ascent]:
        """EM never leaves an exact zero. Move each inward until the objective rises or falls."""
        # A parameter that always ends on its boundary is one in which the likelihood is linear, so one step tells.
        linear = self.problem.model.unremarkable_boundaries(self.problem.data)
        for name, constraint in self.problem.space.constraints.items():
            value = np.asarray(self.state.params[name])
            for entry in np.flatnonzero(constraint.on_edge(value) & constraint.free & (constraint.inward(value) != 0)):
                inward = np.zeros(value.shape)
                inward.flat[entry] = constraint.inward(value).flat[entry]
                for length in [1.0] if name in linear else np.logspace(-10, 10, 21):
                    moved = self.state.params | {name: constraint.impose(value + length * inward)[()]}
                    state = self.problem.attempt(moved)
                    gain = state.objective - self.state.objective if state else -math.inf
                    if gain > _GAIN_LEFT:
                        yield Ascent(_STUCK, moved, gain)
                    if abs(gain) > _GAIN_LEFT:
                        break

    @cached_property
    def ascent(self) -> Ascent | None:
        """A way up from here, off a boundary or along a direction that does not curve down."""
        if self.problem.sampled:
            return None
        if stuck := next(iter(self._off_limits), None) or next(self._off_edges(), None):
            return stuck
        sign = "The likelihood does not curve down in every direction."
        return ascent_from(self.problem, self.state, sign, self._nudges()) if self.flat.any() else None

    def diagnosis(self) -> Diagnosis:
        if not self.problem.sampled and (left := self._gain_left()) > _GAIN_LEFT:
            reason = f"The iterations stopped, but the score is not zero: about {left:.2g} of log-likelihood is left"
            of_own_model = "Leave tol at its default, and run emkit.check on the model."
            advice = "Leave tol at 'auto'." if self.problem.model.trusted else of_own_model
            return Diagnosis("not_converged", f"{reason} to gain.", advice)
        if self.ascent:
            return self.ascent.diagnosis()
        if self.flat.any():
            n_flat = int(self.flat.sum())
            flat = "flat, as far as Monte Carlo draws can tell," if self.problem.sampled else "flat"
            return not_identified(
                f"The likelihood is {flat} in {n_flat} of {len(self.flat)} directions, "
                f"along which {listing(self._moving())} can change."
            )
        if on_boundary := self._boundary_names():
            advice = "They have no standard error; the others' errors take them as known."
            return Diagnosis("boundary", f"The maximum has {listing(on_boundary)} on the boundary.", advice)
        penalised = self.problem.model.trusted and not self.problem.model.ascends
        objective = "likelihood, with reg_covar as a penalty," if penalised else "likelihood"
        return Diagnosis("maximum", f"The score is zero and the {objective} curves down in every direction.")

    def _gain_left(self) -> float:
        slopes = self.directions @ self.likelihood.score(self.likelihood.zero)
        return float(np.sum(slopes**2 / np.where(self.flat, 1, self.curvatures)) / 2)

    def _nudges(self) -> Iterable[Params]:
        flat = self.directions[self.flat]
        mixed = np.random.default_rng(0).normal(size=(2, len(flat))) @ flat / math.sqrt(len(flat))
        for length in (0.3, 1.0):
            for direction in (*flat[:3], *mixed[: 2 * (len(flat) > 1)]):
                for sign in (1, -1):
                    yield self.likelihood.coordinates.params(self.likelihood.short(sign * length * direction, length))

    def _moving(self) -> list[str]:
        share = np.sum(self.directions[self.flat] ** 2, axis=0) / np.sum(self.directions**2, axis=0).clip(1e-300)
        return [name for name, part in zip(self.likelihood.coordinates.names, share, strict=True) if part > 1e-3]

    def _boundary_names(self) -> list[str]:
        space = self.problem.space
        return [
            entry_name(name, np.shape(marked), int(entry))
            for name, marked in space.unflatten(self.on_boundary).items()
            if name not in self.problem.model.unremarkable_boundaries(self.problem.data)
            for entry in np.flatnonzero(marked)
        ]

    def covariance_root(self) -> Array:
        """R, such that R R' is the inverse of the observed information, with the boundary held."""
        return self.directions.T / np.sqrt(self.curvatures)
