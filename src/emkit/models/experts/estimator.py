"""The estimator for mixtures of regressions and of experts."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from emkit import settings
from emkit.arrays import Array, Params
from emkit.data import Rows, Table, read_weights
from emkit.data.cells.missing import MissingSetting
from emkit.data.formulas import Formulas
from emkit.data.out_of_core import is_elsewhere
from emkit.encoding import Encoded, FamilyEncoding, Observations, Sequenced, by_family_setting, planning, responses
from emkit.engine import MAX_ITER, Model
from emkit.errors import InputError
from emkit.estimator import AnyFitted, Estimator, ModelSpec, a_number, by_component, reading, row_by_row
from emkit.families import Family
from emkit.models.components import attributes, estimation
from emkit.models.components.selection import ComponentSelection
from emkit.models.experts import predictive, tables
from emkit.models.experts.view import ExpertsView
from emkit.models.mixture import assembly, predicting
from emkit.models.mixture.classes.classification import classification
from emkit.models.survival import curves


def _by_level(estimator: Any, asked: Mapping[str, Any]) -> Array:
    return np.empty((0, len(estimator._fitted.encoding.columns[0].levels)))


def _a_response(estimator: Any, asked: Mapping[str, Any]) -> Array:
    return np.empty(0, object if estimator._fitted.model.family.name == "categorical" else float)


def _by_expert(estimator: Any, asked: Mapping[str, Any]) -> Array:
    model = estimator._fitted.model
    levels = _by_level(estimator, asked).shape[1:] if model.family.name == "categorical" else ()
    return np.empty((0, model.n_components, *levels))


def _by_probability(estimator: Any, asked: Mapping[str, Any]) -> Array:
    return np.empty((0, *np.shape(asked.get("probabilities", range(3)))))


@dataclass(eq=False, repr=False)
class MixtureOfExperts(Estimator):
    """A mixture of regressions, whose weights may depend on the inputs through a gate.

    Give a `formula` and fit a data frame, or leave it out and call `fit(X, y)` as for any scikit-learn regressor.

    Parameters
    ----------
    n_components : int, or a tuple such as (2, 2) for a tree of gates with these numbers of branches
    formula : such as "y ~ x + C(g) + offset(log(t))". Terms after a "|" are for the extra zeros.
    family : "gaussian", "t", "poisson", "negative_binomial", "binomial", "bernoulli", "categorical", "lognormal",
        "weibull", "exponential", "gamma", a count family after "zero_inflated_", or such a Family
    gate : None for constant weights, terms such as "~ x", or True for the experts' own predictors
        A tree always has a gate, and so takes None as True.
    cure : terms such as "~ x" or "~ 1", optional
        For survival times: a share never fails, and these are the predictors of its log-odds.
    shared : terms whose coefficients are the same in all components, and perhaps "scales", "sizes" or "df"
    ridge : float
        The precision of a normal prior on every slope, for standardised predictors and responses.
    fit_intercept, offset
        Without a formula: whether to add an intercept, and the name or position of a column that is an offset.
    n_init, max_iter, tol, accelerate, start, fixed, assignment, weight_type, warm_start, random_state, n_jobs, verbose
        As in GaussianMixture.
    missing : {"raise", "drop"}
        Whether a row that lacks a covariate or the response is refused, or left out. `n_dropped_` counts those.
    missing_values : list or dict, optional
        Codes that stand for a gap, as in GaussianMixture.

    Attributes
    ----------
    params_ : dict
        The weights or the gate's coefficients, the experts' coefficients, and any scales, sizes or df.
    coefficients_ : array, components x predictors
    columns_ : dict
        The predictors that each parameter is for.
    weights_ : array
    log_likelihood_, n_parameters_, converged_, history_
        As for every model.

    References
    ----------
    Jacobs, R. A., Jordan, M. I., Nowlan, S. J. and Hinton, G. E. (1991). Adaptive mixtures of local experts. Neural
    Computation, 3, 79-87.

    Jordan, M. I. and Jacobs, R. A. (1994). Hierarchical mixtures of experts and the EM algorithm. Neural Computation,
    6, 181-214.

    Examples
    --------
    >>> import numpy as np, emkit as em
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(0, 10, 400)
    >>> y = np.where(rng.random(400) < 0.5, 2 * x, 20 - x) + rng.normal(0, 0.1, 400)
    >>> em.MixtureOfExperts(2, formula="y ~ x").fit({"x": x, "y": y}).coefficients_.round(1) + 0
    array([[ 0.,  2.],
           [20., -1.]])
    """

    n_components: int | tuple[int, ...] = 1
    formula: str | None = None
    family: Any = "gaussian"
    gate: str | bool | None = None
    _: KW_ONLY
    cure: str | None = None
    shared: Sequence[str] | None = None
    ridge: float = 0.0
    fit_intercept: bool = True
    offset: str | int | None = None
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Any = None
    fixed: Mapping[str, Any] | None = None
    assignment: str = "soft"
    weight_type: str = "auto"
    warm_start: bool = False
    missing: str = "raise"
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    spec = ModelSpec(
        name="MixtureOfExperts",
        takes=("y", "sample_weight", "labels", "groups"),
        view=ExpertsView,
        selection=ComponentSelection,
        scikit_role="regressor",
        flags=("family", "group", "formula", "gate", "cure", "shared", "ridge", "drop-incomplete"),
        usual_sizes="1-5",
    )

    profile = attributes.profile
    classification = classification
    cdf = curves.cdf
    survival = curves.survival
    quantile = curves.quantile
    weights_ = property(attributes.weights)
    label_names_ = property(attributes.label_names)
    family_ = property(attributes.family)
    columns_ = property(attributes.columns)
    levels_ = property(attributes.levels)

    def _formulas(self, names: Sequence[str]) -> Formulas:
        return tables.formulas_of(self.get_params(), names)

    def _columns_wanted(self, names: list[str]) -> list[str] | None:
        return planning.wanted_columns(self.family, self._formulas(names), names)

    def _arranged(self, X: Any, given: Mapping[str, Any]) -> Sequenced:
        table = tables.for_fit(X, given.get("y"), given.get("groups"), self.get_params())
        return self._complete(reading.in_groups(X, table, given.get("groups")))

    def _read(self, X: Any, given: Mapping[str, Any]) -> Observations:
        return replace(super()._read(X, given), named=tables.is_named(X))

    def _encode(self, observed: Observations) -> Encoded:
        k = math.prod(settings.branching(self.n_components))
        encoding, rows = by_family_setting(observed, k, self.get_params(), self._formulas(observed.table.names or []))
        return self._for_predictions(encoding), rows

    def _for_predictions(self, encoding: FamilyEncoding) -> FamilyEncoding:
        numbers_columns = not encoding.named and self.formula is not None
        return replace(encoding, predicts_response=True, numbers_columns=numbers_columns)

    def _build(self, encoding: FamilyEncoding) -> Model:
        known = self.get_params()
        family = encoding.bound(math.prod(settings.branching(self.n_components)), known)
        return assembly.build(encoding, family, estimation.family_params(self.fixed, family, "fixed"), known)

    def _check(self, fitted: AnyFitted, data: Rows, observed: Observations) -> None:
        estimation.check(fitted, data, observed)
        responses.require_known(data, observed.table)
        if self.cure is not None and not observed.out_of_core and (data.upper is None or data.upper.max() < np.inf):
            raise InputError("cure needs some right-censored times, as in 'Surv(time, event) ~ x', and there are none.")

    def _start(self, fitted: AnyFitted, data: Rows, observed: Observations, rng: np.random.Generator) -> Params:
        return assembly.start(fitted, data, observed)

    def _conclude(self, fitted: AnyFitted) -> AnyFitted:
        return assembly.with_shares(fitted)

    def _describe(self) -> dict[str, Any]:
        return super()._describe() | {"named": self._fitted.encoding.named}

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        encoding = estimation.restored_encoding(saved, own, self.n_components, self._formulas(saved["names"] or []))
        encoding = self._for_predictions(replace(encoding, named=bool(saved["named"])))
        return assembly.with_shares(self._rebuilt(encoding, saved["params"]), saved)

    def _arranged_again(self, X: Any, given: Mapping[str, Any]) -> Sequenced:
        table = tables.with_response(self._fitted, X, given.get("y"))
        return self._complete(reading.in_groups_again(self._fitted.encoding, X, table, given.get("groups")), again=True)

    def _covariates(self, given: Any) -> Table:
        return tables.inputs(self._fitted, given)

    def _predictive(self, function: Callable[..., Array], X: Any, *more: Any) -> Array:
        fitted = self._fitted
        sequenced = self._complete(Sequenced(tables.inputs(fitted, X)), again=True)
        rows = fitted.encoding.unobserved(sequenced.table)
        return sequenced.restored(function(fitted.model, fitted.params, rows, *more))

    def _as_response(self, values: Array) -> Array:
        levels = self._fitted.encoding.columns[0].levels
        return Table(values[:, None], levels={0: list(levels)}).cells(0) if levels else values

    @row_by_row(_a_response)
    def predict(self, X: Any) -> Array:
        """Predict the mean response, or for the categorical family the most probable level.

        Parameters
        ----------
        X : array or data frame
            The inputs.

        Returns
        -------
        array
        """
        means = self._predictive(predictive.mean, X)
        return (
            means
            if means.ndim == 1
            else self._as_response(np.where(np.isnan(means[:, 0]), np.nan, means.argmax(axis=1)))
        )

    @row_by_row(_by_expert)
    def predict_experts(self, X: Any) -> Array:
        """Predict each expert's own mean.

        Parameters
        ----------
        X : array or data frame
            The inputs.

        Returns
        -------
        array, rows x components
            For the categorical family, a last axis has the levels.
        """
        return self._predictive(predictive.expert_means, X)

    @row_by_row(_by_probability)
    def predict_quantiles(self, X: Any, probabilities: Any = (0.025, 0.5, 0.975)) -> Array:
        """Predict quantiles of the response, with the parameters taken as known.

        Parameters
        ----------
        X : array or data frame
            The inputs.
        probabilities : float or list of float

        Returns
        -------
        array, rows x probabilities
        """
        levels = curves.as_probabilities(probabilities)
        return self._predictive(predictive.quantiles, X, levels.ravel()).reshape(-1, *levels.shape)

    @row_by_row(_by_level)
    def level_probabilities(self, X: Any) -> Array:
        """Predict the probability of each of the `levels_`, for the categorical and bernoulli families.

        Parameters
        ----------
        X : array or data frame
            The inputs.

        Returns
        -------
        array, rows x levels
        """
        if not self._fitted.encoding.columns[0].levels:
            raise InputError("level_probabilities is for the categorical and bernoulli families. Use predict.")
        means = self._predictive(predictive.mean, X)
        return np.c_[1 - means, means] if means.ndim == 1 else means

    @row_by_row(a_number)
    def cure_probabilities(self, X: Any) -> Array:
        """Predict the probability of never failing, from the inputs alone. `survival(np.inf)` adds intervals.

        Parameters
        ----------
        X : array or data frame
            The inputs.

        Returns
        -------
        array
        """
        if self._fitted.settings["cure"] is None:
            raise InputError("cure_probabilities is for a model that was fitted with cure='~ x', or '~ 1'.")
        return self._predictive(predictive.cure_probabilities, X)

    @row_by_row(by_component)
    def gate_probabilities(self, X: Any) -> Array:
        """Compute each component's probability from the inputs alone.

        Parameters
        ----------
        X : array or data frame
            The inputs.

        Returns
        -------
        array, rows x components
        """
        return self._predictive(predictive.gate_probabilities, X)

    @row_by_row(by_component)
    def posterior_probabilities(self, X: Any, y: Any = None, *, groups: Any = None) -> Array:
        """Compute each component's probability given the response too. With a formula, this is also `predict_proba`.

        Parameters
        ----------
        X, y, groups
            As in `fit`.

        Returns
        -------
        array, rows x components
        """
        return predicting.posterior(self, self._sequenced(X, y=y, groups=groups))

    @row_by_row(a_number)
    def log_density(self, X: Any, y: Any = None, *, groups: Any = None) -> Array:
        """Compute the log of the predictive density at each response. With a formula, this is also `score_samples`.

        Parameters
        ----------
        X, y, groups
            As in `fit`.

        Returns
        -------
        array
        """
        return predicting.log_densities(self, self._sequenced(X, y=y, groups=groups))

    def _with_formula(self, method: Callable[..., Array]) -> Callable[..., Array]:
        if self.formula is None:  # scikit-learn would call it without y.
            raise AttributeError(f"Without a formula, use {method.__name__}(X, y).")
        return method

    @property
    def predict_proba(self) -> Callable[..., Array]:
        """With a formula: `posterior_probabilities`."""
        return self._with_formula(self.posterior_probabilities)

    @property
    def score_samples(self) -> Callable[..., Array]:
        """With a formula: `log_density`."""
        return self._with_formula(self.log_density)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute R², or for the categorical family the share of rows that are predicted right.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        if is_elsewhere(X):
            raise InputError("R² needs the rows in memory. Use the mean of log_density.")
        fitted = self._fitted
        sequenced = self._complete(Sequenced(tables.with_response(fitted, X, y)), again=True)
        table = sequenced.table
        rows = fitted.rows(table)
        weights = read_weights(sequenced.weights(sample_weight), table)
        responses.require_known(rows, table)
        if rows.upper is not None:
            raise InputError("R² needs exact responses, and these have intervals. Use the mean of log_density.")
        return responses.goodness(rows.numbers[:, 0], predictive.mean(fitted.model, fitted.params, rows), weights)

    def sample(self, X: Any, random_state: Any = None, *, groups: Any = None) -> tuple[Array, Any]:
        """Draw a response for each row.

        Parameters
        ----------
        X : array or data frame
            The inputs.
        random_state : int or generator, optional
        groups : str or array, optional

        Returns
        -------
        responses : array
        components : array of int
        """
        fitted = self._fitted
        sequenced = reading.in_groups_again(fitted.encoding, X, tables.inputs(fitted, X), groups)
        drawn = predicting.drawn_for(self, sequenced, random_state)
        return self._as_response(drawn.values[:, 0]), drawn.labels

    def aic(self, X: Any = None, y: Any = None, sample_weight: Any = None, **given: Any) -> float:  # type: ignore[override]
        """Compute Akaike's information criterion.

        Parameters
        ----------
        X, y, sample_weight, **given : optional
            As in `fit`. By default, the data of the fit.

        Returns
        -------
        float
        """
        return super().aic(X, sample_weight, y=y, **given)

    def bic(self, X: Any = None, y: Any = None, sample_weight: Any = None, **given: Any) -> float:  # type: ignore[override]
        """Compute the Bayesian information criterion.

        Parameters
        ----------
        X, y, sample_weight, **given : optional
            As in `aic`.

        Returns
        -------
        float
        """
        return super().bic(X, sample_weight, y=y, **given)

    def icl(self, X: Any = None, y: Any = None, sample_weight: Any = None, **given: Any) -> float:
        """Compute BIC plus twice the entropy of the posterior.

        Parameters
        ----------
        X, y, sample_weight, **given : optional
            As in `aic`.

        Returns
        -------
        float
        """
        return attributes.icl(self, X, sample_weight, y=y, **given)

    def attach(self, X: Any, y: Any = None, sample_weight: Any = None, **given: Any) -> Self:  # type: ignore[override]
        """Give a loaded or unpickled model the data of its fit again, for the inference that needs them.

        Parameters
        ----------
        X, y, sample_weight, **given
            As they were given to `fit`.

        Returns
        -------
        self
        """
        return super().attach(X, sample_weight, y=y, **given)

    @property
    def coefficients_(self) -> Array:
        """Components x predictors, which `columns_["coefficients"]` names."""
        return self._fitted.params["coefficients"].copy()
