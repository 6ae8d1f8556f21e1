"""A family from a user's log-density function."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families.family import Family
from emkit.families.univariate.family import IMPOSSIBLE, Univariate
from emkit.parameters import Constraint, Positive, Probability, Real


class Density(Univariate):
    """A univariate family from `log_density(x, **parameters)`, which must broadcast, and be smooth in the parameters.

    Parameters
    ----------
    log_density : function
    parameters : the constraint of each keyword: emkit.Real(), emkit.Positive() or emkit.Probability()
    log_cdf, log_sf : functions like the first. With a CDF, the family takes intervals and can draw values.
    draw : function(rng, **parameters), for `sample` and the parametric bootstrap
    discrete : whether the function is a log-probability rather than a log-density
    name : how summaries and saved files call it; by default, the function's name

    Examples
    --------
    >>> import emkit as em, scipy.stats
    >>> logistic = em.Density(scipy.stats.logistic.logpdf, {"loc": em.Real(), "scale": em.Positive()}, name="logistic")
    """

    def __init__(
        self,
        log_density: Callable[..., Array],
        parameters: Mapping[str, Constraint],
        *,
        log_cdf: Callable[..., Array] | None = None,
        log_sf: Callable[..., Array] | None = None,
        draw: Callable[..., Array] | None = None,
        discrete: bool = False,
        name: str | None = None,
    ) -> None:
        if not callable(log_density):
            raise InputError(f"log_density must be a function, but is {log_density!r}.")
        if not (isinstance(parameters, Mapping) and parameters):
            raise InputError(f"parameters must be a dict such as {{'loc': emkit.Real()}}, but is {parameters!r}.")
        for keyword, constraint in parameters.items():
            if type(constraint) not in (Real, Positive, Probability) or keyword == "weights":
                raise InputError(
                    f"parameters[{keyword!r}] must be Real(), Positive() or Probability(), and not be called weights."
                )
        try:
            inspect.signature(log_density).bind(0.0, **parameters)
        except TypeError as problem:
            raise InputError(f"log_density must take x and the parameters {list(parameters)}: {problem}.") from None
        except ValueError:  # A compiled function may have no signature to check.
            pass
        self._log_density = log_density
        self._declared = dict(parameters)
        self._given = (log_cdf, log_sf, draw)
        self.name = name or getattr(log_density, "__name__", "density")
        self.continuous = not discrete
        self.censorable = log_cdf is not None and not discrete
        self.support = "values at which its log-density is finite"
        self.guesses: dict[str, Any] = {}
        self.real_units: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"Density({self.name})"

    def settings(self) -> dict[str, Any]:
        return {"guesses": self.guesses, "real_units": self.real_units}

    def with_settings(self, settings: Mapping[str, Any]) -> Family:
        family = copy.copy(self)
        family.guesses = dict(settings["guesses"])
        family.real_units = dict(settings["real_units"])
        return family

    def constraints(self) -> dict[str, Constraint]:
        return {name: constraint.shaped(self.shape) for name, constraint in self._declared.items()}

    def log_pdf(self, x: Array, **params: Any) -> Array:
        return np.asarray(self._log_density(x, **params), float)

    def log_cdf(self, x: Array, **params: Any) -> Array:
        """Evaluate the `log_cdf` that was given.

        Parameters
        ----------
        x : ndarray
            Values of the variable.
        **params : ndarray
            Each parameter as a keyword. They broadcast against each other.

        Returns
        -------
        ndarray
            The log-probability of a value up to x.
        """
        assert self._given[0] is not None
        return self._given[0](x, **params)

    def log_sf(self, x: Array, **params: Any) -> Array:
        return (self._given[1] or super().log_sf)(x, **params)

    def draw(self, rng: np.random.Generator, **params: Any) -> Array:
        return (self._given[2] or super().draw)(rng, **params)

    def outside_support(self, rows: Rows) -> Array:
        return self.cell_densities(self.initial(), rows)[0].T == IMPOSSIBLE

    def initial(self) -> Params:
        plain = {name: {Real: 0.0, Positive: 1.0, Probability: 0.5}[type(c)] for name, c in self._declared.items()}
        return {name: self.filled(value) for name, value in (plain | self.guesses).items()}

    def units(self, params: Params) -> Params:
        real = [name for name, constraint in self._declared.items() if isinstance(constraint, Real)]
        return {name: self.filled(self.real_units.get(name, 1.0)) for name in real}

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        # Nothing says what a parameter means, so each tries the values of a location, a scale and a rate.
        probe = self.bound(1, columns)
        sample = rows.spaced(500)
        centres, spreads = probe.typical
        guess = probe.initial()
        sizes = [size**power for size in (spreads, np.abs(centres) + spreads) for power in (1, 2, -1, -2)]
        options = {
            Real: [centres, np.log(spreads), np.log(np.abs(centres) + spreads), 0 * centres],
            Positive: [*sizes, 0 * centres + 1],
            Probability: [],
        }

        def height(params: Params) -> Array:
            return np.average(probe.cell_densities(params, sample), axis=2, weights=sample.weight_of_each)

        for name, constraint in list(self._declared.items()) * 3:
            for option in options[type(constraint)]:
                guess[name] = np.where(height(guess | {name: option}) > height(guess), option, guess[name])
        units = {name: 1e-12 * np.minimum(spreads, 1) for name in probe.units(guess)}
        for name, unit in list(units.items()) * 30:  # Tenfold, until the log-density feels it.
            ahead, behind = (height(guess | {name: guess[name] + step * unit}) for step in (10, -10))
            unit *= np.where(np.abs(ahead + behind - 2 * height(guess)) < 1, 10, 1)
        guesses, real_units = ({name: value[0] for name, value in own.items()} for own in (guess, units))
        return self.with_settings({"guesses": guesses, "real_units": real_units})
