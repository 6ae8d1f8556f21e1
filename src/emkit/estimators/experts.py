"""The estimator for mixtures of regressions and of experts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from emkit.arrays import Array
from emkit.data.annotations import read_weights
from emkit.data.containers import as_table, columns_of
from emkit.data.formulas import Formulas
from emkit.data.formulas.parsing import Side
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.engine.loop import MAX_ITER
from emkit.errors import InputError
from emkit.estimators import covariates, planning, responses, settings
from emkit.estimators.any_family import AnyFamily
from emkit.estimators.component_base import Callback
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.elsewhere import is_elsewhere, row_by_row
from emkit.estimators.estimator import FilePath
from emkit.estimators.mixture_core import MixtureCore
from emkit.estimators.observations import Observations
from emkit.families.family import Family
from emkit.models.experts import predictive
from emkit.parameters.space import as_numbers


class MixtureOfExperts(AnyFamily, MixtureCore):
    """A mixture of regressions, whose weights may depend on the inputs through a gate.

    Give a `formula` and fit a data frame, or leave it out and call `fit(X, y)` as for any scikit-learn regressor.

    Parameters
    ----------
    n_components : int, or a tuple such as (2, 2) for a tree of gates with these numbers of branches
    formula : such as "y ~ x + C(g) + offset(log(t))". Terms after a "|" are for the extra zeros.
    family : "gaussian", "t", "poisson", "negative_binomial", "binomial", "bernoulli", "categorical", "lognormal",
        "weibull", "exponential", a count family after "zero_inflated_", or such a Family
    gate : None for constant weights, terms such as "~ x", or True for the experts' own predictors
        A tree always has a gate, and so takes None as True.
    shared : terms whose coefficients are the same in all components, and perhaps "scales", "sizes" or "df"
    ridge : float
        The precision of a normal prior on every slope, for standardised predictors and responses.
    fit_intercept, offset
        Without a formula: whether to add an intercept, and the name or position of a column that is an offset.
    n_init, max_iter, tol, accelerate, start, fixed, assignment, weight_type, random_state, n_jobs, verbose
        As in GaussianMixture.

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

    covariance_type = "auto"
    prior = None

    def __init__(
        self,
        n_components: int | tuple[int, ...] = 1,
        formula: str | None = None,
        family: Any = "gaussian",
        gate: str | bool | None = None,
        *,
        shared: Sequence[str] | None = None,
        ridge: float = 0.0,
        fit_intercept: bool = True,
        offset: str | int | None = None,
        n_init: int | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float | str = "auto",
        accelerate: bool = True,
        start: Any = None,
        fixed: Mapping[str, Any] | None = None,
        assignment: str = "soft",
        weight_type: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.formula = formula
        self.family = family
        self.gate = gate
        self.shared = shared
        self.ridge = ridge
        self.fit_intercept = fit_intercept
        self.offset = offset
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.accelerate = accelerate
        self.start = start
        self.fixed = fixed
        self.assignment = assignment
        self.weight_type = weight_type
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def _branching(self) -> tuple[int, ...]:
        return settings.branching(self.n_components)

    def _formulas(self, names: Sequence[str]) -> Formulas:
        """If the formula names no response, that is the last of the `names`."""
        totals = self._trials(names)
        as_experts = self.gate is True or (self.gate in (None, False) and len(self._branching) > 1)
        gate = None if as_experts or self.gate is False else self.gate
        formulas = Formulas.parse(self.formula, gate, [name for name in names if name not in totals])
        if formulas.response is None:
            inputs = [name for name in names[:-1] if name not in totals]
            offset = None if self.offset is None else planning.named(self.offset, names[:-1], "offset")
            formulas = Formulas.parse(self.formula, gate, inputs := [name for name in inputs if name != offset])
            formulas.response = names[-1]
            formulas.response_columns = [names[-1]]
            if self.formula is None:
                plain = Side.plain(inputs, settings.switch("fit_intercept", self.fit_intercept), offset)
                formulas.sides = {"experts": plain} | formulas.sides
        if self.formula is not None and (self.offset is not None or self.fit_intercept is not True):
            raise InputError("With a formula, write the offset in it as '+ offset(t)', and no intercept as '- 1'.")
        if as_experts:
            experts = formulas.sides["experts"]
            formulas.sides["gate"] = Side(experts.uses, experts.intercept or experts.terms is None, experts.terms)
        return covariates.with_zeros(formulas, self.family)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        labels: Any = None,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """`y` is not needed if the formula names a column of X. It may be `Intervals`.

        `groups` (a column's name, or a value for each row) keeps each group's rows in one component.
        The other arguments are as in GaussianMixture.
        """
        given = {"sample_weight": sample_weight, "labels": labels, "y": y, "groups": groups}
        return self._fit_anywhere(X, callback, checkpoint, **given)

    def _observe(self, X: Any, sample_weight: Any, labels: Any, *, y: Any = None, groups: Any = None) -> Observations:
        named = bool(columns_of(X)) and all(isinstance(name, str) for name in columns_of(X))
        source = X if named else responses.numbered(as_table(X))
        names = [name for name in columns_of(source) if not (isinstance(groups, str) and name == groups)]
        own = Formulas.parse(self.formula, None, names).response_columns
        if y is None and not own:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. Or give a formula."
            )
        if y is None:
            table = as_table(source, self._wanted_of(names))
        else:
            name = responses.name_for(y, own, names)
            wanted = self._wanted_of([*(other for other in names if other != name), name])
            table = responses.joined(source, wanted, y)
        observed = self._in_groups(X, table, sample_weight, labels, groups)
        return replace(observed, named=named)

    def _wanted_of(self, names: list[str]) -> list[str]:
        """The inputs, and then the columns that only the response needs."""
        formulas = self._formulas(names)
        inputs = names[:-1] if self.formula is None else formulas.inputs + self._trials(names)
        inputs = inputs if self.formula is None or len(inputs) < len(names) - 1 else [n for n in names if n in inputs]
        return list(dict.fromkeys(inputs + [n for n in formulas.inputs if n not in names] + formulas.response_columns))

    def _specify(self, observed: Observations) -> tuple[FittedComponents, Rows]:
        fitted, rows = super()._specify(observed)
        responses.require_known(rows, observed.table)
        fitted.named = observed.named
        return fitted, rows

    @property
    def _input_names(self) -> list[str]:
        formulas = self._fitted.layout.design.formulas
        return [n for n in self._fitted.names if n in formulas.inputs or n not in formulas.response_columns]

    @property
    def _numbers_columns(self) -> bool:
        """A formula may use only some columns of an array, and finds them by the names that the fit made up."""
        return not self._fitted.named and self._fitted.settings["formula"] is not None

    def _source(self, X: Any) -> Any:
        already = isinstance(X, Table) and X.names == self._input_names  # Such as the grid of a plot.
        return responses.numbered(as_table(X)) if self._numbers_columns and not already else X

    def _inputs(self, X: Any) -> Table:
        names = self._input_names
        if self._numbers_columns or not names:
            return responses.picked(self._source(X), names)
        return replace(self._matched(X, names if self._fitted.named else None, len(names)), names=names)

    def _with_response(self, X: Any, y: Any) -> Table:
        names = self._fitted.names
        n_inputs = len(self._input_names)
        if y is not None:
            return responses.joined(self._inputs(X), names, y, len(names) - n_inputs)
        X = self._source(X)
        if not ((self._fitted.named or self._numbers_columns) and set(names[n_inputs:]) <= set(columns_of(X))):
            raise InputError(f"This needs the response: y, or the columns {names[n_inputs:]} in X.")
        return as_table(X, names)

    def _observe_again(
        self, X: Any, sample_weight: Any, labels: Any = None, groups: Any = None, y: Any = None
    ) -> Observations:
        return self._observed_again(X, self._with_response(X, y), sample_weight, labels, groups)

    def _predictive(self, function: Callable[..., Array], X: Any, *more: Any) -> Array:
        return function(self._fitted.model, self._fitted.params, self._unobserved(X)[1], *more)

    @row_by_row
    def predict(self, X: Any) -> Array:
        """The mean response, or for the categorical family the most probable level."""
        means = self._predictive(predictive.mean, X)
        return means if means.ndim == 1 else self._as_response(means.argmax(axis=1))

    def _as_response(self, values: Array) -> Array:
        levels = self._fitted.layout.columns[0].levels
        return Table(values[:, None], levels={0: list(levels)}).cells(0) if levels else values

    @row_by_row
    def predict_experts(self, X: Any) -> Array:
        """Rows x components: each expert's own mean. For the categorical family, a last axis has the levels."""
        return self._predictive(predictive.expert_means, X)

    @row_by_row
    def predict_quantiles(self, X: Any, probabilities: Any = (0.025, 0.5, 0.975)) -> Array:
        """Rows x probabilities: of the response given the inputs, with the parameters taken as known."""
        levels = as_numbers(probabilities, "probabilities")
        if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise InputError(f"probabilities must lie strictly between 0 and 1, but are {probabilities!r}.")
        return self._predictive(predictive.quantiles, X, levels.ravel()).reshape(-1, *levels.shape)

    @row_by_row
    def level_probabilities(self, X: Any) -> Array:
        """Rows x `levels_`, for the categorical and bernoulli families."""
        if not self._fitted.layout.columns[0].levels:
            raise InputError("level_probabilities is for the categorical and bernoulli families. Use predict.")
        means = self._predictive(predictive.mean, X)
        return np.c_[1 - means, means] if means.ndim == 1 else means

    @row_by_row
    def gate_probabilities(self, X: Any) -> Array:
        """Rows x components, from the inputs alone."""
        return self._predictive(predictive.gate_probabilities, X)

    @row_by_row
    def posterior_probabilities(self, X: Any, y: Any = None, *, groups: Any = None) -> Array:
        """Rows x components, given the responses too. With a formula, this is also `predict_proba`."""
        return self._posterior(X, self._with_response(X, y), groups)

    @row_by_row
    def log_density(self, X: Any, y: Any = None, *, groups: Any = None) -> Array:
        """The log of the predictive density at each response. With a formula, this is also `score_samples`."""
        return self._log_densities(X, self._with_response(X, y), groups)

    def _with_formula(self, method: Callable[..., Array]) -> Callable[..., Array]:
        if self.formula is None:  # scikit-learn would call it without y.
            raise AttributeError(f"Without a formula, use {method.__name__}(X, y).")
        return method

    @property
    def predict_proba(self) -> Callable[..., Array]:
        return self._with_formula(self.posterior_probabilities)

    @property
    def score_samples(self) -> Callable[..., Array]:
        return self._with_formula(self.log_density)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², or for the categorical family the share of rows that are predicted right."""
        if is_elsewhere(X):
            raise InputError("R² needs the rows in memory. Use the mean of log_density.")
        fitted = self._fitted
        table = self._with_response(X, y)
        rows = fitted.rows(table)
        weights = read_weights(sample_weight, table)
        responses.require_known(rows, table)
        if rows.upper is not None:
            raise InputError("R² needs exact responses, and these have intervals. Use the mean of log_density.")
        return responses.goodness(rows.numbers[:, 0], predictive.mean(fitted.model, fitted.params, rows), weights)

    def sample(self, X: Any, random_state: Any = None, *, groups: Any = None) -> tuple[Array, Array]:
        """A response for each row of X, and the component that it came from."""
        drawn = self._drawn_for(X, groups, random_state)
        assert drawn.labels is not None
        return self._as_response(drawn.values[:, 0]), drawn.labels

    def aic(self, X: Any = None, y: Any = None, sample_weight: Any = None, **groups: Any) -> float:  # type: ignore[override]
        """Akaike's criterion, on X or else on the data of the fit. Smaller is better."""
        return super().aic(X, sample_weight, y=y, **groups)

    def bic(self, X: Any = None, y: Any = None, sample_weight: Any = None, **groups: Any) -> float:  # type: ignore[override]
        """The Bayesian information criterion, with the arguments of `aic`."""
        return super().bic(X, sample_weight, y=y, **groups)

    def icl(self, X: Any = None, y: Any = None, sample_weight: Any = None, **groups: Any) -> float:  # type: ignore[override]
        """BIC plus twice the entropy of the posterior."""
        return super().icl(X, sample_weight, y=y, **groups)

    def attach(self, X: Any, y: Any = None, sample_weight: Any = None, **others: Any) -> Self:  # type: ignore[override]
        """Give a loaded or unpickled model the data of its fit again, for the inference that needs them."""
        return super().attach(X, sample_weight, y=y, **others)

    @property
    def coefficients_(self) -> Array:
        """Components x predictors, which `columns_["coefficients"]` names."""
        return self._fitted.params["coefficients"].copy()

    @property
    def n_features_in_(self) -> int:
        return len(self._input_names)

    @property
    def feature_names_in_(self) -> Array:
        if not self._fitted.named:
            raise AttributeError("The data of the fit had no column names.")
        return np.array(self._input_names, dtype=object)

    def _title(self) -> str:
        model = self._fitted.model
        kind = (
            "Mixture of experts" if model.gate else "Mixture of regressions" if model.n_components > 1 else "Regression"
        )
        size = " x ".join(map(str, model.gate.branching if model.gate else [model.n_components]))
        components = f"{size} components; " * (model.n_components > 1)
        return f"{kind}: {components}{self._family_names()} for {self._fitted.layout.columns[0].name}"

    def _entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        return None if name == "weights" and self._fitted.model.n_components == 1 else super()._entry_label(name, index)

    def _describe(self) -> dict[str, Any]:
        return super()._describe() | {"named": self._fitted.named}

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> FittedComponents:
        return replace(super()._restore(saved, own), named=bool(saved["named"]))
