"""What the three kinds of model have in common: the form itself, its first state, its offsets and its regressors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array
from emkit.errors import InputError
from emkit.models.state_space.constraints import Covariance, Linear, reachable
from emkit.models.state_space.encoding import SeriesEncoding
from emkit.models.state_space.first_state import FirstState
from emkit.models.state_space.system import Layout, Place, System
from emkit.parameters import Constraint, Space

MOST_STATES = 200
_KINDS = ("diffuse", "stationary", "estimated")
_UNIT_ROOT = 1 - 1e-4  # The eigenvalues of a repeated root are known only roughly.
_NO_STATES = np.empty(0, int)

Labels = Sequence[Sequence[str]]
"""The names along each axis of a parameter."""


@dataclass
class Form:
    """It is built up a parameter at a time."""

    constants: System
    title: str
    state_names: list[str]
    components: dict[str, Array]
    """The functions of the states that users are shown."""
    fixed: Mapping[str, Any]
    """The user's setting."""
    parameters: dict[str, Constraint] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)
    labels: dict[str, Labels] = field(default_factory=dict)
    first: FirstState = FirstState(_NO_STATES, _NO_STATES)  # noqa: RUF009
    estimated: Array = field(default_factory=_NO_STATES.copy)
    """The states whose first values are unknown constants."""
    is_centred: bool = False
    """Whether the first component is held as its distance from the series' centre, which keeps its digits."""

    def add(
        self, name: str, constraint: Constraint, place: Place, labels: Labels = (), held: Array | None = None
    ) -> None:
        """The entries that are `held` by default are replaced by any that the user has fixed."""
        fixed = self.fixed.get(name, held)
        if fixed is not None and np.ndim(fixed) == 0 and not isinstance(constraint, Covariance):
            fixed = np.full(constraint.shape, fixed)
        space = Space({name: constraint}).holding(None if fixed is None else {name: fixed})
        self.parameters |= space.constraints
        self.places[name] = place
        self.labels[name] = labels

    def layout(self) -> Layout:
        """So far."""
        return Layout(self.constants, self.places, Space(self.parameters))

    def add_coefficients(self, encoding: SeriesEncoding, by_series: bool = True) -> None:
        """A predictor that is constant, or follows from others, is held at zero."""
        if not (names := encoding.covariate_names):
            return
        shape = (len(encoding.series), len(names)) if by_series else (len(names),)
        labels = [encoding.series_names, names] if by_series else [names]
        self.add("coefficients", Linear(shape), Place("coefficients", ... if by_series else 0), labels)
        if len(aliased := encoding.aliased):
            zeros = np.full(shape, np.nan)
            zeros[..., aliased] = 0
            self.parameters["coefficients"] = self.parameters["coefficients"].holding(zeros)

    def add_first_state(self, initial: Any, encoding: SeriesEncoding) -> None:
        """After the dynamics and the loadings."""
        if isinstance(initial, Mapping):
            return self._give_first_state(initial)
        layout = self.layout()
        kinds = _kinds(initial, layout)
        diffuse, stationary, estimated = (np.flatnonzero(kinds == kind) for kind in _KINDS)
        feeds = layout.free.transition | (layout.held.transition != 0)
        if feeds[np.ix_(stationary, kinds != "stationary")].any():
            raise InputError("In initial, a stationary state depends through the transition on one that is not.")
        if _unpinned(layout)[diffuse].any():
            raise InputError(
                "A diffuse state needs a loading that is fixed and not zero. Otherwise the likelihood rises without "
                "end as its loadings shrink. Fix one, or use initial='estimated'."
            )
        self.first = FirstState(diffuse, stationary)
        if len(estimated):
            names = [self.state_names[i] for i in estimated]
            self.add("initial_mean", Linear(len(names)), Place("first_mean", estimated), [names])
            if encoding.is_panel:
                place = Place("first_covariance", np.ix_(estimated, estimated))
                self.add("initial_covariance", Covariance(len(names)), place, [names, names])
            else:
                self.estimated = estimated

    def _give_first_state(self, initial: Mapping[str, Any]) -> None:
        m = len(self.state_names)
        given = Space({"mean": Linear(m), "covariance": Covariance(m)}).read_valid(initial, "initial")
        if len(given) < 2:
            raise InputError("initial, as a dict, needs both the 'mean' and the 'covariance' of the first state.")
        self.constants.first_mean[:] = given["mean"]
        self.constants.first_covariance[:] = (given["covariance"] + given["covariance"].T) / 2

    def add_offsets(self, intercept: Any, encoding: SeriesEncoding) -> None:
        """After the first state. An offset that the states can stand in for is held at zero."""
        is_wanted = not encoding.is_centred if settings.is_auto(intercept) else settings.switch("intercept", intercept)
        if is_wanted or "offsets" in self.fixed:
            held = np.where(self._absorbed_offsets(), 0, np.nan)
            self.add("offsets", Linear(len(held)), Place("offsets"), [encoding.series_names], held)

    def _absorbed_offsets(self) -> Array:
        """The states can be shifted, at no cost, in any direction that changes only free drifts and first means."""
        layout = self.layout()
        generic = np.random.default_rng(0).uniform(0.1, 0.4, layout.space.n_entries)
        system = layout.system(layout.space.impose(layout.space.unflatten(generic)))
        identity = np.eye(system.n_states)
        is_given = ~layout.free.first_mean
        is_given[np.concatenate(self.first)] = False
        conditions = np.vstack([(identity - system.transition)[~layout.free.drift], identity[is_given], 0 * identity])
        _, lengths, axes = np.linalg.svd(conditions, full_matrices=False)
        shifts = system.loadings @ axes[lengths < 1e-9].T
        absorbed = np.zeros(len(shifts), bool)
        for j, size in enumerate(np.linalg.norm(system.loadings, axis=1) if shifts.size else ()):
            if (length := np.linalg.norm(shifts[j])) > 1e-7 * size:
                absorbed[j] = True
                shifts -= np.outer(shifts @ shifts[j], shifts[j]) / length**2
        return absorbed

    def finished(self) -> Form:
        Space(self.parameters).read(dict.fromkeys(self.fixed.keys() - self.parameters.keys()), "fixed")
        return self


def fixed_setting(fixed: Any) -> Mapping[str, Any]:
    if not isinstance(fixed, Mapping | None):
        raise InputError(f"fixed must be a dict of parameters, with NaN for each free entry, but is {fixed!r:.60}.")
    return fixed or {}


def _kinds(initial: Any, layout: Layout) -> Array:
    m = layout.free.n_states
    if settings.is_auto(initial):
        return np.where(_wandering(layout), np.where(_unpinned(layout), "estimated", "diffuse"), "stationary")
    words = [initial] * m if isinstance(initial, str) else initial
    if not isinstance(words, list | tuple) or len(words) != m:
        raise InputError(
            f"initial must be 'auto', one of {list(_KINDS)}, a list of those for the {m} states, or a dict with the "
            f"'mean' and 'covariance', but is {initial!r:.60}."
        )
    return np.array([settings.choice("initial, as a word,", word, _KINDS) for word in words])


def _wandering(layout: Layout) -> Array:
    """The states that depend on a fixed part of the transition which has a unit root."""
    T = layout.held.transition
    depends = reachable(layout.free.transition | (T != 0))
    has_root = np.zeros(len(T), bool)
    for group in np.unique(depends & depends.T, axis=0):
        block = np.ix_(group, group)
        if not layout.free.transition[block].any():
            has_root[group] = np.abs(np.linalg.eigvals(T[block])).max() > (_UNIT_ROOT if group.sum() > 1 else 1 - 1e-12)
    return depends @ has_root


def _unpinned(layout: Layout) -> Array:
    """The states whose loadings could all shrink together."""
    return layout.free.loadings.any(axis=0) & ~layout.held.loadings.any(axis=0)
