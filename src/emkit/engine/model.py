"""What the engine asks of a model. The methods that a model may lack altogether are in `abilities`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from emkit.arrays import Array, Params
from emkit.parameters import Constraint, Escape, Metric


class Model:
    """A model to be fitted by EM. A subclass writes `e_step` and `m_step`; each other method adds an ability.

    `data` and `stats` may be of any type. `params` is a dict of floats and arrays.

    Attributes
    ----------
    parameters : dict of constraints
        The constraint on each parameter. If this is left empty, all those in the start are `Real`.
    exact_m_step : bool or None
        Whether `m_step` maximises Q, rather than merely raising it. None has this tested when it matters.
    precision : float
        How near to their limit the parameters are taken by default, relative to their scale.
    smooth : bool
        False if the objective is no smooth likelihood, as under hard assignment, and so has no information.
    variational : bool
        True if `e_step` returns a lower bound in place of the log-likelihood.
    ascends : bool
        False for updates that need not raise the objective, so that a fall does not stop the fit.
    overshoots : bool
        True if steps may go to and fro across the maximum, as Fisher scoring's can.
    trusted : bool
        True spares the copies and checks around each step, for a model that is known to be right.
    wanted_finite : tuple of str
        Parameters in which the search prefers a finite maximum to a higher supremum at infinity.
    handicap : float
        The log-likelihood by which it prefers that.
    reported : function or None
        For parameters that are identified only up to a rotation: `reported(params, reference)` picks the values to
        show, and among ties those like the reference.
    remedy : str
        The advice for a fit that has collapsed.

    Notes
    -----
    The methods below have no default. Write an E-step, an M-step, and any of the others.

    e_step(params, data)
        Return the expected statistics and the log-likelihood at `params`.
    m_step(params, stats)
        Return parameters that raise Q plus the log-prior. Those left out keep their values.
    conditional_steps()
        In place of `m_step` (ECM): return functions like it, which are applied in turn.
    sampled_e_step(params, data, n_draws, rng)
        In place of `e_step` (Monte Carlo EM): return statistics averaged over draws, and a log-likelihood or None.
    q(params, stats)
        Return the expected complete-data log-likelihood, up to a constant. With no `m_step`, emkit raises it.
    gradient(params, stats)
        Return the derivative of Q in each entry, as if all were free. Information then takes 2p passes.
    prior_gradient(params)
        Return the derivative of `log_prior`, which is otherwise taken numerically.
    initial(data, rng)
        Return a random start. With it, `start` may be left out, and the best of many runs is returned.
    n_observations(data)
        Return the n of BIC.
    score_covariance(params, data)
        For Louis' formula: return the covariance, given the data, of the flattened complete-data score.
    row_log_likelihoods(params, data)
        For sandwich errors: return the log-likelihood of each independent unit.
    simulate(params, data, rng)
        For the parametric bootstrap: return new data like `data`, drawn from the model.
    resample(data, rng)
        For the nonparametric bootstrap: return the independent units of `data`, drawn with replacement.
    exact_log_likelihood(params, data)
        For `emkit.check` of a variational model on small data: return what the bound must stay under.
    """

    parameters: Mapping[str, Constraint] = {}
    exact_m_step: bool | None = None
    precision: float = 1e-9
    smooth: bool = True
    variational: bool = False
    ascends: bool = True
    overshoots: bool = False
    trusted: bool = False
    wanted_finite: tuple[str, ...] = ()
    handicap: float = 0.0
    reported: Callable[[Params, Params | None], Params] | None = None
    remedy: str = "Use fewer components, a simpler structure, or a prior."

    def log_prior(self, params: Params) -> float:
        """The log-density of a prior, which makes the fit a posterior mode.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        float
            The log-density, up to a constant. By default, 0.
        """
        return 0.0

    def blocks(self, data: Any, n_rows: int) -> Iterator[tuple[Any, Array | float]]:
        """Split the data, to bound the memory that the rows' scores take.

        Parameters
        ----------
        data : object
            The data, as the E-step takes them.
        n_rows : int
            About how many rows a block should have.

        Yields
        ------
        block
            object: A part of the data. By default, all of them.
        weights
            ndarray or float: The weight of each independent unit in it.
        """
        yield data, 1.0

    def align(self, params: Params, reference: Params) -> Params:
        """Undo label switching, for the bootstrap.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        reference : dict
            The parameters of the fit to resemble.

        Returns
        -------
        dict
            The same fit, with its components in the order of those of `reference`.
        """
        return params

    def collapse(self, params: Params, stats: Any, data: Any) -> str | None:
        """Say whether the likelihood is high only because something has collapsed. Such a fit never wins.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.
        data : object
            The data, as the E-step takes them.

        Returns
        -------
        str or None
            A sentence on what has collapsed, or None if the fit is sound.
        """
        return None

    def spurious(self, params: Params, stats: Any, data: Any) -> bool:
        """Say whether the search is to pass over this fit.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.
        data : object
            The data, as the E-step takes them.

        Returns
        -------
        bool
            By default, whether it has collapsed.
        """
        return self.collapse(params, stats, data) is not None

    def gain_from_ties(self, params: Params, stats: Any) -> float:
        """The log-likelihood that is owed to variances too small for rounded data. It counts in no comparison."""
        return 0.0

    def nudges(self, params: Params, stats: Any, data: Any) -> Iterator[tuple[str, Params]]:
        """Look for signs of a saddle, such as equal components.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.
        data : object
            The data, as the E-step takes them.

        Yields
        ------
        sign
            str: A sentence on what was seen.
        start
            dict: Parameters from which EM would leave the saddle.
        """
        return iter(())

    def escapes(self, params: Params, stats: Any) -> Iterator[Escape]:
        """Look for directions in which parameters may be diverging, as under perfect separation.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.

        Yields
        ------
        Escape
            A parameter, and a direction in it to be tested.
        """
        return iter(())

    def unremarkable_boundaries(self, data: Any) -> tuple[str, ...]:
        """Name the parameters that end on their boundary for any such data, and so do not make that the verdict.

        Parameters
        ----------
        data : object
            The data, as the E-step takes them.

        Returns
        -------
        tuple of str
            Their names.
        """
        return ()

    def shorten(self, previous: Params, params: Params) -> Params | None:
        """Halve an M-step that has overshot, as a Newton step can. It is called when the objective has fallen.

        Parameters
        ----------
        previous : dict
            The parameters before the step.
        params : dict
            The parameters, by name.

        Returns
        -------
        dict or None
            Parameters half way between the two, or None if the M-step cannot overshoot.
        """
        return None

    def step_metric(self, params: Params) -> Metric:
        """Say how to measure a step, for parameters whose constraint does not know their scale.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        dict
            By parameter, a linear function that frees a change in it of its units.
        """
        return {}

    def defines(self, method: str) -> bool:
        """Say whether the model has its own version of an optional method.

        Parameters
        ----------
        method : str
            The method's name.

        Returns
        -------
        bool
            False if the method is absent, None, or the default of `Model`.
        """
        own = getattr(self, method, None)
        return own is not None and getattr(own, "__func__", own) is not getattr(Model, method, None)
