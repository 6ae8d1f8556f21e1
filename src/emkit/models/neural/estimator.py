"""The estimators with a network in their bound."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array
from emkit.data import Rows, as_table
from emkit.data.cells.missing import MissingSetting
from emkit.data.out_of_core import is_streamed
from emkit.encoding import Encoded, FamilyEncoding, Observations, by_family_setting, planning
from emkit.engine import MAX_ITER, Problem, Settings
from emkit.errors import CannotFitError, InputError
from emkit.estimator import AnyFitted, Estimator, ModelSpec, out_of_core, refusing
from emkit.families import Family
from emkit.families.gaussian.rounding import rounding_variances
from emkit.models.neural.autoencoder import IN_USE, Autoencoder
from emkit.models.neural.cells import moments
from emkit.models.neural.diffusion import DiffusionModel
from emkit.models.neural.model import N_DRAWS, Figures
from emkit.models.neural.networks import is_available, require_torch
from emkit.models.neural.training import FEWEST_ROWS
from emkit.models.neural.view import AutoencoderView, DiffusionView
from emkit.selection.held_out import HeldOutSelection
from emkit.tensors import to_host

MOST_LATENT = 100
MOST_LAYERS = 100
MOST_DRAWS = 100_000

_NO_ERRORS = (
    "A network's weights are not identified, and so have no standard errors, intervals or information criteria. "
    "Use FactorAnalysis or a mixture for those, and select(criterion='cv') to compare."
)
_NO_CLASSES = "A network has no components, and so takes neither groups nor labels. Use Mixture."
_SETTLED = "The bound has stopped rising, as far as the held-out rows allow. Another seed may end a little higher."
_NOT_SETTINGS = {
    "fixed": "A network's weights mean nothing one by one, so none can be fixed. Use FactorAnalysis or a mixture.",
    "n_init": "A network is trained once. Use select(estimator, X, random_state=range(5)) for the best of several.",
}
_SHARED_SPEC: dict[str, Any] = {
    "objective": "bound",
    "takes": ("sample_weight",),
    "refusals": {
        "labels": _NO_CLASSES,
        "groups": _NO_CLASSES,
        "stream": "A network is trained on rows in memory. Use a sample of them, or em.read(path).",
    },
    "lacks": dict.fromkeys(("aic", "bic", "information", "standard_errors", "conf_int", "wald_test"), _NO_ERRORS),
    "selection": HeldOutSelection,
    "scikit_tags": ("allow_nan",),
}


class NeuralEstimator(Estimator):
    hidden: Sequence[int]
    device: str | None

    def _observe(self, X: Any, given: Mapping[str, Any], again: bool = False) -> Observations:
        """The rows are read here, whatever the device."""
        require_torch()
        if is_streamed(X):
            raise InputError(self.spec.refusals["stream"])
        if not again and not is_available(self._device()):
            raise InputError(f"device={self.device!r} needs a GPU, and a build of PyTorch that can use it.")
        reader = self if again else self._with(device=None)
        return out_of_core.observe(reader, to_host(X), self.spec.accepted(given), again)

    def _device(self) -> str:
        return out_of_core.gpu_named(self.device) or "cpu"

    def _layers(self) -> tuple[int, ...]:
        if not isinstance(self.hidden, tuple | list) or len(self.hidden) > MOST_LAYERS:
            raise InputError(
                f"hidden must be the widths of up to {MOST_LAYERS} layers, as in (64, 64), but is {self.hidden!r:.60}."
            )
        return tuple(settings.whole("Each entry of hidden", width, 1) for width in self.hidden)

    def _columns_wanted(self, names: list[str]) -> list[str] | None:
        return planning.wanted_columns(self.family, None, names)

    def _encode(self, observed: Observations) -> Encoded:
        """A continuous column's centre and spread become its mean and deviation, with what its rounding adds."""
        known = {"family": self.family or "gaussian", "covariance_type": "diag", "n_jobs": self.n_jobs}
        encoding, rows = by_family_setting(observed, 1, known, None)
        family = encoding.bound(1, {})
        means, variances = moments(rows.points, rows.weight_of_each)
        variances += rounding_variances(encoding.columns)
        columns = [
            replace(own, centre=means[j], spread=np.sqrt(variances[j])) if family.family_of(j).continuous else own
            for j, own in enumerate(encoding.columns)
        ]
        return replace(encoding, columns=columns, extras={"gaps": rows.gaps}), rows

    def _check(self, fitted: AnyFitted, data: Rows, observed: Observations) -> None:
        fitted.encoding.require_suitable(fitted.model, data, observed.table)
        n_rows = int(np.count_nonzero(data.weight_of_each * data.informative))
        if n_rows < 2 or (n_rows if fitted.model.continuous.any() else max(data.n, n_rows)) < FEWEST_ROWS:
            raise CannotFitError(
                f"A network needs {FEWEST_ROWS} rows or more, to hold some out, but there are {n_rows} sample(s)."
            )

    def _rules(self, rules: Settings, model: Any, data: Any) -> Settings:
        return replace(rules, accelerate=False)

    def _conclude(self, fitted: AnyFitted) -> AnyFitted:
        assert fitted.result is not None
        figures = fitted.result.attached().state.stats.figures
        result = fitted.result.without_information(_NO_ERRORS, _SETTLED)
        result = replace(result, inference=replace(result.inference, cautions=fitted.result.cautions()))
        return replace(fitted, result=result, facts={"figures": figures})

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        fitted = self._rebuilt(FamilyEncoding.restored(saved, own), saved["params"])
        shapes = fitted.model.figure_shapes()
        figures = {name: np.array(saved["figures"][name], float).reshape(shape) for name, shape in shapes.items()}
        if saved["record"] is None or not (fitted.model.scales > 1e-130).all():
            raise InputError("the fit has no record, or a column has no spread")
        return replace(fitted, facts={"figures": figures})

    @property
    def _figures(self) -> Figures:
        return self._fitted.facts["figures"]

    def _scored(self, rows: Rows, n_draws: int = N_DRAWS) -> tuple[Array, Array]:
        model = self._fitted.model
        return model.estimated(model.scores, self._fitted.params, rows, n_draws)

    def _log_likelihood(self, problem: Problem, new: bool = True) -> float:
        return float(problem.data.weight_of_each @ self._scored(problem.data)[0])

    def score_samples(self, X: Any, *, n_draws: int = N_DRAWS, return_error: bool = False) -> Any:
        """Estimate the log-density of each row's known cells: by importance sampling, or for a diffusion by its bound.

        Either errs on the low side. A row has the same score in every call.

        Parameters
        ----------
        X : array or data frame
        n_draws : int
            For each row.
        return_error : bool
            Whether to return each score's Monte Carlo standard error too.

        Returns
        -------
        array, or a pair of them
        """
        n_draws = settings.whole("n_draws", n_draws, 8, MOST_DRAWS)
        scores, errors = self._scored(self._fitted.rows(self._table(X)), n_draws)
        return (scores, errors) if settings.switch("return_error", return_error) else scores

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the mean of `score_samples`.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        problem, _ = self._new_problem(X, {"sample_weight": sample_weight})
        return self._log_likelihood(problem) / problem.n

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draw new rows.

        Parameters
        ----------
        n_samples : int
        random_state : int or generator, optional
            Without it, each call gives fresh rows.

        Returns
        -------
        array, or a data frame if there are named categories
        """
        fitted = self._fitted
        n_rows = limits.count("n_samples", n_samples, self.n_features_in_)
        return fitted.encoding.as_data(Rows(fitted.model.sample(fitted.params, n_rows, self._generator(random_state))))

    def impute(self, X: Any, *, draw: bool = False, random_state: Any = None) -> Any:
        """Replace each missing value, given the rest of its row.

        Parameters
        ----------
        X : array or data frame
        draw : bool
            Whether to draw at random, rather than take the mean or the likeliest level. The draws take the network
            as known, so for pooled standard errors use `emkit.impute`.
        random_state : int or generator, optional

        Returns
        -------
        A copy of X, of the same type
        """
        fitted = self._fitted
        table = self._table(X)
        rng = self._generator(random_state) if settings.switch("draw", draw) else None
        rows = fitted.rows(table)
        values = rows.numbers.copy()
        gaps = np.isnan(values)
        if len(at := np.flatnonzero(gaps.any(axis=1))):
            values[at] = np.where(gaps[at], fitted.model.completed(fitted.params, rows[at], rng), values[at])
        return fitted.encoding.filled(X, table, values)

    @property
    def lower_bound_(self) -> float:
        """The total over all the rows of the fit, including those held out."""
        return float(self._result.history[-1])

    @property
    def held_out_bound_(self) -> float:
        """The mean bound of the rows that were held out of training. A linear autoencoder holds none out."""
        return float(self._figures["bound"][0]) if self._fitted.model.can_memorise else math.nan


@refusing(**_NOT_SETTINGS)
@dataclass(eq=False, repr=False)
class VariationalAutoencoder(NeuralEstimator):
    """Factor analysis with a network from the factors to the columns, and another for the E-step. Cells may be missing.

    It needs the extra `emkit[torch]`.

    Parameters
    ----------
    n_components : int
        The number of latent dimensions. Those that the data do not need fall out of use.
    family : str or dict
        "gaussian", "poisson", "negative_binomial", "bernoulli" or "categorical"; one for each column; or "auto".
    hidden : tuple of int
        The widths of each network's layers. With (), the decoder is linear.
    max_iter : int
        An iteration is up to 100 gradient steps, each on 256 rows.
    tol : "auto" or float
        The least gain in the bound per row that counts as progress. "auto" is 0.002, and 0 never stops.
    start : dict, optional
        Some or all of another fit's `params_`.
    device : None, "cpu", "cuda" or such as "cuda:1"
    n_jobs : int, optional
        The threads that score rows. Gradient steps take one.
    warm_start, missing_values, random_state, verbose
        As in GaussianMixture.

    Attributes
    ----------
    lower_bound_ : float
        The total over the rows of the fit: `reconstruction_` less `divergence_`.
    kl_gap_, held_out_bound_ : float
        For each held-out row: how far the bound is under the log-likelihood, and the bound.
    active_dimensions_ : array
        The latent dimensions that are in use.
    params_ : dict
        The networks' weights, for standardised columns.
    converged_, history_, n_iter_
        As for every model.

    References
    ----------
    Kingma, D. P. and Welling, M. (2014). Auto-encoding variational Bayes. ICLR.

    Burda, Y., Grosse, R. and Salakhutdinov, R. (2016). Importance weighted autoencoders. ICLR.
    """

    n_components: int = 2
    family: Any = "gaussian"
    _: KW_ONLY
    hidden: Sequence[int] = (64, 64)
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    start: Mapping[str, Any] | None = None
    warm_start: bool = False
    device: str | None = None
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    spec = ModelSpec(
        name="VariationalAutoencoder",
        view=AutoencoderView,
        scores="importance bound",
        scikit_role="transformer",
        flags=("family", "hidden", "device"),
        usual_sizes="2",
        **_SHARED_SPEC,
    )

    def _build(self, encoding: FamilyEncoding) -> Autoencoder:
        q = settings.whole("n_components", self.n_components, 1, MOST_LATENT)
        gaps = bool(encoding.extras["gaps"])
        return Autoencoder(encoding.bound(1, {}), q, self._layers(), gaps, self._device(), settings.jobs(self.n_jobs))

    @property
    def _n_features_out(self) -> int:
        return self._fitted.model.n_latent

    def transform(self, X: Any) -> Array:
        """Place each row in the latent space: at the encoder's mean or, if it has gaps, at its posterior's mode.

        Parameters
        ----------
        X : array or data frame

        Returns
        -------
        array, rows x n_components
        """
        return self._fitted.model.embedded(self._fitted.params, self._fitted.rows(self._table(X)))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the model, and place its rows in the latent space.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        array, rows x n_components
        """
        return self.fit(X, y, sample_weight).transform(X)

    def inverse_transform(self, X: Any) -> Any:
        """Decode latent points to each column's mean, or to its likeliest level.

        Parameters
        ----------
        X : array, rows x n_components

        Returns
        -------
        array, or a data frame if there are named categories
        """
        fitted = self._fitted
        points = as_table(X).complete_numbers().values
        if points.shape[1] != fitted.model.n_latent:
            raise InputError(f"X must have the {fitted.model.n_latent} latent dimensions, but has {points.shape[1]}.")
        return fitted.encoding.as_data(Rows(fitted.model.decoded(fitted.params, points)))

    @property
    def divergence_(self) -> float:
        """The bound's penalty: the total divergence of q from the prior."""
        return float(self._result.n_of_bic * self._figures["divergences"].sum())

    @property
    def reconstruction_(self) -> float:
        """The bound's other part: the total of the mean, under q, of the log-density given the latent point."""
        return self.lower_bound_ + self.divergence_

    @property
    def kl_gap_(self) -> float:
        """The mean divergence of q from the posterior on held-out rows: their `score_samples` less their bound."""
        return float(self._figures["kl_gap"][0])

    @property
    def active_dimensions_(self) -> Array:
        """Those whose posterior mean has a variance over the rows of more than 0.01."""
        return np.flatnonzero(self._figures["activity"] > IN_USE)

    @property
    def noise_variance_(self) -> Array:
        """Each Gaussian column's variance given the latent point, in its own units. Other columns have NaN."""
        fitted = self._fitted
        variances = np.full(fitted.encoding.n_features, np.nan)
        variances[fitted.encoding.positions] = fitted.model.noise_variances(fitted.params)
        return variances


@refusing(**_NOT_SETTINGS)
@dataclass(eq=False, repr=False)
class Diffusion(NeuralEstimator):
    """A density for continuous columns, by a network that takes the noise out of rows. Cells may be missing.

    It is trained on the variational bound itself, and needs the extra `emkit[torch]`.

    Parameters
    ----------
    hidden : tuple of int
        The widths of the network's layers.
    max_iter, tol, start, device, n_jobs
        As in VariationalAutoencoder.
    warm_start, missing_values, random_state, verbose
        As in GaussianMixture.

    Attributes
    ----------
    lower_bound_ : float
        The total over the rows of the fit.
    held_out_bound_ : float
        The mean over the rows that were held out of training.
    params_ : dict
        The network's weights, for standardised columns.
    converged_, history_, n_iter_
        As for every model.

    References
    ----------
    Kingma, D. P., Salimans, T., Poole, B. and Ho, J. (2021). Variational diffusion models. NeurIPS.

    Lu, C., Zhou, Y., Bao, F., Chen, J., Li, C. and Zhu, J. (2022). DPM-Solver++: fast solver for guided sampling of
    diffusion probabilistic models. arXiv:2211.01095.
    """

    hidden: Sequence[int] = (128, 128)
    _: KW_ONLY
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    start: Mapping[str, Any] | None = None
    warm_start: bool = False
    device: str | None = None
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    spec = ModelSpec(
        name="Diffusion", view=DiffusionView, scores="lower bound", flags=("hidden", "device"), **_SHARED_SPEC
    )

    def _build(self, encoding: FamilyEncoding) -> DiffusionModel:
        return DiffusionModel(encoding.bound(1, {}), self._layers(), self._device(), settings.jobs(self.n_jobs))
