"""The state-space estimators: the general one, structural time series, and dynamic factors."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from emkit.data import Rows
from emkit.data.cells.missing import MissingSetting
from emkit.encoding import Observations
from emkit.encoding.time.finding import Timing
from emkit.engine import MAX_ITER
from emkit.estimator import AnyFitted, ModelSpec
from emkit.models.state_space.base import StateSpaceEstimator
from emkit.models.state_space.encoding import SeriesEncoding
from emkit.models.state_space.forms.factors import factor_form
from emkit.models.state_space.forms.form import Form
from emkit.models.state_space.forms.general import general_form
from emkit.models.state_space.forms.structural import is_diffuse, require_open_days, structural_form
from emkit.models.state_space.selection import SeriesSelection, StructuralSelection
from emkit.models.state_space.view import DynamicFactorView, SeriesView, StructuralView

_FLAGS = ("group", "formula", "drop-incomplete", "initial")
_spec = partial(
    ModelSpec,
    unit="sequence",
    takes=("sample_weight", "groups", "lengths"),
    refusals={"labels": "The states of a state-space model are continuous, and take no labels. Use HMM for classes."},
    view=SeriesView,
    selection=SeriesSelection,
    scikit_tags=("allow_nan",),
)


@dataclass(eq=False, repr=False)
class StateSpace(StateSpaceEstimator):
    """A linear-Gaussian state-space model, of which any entries may be fixed. Cells may be missing.

    ::

        y[t]     = loadings @ x[t] + offsets + coefficients @ w[t] + N(0, diag(noise_variances))
        x[t + 1] = transition @ x[t] + drift + N(0, state_covariance)

    X is one sequence or several, marked and put in order of time as for an HMM.

    Parameters
    ----------
    n_components : int
        The number of states.
    fixed : dict, optional
        Parameters to hold, with NaN for each entry that is free. If it names none of loadings, transition and
        state_covariance, the states are identified by a state_covariance of I and zeros above the loadings' diagonal.
    initial : "auto", "stationary", "diffuse", "estimated", a list of those by state, or a dict
        The first state. A dict gives its "mean" and "covariance". "auto" is stationary, but diffuse for the states
        that follow a fixed unit root, or estimated if those have only free loadings.
    intercept : bool or "auto"
        Whether there are offsets. "auto" leaves them out only for centred series without regressors.
    drift : bool
        Whether the states have intercepts.
    formula : str, optional
        The regressors w, as in "~ x + C(day)". With a response, that is the only series.
    missing : {"raise", "drop"}
        Whether a row that has values and lacks a regressor is refused, or taken as a step that was not observed.
    start : dict of some or all parameters
    n_init, max_iter, tol, accelerate, weight_type, warm_start, missing_values, random_state, n_jobs, verbose
        As in GaussianMixture.

    Attributes
    ----------
    params_ : dict
        Those above that the model has, and any initial_mean and initial_covariance.
    log_likelihood_, n_parameters_, converged_, history_
        As for every model.

    References
    ----------
    Shumway, R. H. and Stoffer, D. S. (1982). An approach to time series smoothing and forecasting using the EM
    algorithm. Journal of Time Series Analysis, 3, 253-264.

    Durbin, J. and Koopman, S. J. (2012). Time Series Analysis by State Space Methods. Oxford University Press.

    Examples
    --------
    >>> import numpy as np, emkit as em
    >>> rng = np.random.default_rng(0)
    >>> walk = np.cumsum(rng.normal(0.5, 0.2, 400))
    >>> X = walk[:, None] + [0, 3] + rng.normal(size=(400, 2))
    >>> model = em.StateSpace(1, drift=True, fixed={"transition": 1, "loadings": 1}).fit(X)
    >>> model.params_["drift"].round(1), model.params_["offsets"].round()
    (array([0.5]), array([0., 3.]))
    """

    n_components: int = 1
    _: KW_ONLY
    fixed: Mapping[str, Any] | None = None
    initial: Any = "auto"
    intercept: bool | str = "auto"
    drift: bool = False
    formula: str | None = None
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Mapping[str, Any] | None = None
    weight_type: str = "auto"
    warm_start: bool = False
    missing: str = "raise"
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    spec = _spec(name="StateSpace", flags=_FLAGS, usual_sizes="1-3")

    def _form(self, encoding: SeriesEncoding) -> Form:
        return general_form(encoding, self.get_params())


@dataclass(eq=False, repr=False)
class StructuralSeries(StateSpaceEstimator):
    """One series as the sum of a trend, seasons, regressors and noise. The trend and the seasons change at random.

    Parameters
    ----------
    trend : {"level", "linear"}
        A level that is a random walk, or one that also has a slope which is.
    period : number or list of numbers, optional
        The steps in each seasonal cycle, such as 12 or [7, 365.25]. On trading days, a week is 5.
    harmonics : int or list of int, optional
        The waves that make up each season. By default it can take any shape.
    formula : str, optional
        The series and its regressors, as in "log(sales) ~ price + holiday".
    initial : "diffuse", "estimated" or a dict
        The first state. A dict gives its "mean" and "covariance".
    fixed : dict, optional
        Parameters to hold. With {"level_variance": 0}, a linear trend is smooth.
    start, missing
        As in StateSpace.
    n_init, max_iter, tol, accelerate, weight_type, warm_start, missing_values, random_state, n_jobs, verbose
        As in GaussianMixture.

    Attributes
    ----------
    params_ : dict
        observation_variance, level_variance, and any slope_variance, seasonal_variance, coefficients and initial_mean.
    log_likelihood_, n_parameters_, converged_, history_
        As for every model.

    References
    ----------
    Harvey, A. C. (1989). Forecasting, Structural Time Series Models and the Kalman Filter. Cambridge University Press.

    Examples
    --------
    >>> import numpy as np, emkit as em
    >>> t = np.arange(48)
    >>> y = t + np.tile([6, 0, -6, 0], 12) + np.random.default_rng(0).normal(0, 0.1, 48)
    >>> em.StructuralSeries("linear", period=4).fit(y).forecast(y, 4).mean.round().ravel()
    array([54., 49., 44., 51.])
    """

    trend: str = "level"
    _: KW_ONLY
    period: float | Sequence[float] | None = None
    harmonics: int | Sequence[int] | None = None
    formula: str | None = None
    initial: Any = "diffuse"
    fixed: Mapping[str, Any] | None = None
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Mapping[str, Any] | None = None
    weight_type: str = "auto"
    warm_start: bool = False
    missing: str = "raise"
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    spec = _spec(
        name="StructuralSeries",
        view=StructuralView,
        selection=StructuralSelection,
        flags=(*_FLAGS, "trend", "period", "harmonics"),
    )

    def _timing(self) -> Timing:
        return Timing(seasonal=self.period is not None)

    def _form(self, encoding: SeriesEncoding) -> Form:
        return structural_form(encoding, self.get_params())

    def _check(self, fitted: AnyFitted, data: Rows, observed: Observations) -> None:
        require_open_days(self.period, fitted.encoding.timing.calendar)
        super()._check(fitted, data, observed)

    def _centres_covariates(self) -> bool:
        return is_diffuse(self.initial)


@dataclass(eq=False, repr=False)
class DynamicFactors(StateSpaceEstimator):
    """Many series that follow a few common factors, each with noise of its own. Cells may be missing.

    The factors' disturbances are standard normal, and the loadings have zeros above their diagonal.

    Parameters
    ----------
    n_components : int
        The number of factors.
    dynamics : {"stationary", "random_walk"}
        A vector autoregression, or common trends.
    ar_order : int
        The lags of the autoregression.
    initial : str, list or dict
        As in StateSpace. By default, random walks start from N(0, 6 I).
    fixed : dict, optional
        Parameters to hold, with NaN for each entry that is free. Fixed loadings take the place of the usual zeros.
    intercept, formula, start, missing
        As in StateSpace.
    n_init, max_iter, tol, accelerate, weight_type, warm_start, missing_values, random_state, n_jobs, verbose
        As in GaussianMixture.

    Attributes
    ----------
    params_ : dict
        loadings, noise_variances, and any transition (factors x lagged factors), offsets and coefficients.
    log_likelihood_, n_parameters_, converged_, history_
        As for every model.

    References
    ----------
    Banbura, M. and Modugno, M. (2014). Maximum likelihood estimation of factor models on datasets with arbitrary
    pattern of missing data. Journal of Applied Econometrics, 29, 133-160.

    Zuur, A. F., Fryer, R. J., Jolliffe, I. T., Dekker, R. and Beukema, J. J. (2003). Estimating common trends in
    multivariate time series using dynamic factor analysis. Environmetrics, 14, 665-685.

    Examples
    --------
    >>> import numpy as np, emkit as em
    >>> rng = np.random.default_rng(0)
    >>> X = np.cumsum(rng.normal(size=(2000, 1)), axis=0) * [3, 2, -1] + rng.normal(size=(2000, 3))
    >>> em.DynamicFactors(1, dynamics="random_walk").fit(X).params_["loadings"].round().ravel()
    array([ 3.,  2., -1.])
    """

    n_components: int = 1
    _: KW_ONLY
    dynamics: str = "stationary"
    ar_order: int = 1
    initial: Any = "auto"
    intercept: bool | str = "auto"
    formula: str | None = None
    fixed: Mapping[str, Any] | None = None
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Mapping[str, Any] | None = None
    weight_type: str = "auto"
    warm_start: bool = False
    missing: str = "raise"
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    spec = _spec(
        name="DynamicFactors", view=DynamicFactorView, flags=(*_FLAGS, "dynamics", "ar-order"), usual_sizes="1-3"
    )

    def _form(self, encoding: SeriesEncoding) -> Form:
        return factor_form(encoding, self.get_params())
