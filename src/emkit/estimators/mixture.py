"""The estimator for mixtures of any family."""

from collections.abc import Mapping, Sequence
from typing import Any

from emkit.arrays import Array, Params
from emkit.data.formulas import Formulas
from emkit.data.schema import read_limits
from emkit.engine.loop import MAX_ITER
from emkit.errors import InputError
from emkit.estimators import covariates, planning
from emkit.estimators.any_family import AnyFamily
from emkit.estimators.elsewhere import row_by_row
from emkit.estimators.mixture_base import MixtureEstimator
from emkit.estimators.mixture_fitting import split_noise
from emkit.models.experts import predictive
from emkit.models.mixture import latent_classes


class Mixture(AnyFamily, MixtureEstimator):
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
    truncation : (lower, upper), for one column from which values outside that range were never recorded
    prior : True for weak priors on Gaussian, t, lognormal and categorical columns
    n_init, max_iter, tol, accelerate, start, fixed, noise, assignment, weight_type, random_state, n_jobs, verbose
        As in GaussianMixture.

    Examples
    --------
    >>> import emkit as em
    >>> model = em.Mixture(2, family="poisson").fit([[0], [1], [2], [1], [19], [22], [20], [23]])
    >>> model.params_["rates"].round(2).tolist()
    [[1.0], [21.0]]
    """

    def __init__(
        self,
        n_components: int = 1,
        family: Any = "gaussian",
        *,
        covariance_type: str = "auto",
        gate: str | None = None,
        ridge: float = 0.0,
        truncation: tuple[float | None, float | None] | None = None,
        n_init: int | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float | str = "auto",
        accelerate: bool = True,
        start: Any = None,
        fixed: Mapping[str, Any] | None = None,
        prior: Any = None,
        noise: bool = False,
        assignment: str = "soft",
        weight_type: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.covariance_type = covariance_type
        self.truncation = truncation
        self.gate = gate
        self.ridge = ridge
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.accelerate = accelerate
        self.start = start
        self.fixed = fixed
        self.prior = prior
        self.noise = noise
        self.assignment = assignment
        self.weight_type = weight_type
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _limits(self) -> tuple[float, float] | None:
        return None if self.truncation is None else read_limits(self.truncation)

    def _formulas(self, names: Sequence[str]) -> Formulas | None:
        if self.gate is None:
            if covariates.ridge({"ridge": self.ridge}):
                raise InputError("ridge is for the coefficients of a gate, and this model has none.")
            return None
        modelled = planning.needed_names(self.family) or []
        formulas = Formulas.parse(None, self.gate, [name for name in names if name not in modelled])
        if both := [name for name in formulas.inputs if name in modelled and name not in self._trials(names)]:
            raise InputError(f"Column {both[0]!r} is in the gate, so it cannot also have a family.")
        return formulas

    @row_by_row
    def gate_probabilities(self, X: Any) -> Array:
        """Rows x components, from the gate's covariates alone."""
        return predictive.gate_probabilities(self._fitted.model, self._fitted.params, self._unobserved(X)[1])

    def _title(self) -> str:
        model = self._fitted.model
        k = model.n_components
        noise = " and noise" * model.noisy
        return f"Mixture: {k} component{'s' * (k > 1)}{noise}; {self._family_names()}"

    def _public(self, params: Params) -> Params:
        return split_noise(super()._public(params), self._fitted.model.noisy)

    def _shaped(self, values: Params) -> Params:
        return split_noise(super()._shaped(values), self._fitted.model.noisy)

    def g_squared(self, X: Any = None, sample_weight: Any = None) -> latent_classes.GSquared:
        """The likelihood ratio of a latent class model against the full table, on X or else on the data of the fit."""
        return latent_classes.g_squared(
            self._fitted.model, self._fitted.params, self._own_or_new(X, sample_weight).held_data("This check")
        )

    def residual_associations(self, X: Any = None, sample_weight: Any = None) -> Any:
        """A pandas frame of the pairs of categorical columns, those that the classes explain worst first.

        `residual` is Pearson's chi-squared for the pair, per degree of freedom. Over about 4, it deserves a look.
        """
        import pandas as pd

        pairs = latent_classes.residual_associations(
            self._fitted.model, self._fitted.params, self._own_or_new(X, sample_weight).held_data("This check")
        )
        table = pd.DataFrame(list(pairs), columns=["first", "second", "chi_squared", "dof"])
        return table.assign(residual=table.chi_squared / table.dof).sort_values(
            "residual", ascending=False, ignore_index=True
        )
