"""The estimator for mixtures of any family."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from emkit import limits, settings
from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.cells.missing import MissingSetting
from emkit.data.formulas import Formulas
from emkit.data.schema import read_limits
from emkit.encoding import Encoded, FamilyEncoding, Observations, Sequenced, by_family_setting, covariates, planning
from emkit.engine import MAX_ITER, Model
from emkit.errors import InputError
from emkit.estimator import AnyFitted, ModelSpec, by_component, row_by_row
from emkit.families import Family, registry
from emkit.models.components import attributes, estimation
from emkit.models.components.selection import ComponentSelection
from emkit.models.experts import predictive
from emkit.models.mixture import assembly
from emkit.models.mixture.base import MixtureEstimator
from emkit.models.mixture.classes import associations, full_table
from emkit.models.mixture.view import ClusteredView
from emkit.models.survival import curves


@dataclass(eq=False, repr=False)
class Mixture(MixtureEstimator):
    """A mixture of any family, for tables of any mix of columns, with gaps and intervals.

    Parameters
    ----------
    n_components : int
    family : str, Family, dict, list or "auto"
        A name or a Family is for all columns. A dict gives one for each column, by name or position, or for a
        tuple of columns jointly; others are ignored. A list gives one for each component. "auto" chooses
        from what each column holds, and `family_` says what it chose.
    covariance_type : "auto", or as in GaussianMixture
        For the Gaussian, t and lognormal. "auto" is "full", except between columns that have a family each.
    gate : terms such as "~ age + sex", on which the weights depend (latent class regression)
        Its columns are conditioned on, and get no family. `ridge` is as in MixtureOfExperts.
    direct_effects : list of pairs of columns, optional
        Categorical or ordinal columns that are associated within a class, to the same degree in each.
    truncation : (lower, upper), for one column from which values outside that range were never recorded
    prior : True for weak priors on Gaussian, t, lognormal and categorical columns
    n_init, max_iter, tol, accelerate, start, fixed, noise, assignment, weight_type, warm_start
        As in GaussianMixture.
    random_state, n_jobs, verbose
        As in GaussianMixture.
    missing : {"raise", "drop"}
        Whether a row that lacks a covariate of the gate is refused, or left out. `n_dropped_` counts those.
    missing_values : list or dict, optional
        Codes that stand for a gap, as in GaussianMixture.

    Attributes
    ----------
    params_ : dict
        The weights, and the parameters of each family. `columns_` says which columns each is for.
    weights_ : array
    family_, levels_ : dict
        Each column's family, and its categories.
    log_likelihood_, n_parameters_, converged_, history_
        As for every model.

    References
    ----------
    McLachlan, G. J. and Peel, D. (2000). Finite Mixture Models. Wiley.

    Goodman, L. A. (1974). Exploratory latent structure analysis using both identifiable and unidentifiable models.
    Biometrika, 61, 215-231.

    Examples
    --------
    >>> import emkit as em
    >>> model = em.Mixture(2, family="poisson").fit([[0], [1], [2], [1], [19], [22], [20], [23]])
    >>> model.params_["rates"].round(2).tolist()
    [[1.0], [21.0]]
    """

    n_components: int = 1
    family: Any = "gaussian"
    _: KW_ONLY
    covariance_type: str = "auto"
    gate: str | None = None
    ridge: float = 0.0
    direct_effects: Sequence[Sequence[str | int]] | None = None
    truncation: tuple[float | None, float | None] | None = None
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Any = None
    fixed: Mapping[str, Any] | None = None
    prior: Any = None
    noise: bool = False
    assignment: str = "soft"
    weight_type: str = "auto"
    warm_start: bool = False
    missing: str = "raise"
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    spec = ModelSpec(
        name="Mixture",
        takes=("sample_weight", "labels", "groups"),
        view=ClusteredView,
        selection=ComponentSelection,
        scikit_tags=("allow_nan",),
        flags=(
            "family",
            "interval",
            "covariance",
            "group",
            "gate",
            "ridge",
            "direct-effect",
            "noise",
            "prior",
            "truncation",
            "drop-incomplete",
        ),
        usual_sizes="1-9",
    )

    family_ = property(attributes.family)
    columns_ = property(attributes.columns)
    levels_ = property(attributes.levels)
    means_ = property(attributes.means)
    cdf = curves.cdf
    survival = curves.survival
    quantile = curves.quantile

    def _takes_sparse(self, known: Mapping[str, Any]) -> bool:
        family = known["family"]
        return isinstance(family, str | Family) and not settings.is_auto(family) and registry.named(family).directional

    def _formulas(self, names: Sequence[str]) -> Formulas | None:
        if self.gate is None:
            if covariates.ridge({"ridge": self.ridge}):
                raise InputError("ridge is for the coefficients of a gate, and this model has none.")
            return None
        modelled = planning.needed_names(self.family) or []
        formulas = Formulas.parse(None, self.gate, [name for name in names if name not in modelled])
        trials = planning.trial_columns(self.family, names)
        if both := [name for name in formulas.inputs if name in modelled and name not in trials]:
            raise InputError(f"Column {both[0]!r} is in the gate, so it cannot also have a family.")
        return formulas

    def _columns_wanted(self, names: list[str]) -> list[str] | None:
        return planning.wanted_columns(self.family, self._formulas(names), names)

    def _encode(self, observed: Observations) -> Encoded:
        k = estimation.size(self.n_components)
        formulas = self._formulas(observed.table.names or [])
        truncation = None if self.truncation is None else read_limits(self.truncation)
        encoding, rows = by_family_setting(observed, k, self.get_params(), formulas, truncation)
        return assembly.with_noise(encoding, rows, self.noise)

    def _build(self, encoding: FamilyEncoding) -> Model:
        known = self.get_params()
        family = encoding.bound(estimation.size(self.n_components), known)
        return assembly.build(encoding, family, estimation.family_params(self.fixed, family, "fixed"), known)

    def _start(self, fitted: AnyFitted, data: Rows, observed: Observations, rng: np.random.Generator) -> Params:
        return assembly.start(fitted, data, observed)

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        encoding = estimation.restored_encoding(saved, own, self.n_components, self._formulas(saved["names"] or []))
        return assembly.with_shares(self._rebuilt(encoding, saved["params"]), saved)

    @row_by_row(by_component)
    def gate_probabilities(self, X: Any) -> Array:
        """Compute each component's probability from the gate's covariates alone.

        Parameters
        ----------
        X : data frame

        Returns
        -------
        array, rows x components
        """
        fitted = self._fitted
        sequenced = self._complete(Sequenced(fitted.encoding.conditioned_on(X)), again=True)
        rows = fitted.encoding.unobserved(sequenced.table)
        return sequenced.restored(predictive.gate_probabilities(fitted.model, fitted.params, rows))

    def g_squared(
        self, X: Any = None, sample_weight: Any = None, *, n_resamples: int = 0, random_state: Any = None
    ) -> full_table.GSquared:
        """Test a latent class model against the full table, by the likelihood ratio. Gaps are missing at random.

        Parameters
        ----------
        X, sample_weight : optional
            By default, the data of the fit.
        n_resamples : int
            If given, the p-value is from the parametric bootstrap, which holds for a sparse table too.
        random_state : int or generator, optional

        Returns
        -------
        GSquared
            The `statistic`, its `dof` and its `p_value`, which is NaN where the chi-squared law does not hold.
        """
        fitted = self._fitted
        n_resamples = settings.whole("n_resamples", n_resamples, 0, limits.MOST_RESAMPLES)
        rows = self._held_rows(X, sample_weight)
        return full_table.g_squared(fitted.model, fitted.params, rows, n_resamples, settings.generator(random_state))

    def log_odds_ratios(self) -> Any:
        """Tabulate the direct effects.

        Returns
        -------
        pandas.DataFrame
            Each `estimate` is for a level against the first, or for a step of an ordinal column. Its `error` is NaN
            if the model does not hold its data.
        """
        names, quantity = associations.direct_effects(self._fitted.model, self._fitted.params)
        table = pd.DataFrame(names, columns=["first", "first_level", "second", "second_level"])
        errors = self.standard_errors(of=quantity) if names and self._result.has_data else np.nan
        return table.assign(estimate=quantity(self._fitted.params), error=errors)

    def residual_associations(self, X: Any = None, sample_weight: Any = None) -> Any:
        """List the pairs of categorical columns, those that the classes explain worst first.

        Parameters
        ----------
        X, sample_weight : optional
            By default, the data of the fit.

        Returns
        -------
        pandas.DataFrame
            `residual` is Pearson's chi-squared for the pair, per degree of freedom. Over about 4, it deserves a look.
        """
        rows = self._held_rows(X, sample_weight)
        pairs = associations.residual_associations(self._fitted.model, self._fitted.params, rows)
        table = pd.DataFrame(list(pairs), columns=["first", "second", "chi_squared", "dof"])
        table["residual"] = table.chi_squared / table.dof
        return table.sort_values("residual", ascending=False, ignore_index=True)

    def _held_rows(self, X: Any, sample_weight: Any) -> Rows:
        return self._own_or_new(X, {"sample_weight": sample_weight}).held_data("This check")
