"""What the engine asks of a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.parameters import Constraint, Escape


class Model:
    """A model to be fitted by EM. Subclasses write `e_step` and `m_step`; each other method adds an ability.

    `data` and `stats` may be of any type. `params` is a dict of floats and arrays.
    """

    parameters: Mapping[str, Constraint] = {}
    """The constraint on each parameter. If this is left empty, all those in the start are `Real`."""

    exact_m_step: bool | None = None
    """Whether `m_step` maximises Q, rather than merely raising it. None has this tested when it matters."""

    precision: float = 1e-9
    """How near to their limit the parameters are taken by default, relative to their scale."""

    smooth: bool = True
    """False if the objective is no smooth likelihood, as under hard assignment, and so has no information."""

    variational: bool = False
    """True if `e_step` returns a lower bound in place of the log-likelihood."""

    ascends: bool = True
    """False for updates that need not raise the objective, so that a fall does not stop the fit."""

    trusted: bool = False
    """True spares the copies and checks around each step, for a model that is known to be right."""

    wanted_finite: tuple[str, ...] = ()
    """Parameters in which the search prefers a finite maximum to a higher value at infinity, by the `handicap`."""

    handicap: float = 0.0

    reported: Callable[[Params, Params | None], Params] | None = None
    """If many parameters are one and the same model: picks those to show, and among any ties those like a reference."""

    remedy: str = "Use fewer components, a simpler structure, or a prior."
    """The advice for a fit that has collapsed."""

    def e_step(self, params: Params, data: Any) -> tuple[Any, float]:
        """Return the expected statistics and the log-likelihood at `params`."""
        raise NotImplementedError(f"{type(self).__name__} needs an e_step.")

    def m_step(self, params: Params, stats: Any) -> Params:
        """Return parameters that raise Q (plus the log-prior). Those left out keep their values."""
        raise NotImplementedError

    def conditional_steps(self) -> Sequence[Callable[[Params, Any], Params]]:
        """In place of `m_step` (ECM): functions like it, applied in turn, each for some of the parameters."""
        raise NotImplementedError

    def q(self, params: Params, stats: Any) -> float:
        """The expected complete-data log-likelihood, up to a constant. With no `m_step`, emkit raises it."""
        raise NotImplementedError

    def gradient(self, params: Params, stats: Any) -> Params:
        """The derivative of Q in each entry, as if all were free. Information then takes 2p passes."""
        raise NotImplementedError

    def log_prior(self, params: Params) -> float:
        """The log-density of a prior, which makes the fit a posterior mode."""
        return 0.0

    def prior_gradient(self, params: Params) -> Params:
        """The derivative of `log_prior`, which is otherwise taken numerically."""
        raise NotImplementedError

    def initial(self, data: Any, rng: np.random.Generator) -> Params:
        """A random start. With it, `start` may be left out and the best of many is returned."""
        raise NotImplementedError

    def sampled_e_step(
        self, params: Params, data: Any, n_draws: int, rng: np.random.Generator
    ) -> tuple[Any, float | None]:
        """In place of `e_step` (Monte Carlo EM): statistics averaged over draws, and a log-likelihood or None."""
        raise NotImplementedError

    def exact_log_likelihood(self, params: Params, data: Any) -> float:
        """For `emkit.check` of a variational model, on data small enough for it: what the bound must stay under."""
        raise NotImplementedError

    def score_covariance(self, params: Params, data: Any) -> Array:
        """For Louis' formula: the covariance, given the data, of the complete-data `gradient`, flattened."""
        raise NotImplementedError

    def row_log_likelihoods(self, params: Params, data: Any) -> Array:
        """For sandwich errors: the log-likelihood of each independent unit of the data."""
        raise NotImplementedError

    def blocks(self, data: Any, n_rows: int) -> Iterator[tuple[Any, Array | float]]:
        """Parts of the data of about this many units, with their weights, to bound the memory of the above."""
        yield data, 1.0

    def simulate(self, params: Params, data: Any, rng: np.random.Generator) -> Any:
        """For the parametric bootstrap: new data like `data`, drawn from the model."""
        raise NotImplementedError

    def resample(self, data: Any, rng: np.random.Generator) -> Any:
        """For the nonparametric bootstrap: the independent units of `data`, drawn with replacement."""
        raise NotImplementedError

    def align(self, params: Params, reference: Params) -> Params:
        """For the bootstrap: `params` with interchangeable components put in the order of `reference`."""
        return params

    def n_observations(self, data: Any) -> float:
        """The n of BIC."""
        raise NotImplementedError

    def collapse(self, params: Params, stats: Any, data: Any) -> str | None:
        """If the likelihood is high here only because something has collapsed, say what. Such a fit never wins."""
        return None

    def spurious(self, params: Params, stats: Any, data: Any) -> bool:
        """Whether the search is to pass over this fit."""
        return self.collapse(params, stats, data) is not None

    def nudges(self, params: Params, stats: Any, data: Any) -> Iterator[tuple[str, Params]]:
        """Any signs that this is no maximum, such as equal components, each with a nearby start that may do better."""
        return iter(())

    def escapes(self, params: Params, stats: Any) -> Iterator[Escape]:
        """Ways in which real parameters may have run off to infinity."""
        return iter(())

    def unremarkable_boundaries(self, data: Any) -> tuple[str, ...]:
        """Parameters that end on their boundary whatever the values, which is then no reason for that verdict."""
        return ()

    def shorten(self, previous: Params, params: Params) -> Params | None:
        """If the M-step from `previous` may have overshot: a shorter one, to try when the objective has fallen."""
        return None

    def step_metric(self, params: Params) -> Mapping[str, Callable[[Array], Array]]:
        """Linear maps that free a change in a parameter of its units, where the constraint's own scale will not do."""
        return {}

    def defines(self, method: str) -> bool:
        """Whether the model has its own version of an optional method."""
        own = getattr(self, method)
        return getattr(own, "__func__", own) is not getattr(Model, method)
