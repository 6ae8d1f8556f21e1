"""The estimator for mixed models and growth mixtures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
lazy import pandas as pd

from emkit import settings
from emkit.arrays import Array, FilePath, Params
from emkit.data import Rows, as_table, columns_of
from emkit.data.cells.missing import MissingSetting
from emkit.data.formulas import Formulas
from emkit.data.formulas.random_terms import MixedFormulas
from emkit.data.out_of_core import is_streamed
from emkit.encoding import Observations, Sequenced, planning, responses
from emkit.engine import MAX_ITER, Model, SearchBudget
from emkit.errors import InferenceError, InputError
from emkit.estimator import AnyFitted, Callback, Estimator, ModelSpec, a_number, by_component, row_by_row
from emkit.families import Family
from emkit.models.components import attributes
from emkit.models.mixed import assembly, findings, groups, inferences
from emkit.models.mixed.encoding import MixedEncoding, response_for
from emkit.models.mixed.groups import Grouped, GroupedObservations
from emkit.models.mixed.likelihoods.subjects import visits_of
from emkit.models.mixed.predicting import History, Prediction, for_each_row
from emkit.models.mixed.selection import MixedSelection
from emkit.models.mixed.view import MixedView
from emkit.models.mixture import assembly as mixtures
from emkit.models.mixture.classes.classification import classification


@dataclass(eq=False, repr=False)
class MixedModel(Estimator):
    """A regression in which each group of rows has effects of its own. With several components, a growth mixture.

    Parameters
    ----------
    n_components : int
        The classes of subjects. Each has its own coefficients.
    formula : str
        In lme4's notation, such as "y ~ t + (1 + t | subject)". A double bar makes the effects independent. Several
        terms may be nested, as in (1 | school/class), or crossed. (0 | subject) names subjects who have no effects.
    family : "gaussian", "binomial", "poisson", "negative_binomial", or a Binomial with its trials
    gate : terms such as "~ sex", optional
        The covariates of a subject's class.
    reml : bool
        Whether to maximise the restricted likelihood. It is for a Gaussian response in one component.
    shared : list of str, optional
        The terms whose coefficients are the same in all components.
    free : list of str, optional
        Those of "random_covariances", "residual_variances" and "dispersions" that differ between the components.
    n_nodes : int or "auto"
        For a binomial or count response: the nodes of the quadrature, for each effect. 1 is Laplace's approximation.
    n_init, max_iter, tol, accelerate, start, fixed, weight_type, warm_start, random_state, n_jobs, verbose
        As in GaussianMixture.
    missing : {"raise", "drop"}
        Whether a row that has a response but lacks a covariate or its group is refused, or left out. A row without a
        response is a visit that was missed, and needs neither.
    missing_values : list or dict, optional
        Codes that stand for a gap, as in GaussianMixture.

    Attributes
    ----------
    params_ : dict
        The `weights` or the `gating_coefficients`, the `coefficients`, the `random_covariances`, and any
        `residual_variances` or `dispersions`. Each has the components first. A second grouping factor has
        `random_covariances_2`, and so on.
    coefficients_ : array, components x predictors
    columns_ : dict
        The predictors that each parameter is for.
    weights_ : array
    n_groups_ : dict
        The number of groups of each factor.
    log_likelihood_, n_parameters_, converged_, history_
        As for every model.

    References
    ----------
    Laird, N. M. and Ware, J. H. (1982). Random-effects models for longitudinal data. Biometrics, 38, 963-974.

    Verbeke, G. and Lesaffre, E. (1996). A linear mixed-effects model with heterogeneity in the random-effects
    population. Journal of the American Statistical Association, 91, 217-221.

    Examples
    --------
    >>> import numpy as np, emkit as em
    >>> rng = np.random.default_rng(0)
    >>> subject, t = np.divmod(np.arange(3000), 5)
    >>> y = 10 + 2 * t + rng.normal(0, 1, 600)[subject] + rng.normal(0, 0.5, 3000)
    >>> em.MixedModel(1, "y ~ t + (1 | subject)").fit({"y": y, "t": t, "subject": subject}).coefficients_.round(1)
    array([[10.,  2.]])
    """

    n_components: int = 1
    formula: str | None = None
    family: Any = "gaussian"
    gate: str | None = None
    _: KW_ONLY
    reml: bool = False
    shared: Sequence[str] | None = None
    free: Sequence[str] | None = None
    n_nodes: int | str = "auto"
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Any = None
    fixed: Mapping[str, Any] | None = None
    weight_type: str = "auto"
    warm_start: bool = False
    missing: str = "raise"
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    spec = ModelSpec(
        name="MixedModel",
        takes=("y", "sample_weight", "labels", "groups"),
        refusals={"time": "A mixed model takes its times as a predictor, as in 'y ~ t + (1 + t | subject)'."},
        view=MixedView,
        selection=MixedSelection,
        flags=("family", "formula", "gate", "shared", "free", "reml", "nodes", "drop-incomplete"),
        usual_sizes="1",
    )

    icl = attributes.icl
    classification = classification
    conf_int = inferences.conf_int
    wald_test = inferences.wald_test
    weights_ = property(attributes.weights)
    label_names_ = property(attributes.label_names)
    columns_ = property(attributes.columns)

    def _parsed(self, names: Sequence[str]) -> MixedFormulas:
        totals = planning.trial_columns(self.family, names) if names else []
        return MixedFormulas.parse(self.formula, self.gate, [name for name in names if name not in totals])

    def _formulas(self, names: Sequence[str]) -> Formulas:
        return self._parsed(names).formulas

    def _columns_wanted(self, names: list[str]) -> list[str]:
        formulas = self._formulas(names)
        return list(
            dict.fromkeys(formulas.inputs + planning.trial_columns(self.family, names) + formulas.response_columns)
        )

    def _observe(self, X: Any, given: Mapping[str, Any], again: bool = False) -> Observations:
        if again:
            columns = self._fitted.encoding.group_columns()
        else:
            response_for(self.family)
            assembly.require_possible(parsed := self._parsed([]), self.get_params())
            columns = parsed.group_columns
        if len(columns) > 1 and is_streamed(X):
            raise InputError(f"Streamed groups are marked by one column, and not by {columns}. Use em.read instead.")
        if len(columns) == 1 and given.get("groups") is None and (is_streamed(X) or columns[0] in columns_of(X)):
            given = {**given, "groups": columns[0]}
        return super()._observe(X, given, again)

    def _grouped(self, X: Any, given: Mapping[str, Any], again: bool) -> Grouped:
        X = groups.with_names(X)
        known = self._fitted.settings if again else self.get_params()
        available = columns_of(X)
        parsed = self._fitted.encoding.parsed if again else self._parsed(available)
        names = self._fitted.encoding.names if again else self._columns_wanted(available)
        if (y := given.get("y")) is None:
            table = as_table(X, names)
        else:
            table = responses.joined(X, names, y, len(parsed.formulas.response_columns))
        return Grouped.usable(parsed, groups.identifiers_in(X, given.get("groups"), parsed.group_columns), table, known)

    def _arranged(self, X: Any, given: Mapping[str, Any]) -> Sequenced:
        return self._grouped(X, given, again=False).sequenced

    def _arranged_again(self, X: Any, given: Mapping[str, Any]) -> Sequenced:
        return self._grouped(X, given, again=True).sequenced

    def _read(self, X: Any, given: Mapping[str, Any]) -> GroupedObservations:
        return self._grouped(X, given, again=False).observations(given, self.get_params())

    def _read_again(self, X: Any, given: Mapping[str, Any]) -> GroupedObservations:
        if given.get("groups") is None and (group := self._fitted.encoding.group) in columns_of(X):
            given = {**given, "groups": group}
        return self._grouped(X, given, again=True).observations(given, self._fitted.settings)

    def _encode(self, observed: Observations) -> tuple[MixedEncoding, Rows]:
        return MixedEncoding.learned(observed, self._parsed(observed.table.names or []), self.family)

    def _build(self, encoding: MixedEncoding) -> Model:
        return assembly.build(encoding, self.get_params())

    def _check(self, fitted: AnyFitted, data: Rows, observed: Observations) -> None:
        assembly.check(fitted, data)

    def _start(self, fitted: AnyFitted, data: Rows, observed: Observations, rng: np.random.Generator) -> Params:
        return assembly.start(fitted, data, observed)

    def _conclude(self, fitted: AnyFitted) -> AnyFitted:
        return inferences.concluded(cast(AnyFitted, mixtures.with_shares(fitted)))

    def _fit(
        self,
        observed: Observations,
        budget: SearchBudget,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
        is_warm: bool = False,
    ) -> Self:
        """A large variance needs more nodes than usual. The fit goes on with more, and keeps their number."""
        super()._fit(observed, budget, callback, checkpoint, is_warm)
        searched = self._result
        while settings.is_auto(self.n_nodes) and self.converged_:
            analysis = self._result.attached()
            if findings.runaway_variance(self._fitted.model.family, self._fitted.params):
                break
            if (coarse := findings.coarse_quadrature(self._fitted.model, analysis.problem, analysis.state)) is None:
                break
            finer = self._with(n_nodes=coarse.n_nodes, start=self.params_)._fit(observed, budget, callback)._fitted
            assert finer.result is not None
            n_passes = self.n_passes_ + finer.result.n_passes
            result = replace(finer.result, n_starts=searched.n_starts, n_best=searched.n_best, n_passes=n_passes)
            self._state = replace(finer, settings=finer.settings | {"start": self.start}, result=result)
        return self

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        if self.n_components != len(saved["params"]["coefficients"]):
            raise InputError("n_components is not what the parameters are for")
        encoding = MixedEncoding.restored_for(saved, self._parsed(saved["names"]), self.family)
        fitted: AnyFitted = mixtures.with_shares(self._rebuilt(encoding, saved["params"]), saved)
        return inferences.restored(fitted, saved)

    def _totals(self, X: Any, given: Mapping[str, Any]) -> tuple[float, float]:
        """The criteria of a REML fit are those of its own objective, on any data."""
        if X is None or not self._fitted.settings["reml"]:
            return super()._totals(X, given)
        problem = self._own_or_new(X, given)
        return problem.evaluate(self._fitted.params).log_likelihood, self._fitted.model.n_informative(problem)

    def _prediction(self, X: Any) -> Prediction:
        return Prediction(self._fitted, groups.with_names(X))

    def _history(self, X: Any, given: Mapping[str, Any]) -> History:
        fitted = self._fitted
        if X is not None:
            return History.of(fitted, self._read_again(X, given))
        if fitted.observed is None or fitted.observed.out_of_core:
            raise InferenceError(
                "A subject's effects come from its responses, which a saved, pickled or streamed model does not hold. "
                "Pass those rows, or call attach(X) first. predict_population needs none."
            )
        return History.of(fitted, cast(GroupedObservations, fitted.observed))

    def predict(self, X: Any, *, history: Any = None, groups: Any = None, return_std: bool = False) -> Any:
        """Predict each row's mean response, given what is known of its subject. For a binomial, it is a probability.

        Parameters
        ----------
        X : data frame
            The inputs and the groups. Any responses in it are ignored. A row that lacks an input gets NaN.
        history : data frame, optional
            Rows with responses, from which the subjects' classes and effects are learned. By default, those of the
            fit. A subject who is not among them is new, and gets the mean of the population.
        groups : str or array, optional
            In place of the formula's column in X.
        return_std : bool
            Whether to give the standard deviation of a new response too, with the parameters taken as known.

        Returns
        -------
        array, or a pair of arrays
        """
        if settings.switch("return_std", return_std) and not self._fitted.encoding.grouped:
            raise InputError("return_std needs a single grouping factor. random_effects gives each effect's own.")
        mean, variance = self._prediction(X).given(self._history(history, {}), groups).overall()
        return (mean, np.sqrt(variance)) if return_std else mean

    def predict_population(self, X: Any, *, return_std: bool = False) -> Any:
        """Predict the mean response of new subjects, over all their classes and effects.

        Parameters
        ----------
        X : data frame
            The inputs.
        return_std : bool
            As in `predict`.

        Returns
        -------
        array, or a pair of arrays
        """
        mean, variance = self._prediction(X).overall()
        return (mean, np.sqrt(variance)) if settings.switch("return_std", return_std) else mean

    def predict_curves(self, X: Any) -> Array:
        """Predict the mean response of each component's subjects.

        Parameters
        ----------
        X : data frame
            The inputs.

        Returns
        -------
        array, rows x components
        """
        return self._prediction(X).by_class()[0].T

    def gate_probabilities(self, X: Any) -> Array:
        """Compute each component's probability from the inputs alone.

        Parameters
        ----------
        X : data frame
            The inputs.

        Returns
        -------
        array, rows x components
        """
        prediction = self._prediction(X)
        return np.where(prediction.is_unknown, np.nan, prediction.probabilities).T

    def random_effects(self, X: Any = None, *, factor: str | None = None, **given: Any) -> pd.DataFrame:
        """Estimate each group's effects, with the parameters taken as known.

        Parameters
        ----------
        X : data frame, optional
            Rows with responses. By default, those of the fit.
        factor : str, optional
            One of those in `n_groups_`. By default, the first.
        **given
            What goes with X, such as `y` or `groups`.

        Returns
        -------
        pandas.DataFrame
            A row for each group. Under "mean" are the posterior means, and under "sd" their standard deviations.
        """
        factors = self._fitted.model.family.design.factors
        names = [own.name for own in factors]
        if not factors[0].effects:
            raise InputError("This model's subjects have no random effects. predict_proba gives their components.")
        position = 0 if factor is None else names.index(settings.choice("factor", factor, names))
        return self._history(X, given).effects(self._fitted, position)

    def _by_row(self, X: Any, given: Mapping[str, Any], of_subjects: Callable[[Params, Rows], Array]) -> Array:
        observed = self._read_again(X, given)
        subjects = self._fitted.rows(observed.table, observed.rows)
        return for_each_row(observed, visits_of(subjects).sizes, of_subjects(self._fitted.params, subjects))

    @row_by_row(by_component)
    def predict_proba(self, X: Any, y: Any = None, *, groups: Any = None) -> Array:
        """Compute each component's probability for each row's subject, given all that subject's responses in X.

        Parameters
        ----------
        X, y, groups
            As in `fit`.

        Returns
        -------
        array, rows x components
        """
        return self._by_row(X, {"y": y, "groups": groups}, self._fitted.model.posterior)

    @row_by_row(a_number)
    def score_samples(self, X: Any, y: Any = None, *, groups: Any = None) -> Array:
        """Compute each subject's log-likelihood, and share it out evenly among its rows.

        Parameters
        ----------
        X, y, groups
            As in `fit`.

        Returns
        -------
        array
        """

        def shares(params: Params, subjects: Rows) -> Array:
            return self._fitted.model.row_log_likelihoods(params, subjects) / visits_of(subjects).sizes

        return self._by_row(X, {"y": y, "groups": groups}, shares)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> float:
        """Compute the mean log-likelihood per response, with the subjects of X taken as new.

        Parameters
        ----------
        X, y, sample_weight, groups
            As in `fit`.

        Returns
        -------
        float
        """
        problem, _ = self._new_problem(X, {"y": y, "sample_weight": sample_weight, "groups": groups})
        model = self._fitted.model
        return problem.total(partial(model.log_likelihood, self._fitted.params)) / problem.total(model.n_observations)

    def sample(self, X: Any, random_state: Any = None, *, groups: Any = None) -> tuple[Array, Array]:
        """Draw a response for each row, with a new class and new effects for each group.

        Parameters
        ----------
        X : data frame
            The inputs, the groups, and any trials.
        random_state : int or generator, optional
        groups : str or array, optional

        Returns
        -------
        responses : array
        components : array of int
        """
        return self._prediction(X).drawn(groups, self._generator(random_state))

    @property
    def coefficients_(self) -> Array:
        """Components x predictors, which `columns_["coefficients"]` names."""
        return self._fitted.params["coefficients"].copy()

    @property
    def n_groups_(self) -> dict[str, float]:
        """By grouping factor, the groups of the fit that had any response."""
        names = [factor.name for factor in self._fitted.model.family.design.factors]
        return dict(zip(names, self._fitted.facts["n_groups"], strict=True))
