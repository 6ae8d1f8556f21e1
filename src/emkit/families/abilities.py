"""What some families can do, as one protocol for each job. A family has an ability by writing the method.

Models ask `supports(family, FusedEStep)`. A family's statistics are its own container, and so are `Any`.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.expansions.base import Expansion
from emkit.kernels.posterior import Outputs
from emkit.parameters import Escape

if TYPE_CHECKING:
    from emkit.families.family import Family

Expectation = Callable[[Rows], tuple[float, Array, Any]]
"""From a batch to its log-likelihood, the count in each component, and the family's statistics."""

Evaluation = Callable[[Rows, Outputs], float]
"""Fills the outputs for a batch. Its result is finite only if every row has a positive density."""

Collapse = tuple[int, str] | None
"""A degenerate component, and in words what is wrong with it."""

RowCounts = Callable[[], Array]
"""Gives the number of rows in each component, without their sampling weights. It may take a pass over the data."""

"""Gives the parameters after an EM step that leaves one row out."""
Derivatives = tuple[list[Array], list[list[Array]]]
"""Of some log-densities: the slope in each parameter, and the lower triangle of minus the Hessian."""


class FusedEStep(Protocol):
    def expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        """A mixture's whole E-step in one kernel, if there is one for such rows."""


class RoughEStep(Protocol):
    def rough_expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        """As `expectation`, but without responsibilities under about a thousandth. A large codebook is fitted so."""

    def for_codebook(self, rows: Rows) -> Rows:
        """The rows for the k-means fit from which a large job starts."""


class FusedPosterior(Protocol):
    def evaluation(self, params: Params, log_weights: Array, rows: Rows) -> Evaluation | None:
        """A mixture's densities and responsibilities in one kernel, if there is one for such rows."""


class Stacking(Protocol):
    def stacked(self, n_runs: int) -> Family | None:
        """The family for the components of one run after another, or None if its M-step would mix the runs."""


class SecondOrder(Protocol):
    def expansion(self, params: Params) -> Expansion | None:
        """The scores and curvature of the log-densities, for information in one pass. None leaves it to differences."""


class ValueDerivatives(Protocol):
    def derivatives(self, x: Array, *args: Any, **params: Any) -> Derivatives:
        """Those of a univariate family's `log_pdf`, in each parameter on its unconstrained scale."""


class NewtonSteps(Protocol):
    def shorten(self, previous: Params, params: Params) -> Params:
        """After the objective has fallen: `params` with every Newton step from `previous` halved."""


class Rotation(Protocol):
    def reported(self, params: Params, reference: Params | None = None) -> Params:
        """Of the parameters that give the same density, those to show. Ties go to those like the reference."""


class Imputation(Protocol):
    def completed(self, params: Params, rows: Rows, component: int, rng: np.random.Generator | None) -> Array:
        """The rows with each missing or censored cell replaced by its conditional mean or, given `rng`, a draw."""


class Degeneracy(Protocol):
    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        """The first component whose density grows without bound, if there is one."""


class Ties(Protocol):
    def gain_from_ties(self, params: Params, stats: Any, counts: Array) -> float:
        """The log-likelihood that is owed to variances too small for rounded data to resolve."""


class MovingFloor(Protocol):
    def on_floor(self, params: Params) -> Params:
        """By parameter, the entries that are as sharp as the rounding allows, where no constraint can tell."""


class ExactFit(Protocol):
    def fits_exactly(self, params: Params, counts: Array) -> bool:
        """Whether the data have no noise at all, so that a collapse of every component is the right answer."""


class StickyBoundary(Protocol):
    def released(self, params: Params, stats: Any) -> Params | None:
        """If EM is stuck on a boundary although the score points away from it: a start that is off it."""


class Separation(Protocol):
    def escapes(self, params: Params, stats: Any) -> Iterator[Escape]:
        """Directions in which coefficients may be diverging, as under perfect separation."""


class Similarity(Protocol):
    def affinity(self, params: Params, reference: Params) -> Array:
        """How like each component of `reference` (rows) each of `params` is, for a family that cannot draw rows."""
