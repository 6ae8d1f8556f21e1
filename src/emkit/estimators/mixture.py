"""The estimator for mixtures of any family."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from emkit.arrays import Array, Params
from emkit.data.containers import as_table
from emkit.data.rows import Rows
from emkit.data.schema import read_limits
from emkit.data.table import Table
from emkit.engine.loop import MAX_ITER
from emkit.errors import InputError
from emkit.estimators import gaussian_shapes, planning, settings
from emkit.estimators.mixture_base import MixtureEstimator
from emkit.estimators.mixture_fitting import FittedMixture, join_noise, split_noise
from emkit.estimators.observations import Observations
from emkit.estimators.specification import Layout
from emkit.families.family import Family
from emkit.families.gaussian import Structure
from emkit.families.gaussian.moments import matrices
from emkit.models import latent_classes
from emkit.parameters.space import as_numbers

_MATRICES = ("covariances", "scale_matrices")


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
        self.n_components, self.family, self.covariance_type, self.truncation = (
            n_components,
            family,
            covariance_type,
            truncation,
        )
        self.n_init, self.max_iter, self.tol, self.accelerate = n_init, max_iter, tol, accelerate
        self.start, self.fixed, self.prior, self.noise = start, fixed, prior, noise
        self.assignment, self.weight_type = assignment, weight_type
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose

    def _read(self, X: Any) -> Table:
        return as_table(X, planning.needed_names(self.family), dates_allowed=settings.is_auto(self.family))

    def _specify(self, observed: Observations) -> tuple[FittedMixture, Rows]:
        structure = None if settings.is_auto(self.covariance_type) else self.covariance_type
        if structure is not None:
            Structure.named(structure)
        plan = planning.plan(self.family, observed.table, int(self.n_components), structure)
        if plan.left_out and observed.table.names:  # New data need not have what is left out.
            observed = replace(observed, table=observed.table.of_columns(list(map(str, plan.chosen))))
            plan.blocks = planning.plan(plan.chosen, observed.table, int(self.n_components), structure).blocks
        limits = None if self.truncation is None else read_limits(self.truncation)
        fitted, rows = self._specified(plan.blocks, observed, limits)
        fitted.left_out, fitted.chosen = plan.left_out | fitted.left_out, plan.chosen
        return fitted, rows

    def _internal(self, given: Any, family: Family, layout: Layout, setting: str) -> Params:
        if not isinstance(given, Mapping | None):
            raise InputError(f"{setting} must be a dict with keys among {['weights', *family.parameters]}.")
        params = dict(given or {})
        for name in params.keys() & family.parameters.keys():
            diagonal = name.endswith(_MATRICES) and len(family.parameters[name].shape) == 2
            if diagonal and as_numbers(params[name], f"{setting}[{name!r}]").ndim == 3:
                params[name] = gaussian_shapes.diagonal_only(params[name], f"In {setting}, {name}")
        return params

    def _given_start(self, fitted: FittedMixture, rows: Rows) -> Params:
        if isinstance(self.start, str):
            raise InputError(f"start must be a dict of parameters or a label for each row, but is {self.start!r}.")
        model = fitted.model
        given = self._internal(
            self.start if isinstance(self.start, Mapping) else None, model.family, fitted.layout, "start"
        )
        start = model.space.read_valid(join_noise(given, model.n_components, model.noisy, "start"), "start")
        held = {name: c.fixed for name, c in model.parameters.items() if c.fixed is not None and not c.free.any()}
        placed = any(not name.endswith((*_MATRICES, "df", "weights")) for name in start)
        return model.completed(held | start, rows) if placed else start

    def _title(self) -> str:
        model = self._fitted.model
        names = dict.fromkeys(
            part.name for j in range(len(model.family.columns)) for part in model.family.family_of(j).kinds
        )
        k, noise = model.n_components, " and noise" * model.noisy
        return f"Mixture: {k} component{'s' * (k > 1)}{noise}; {', '.join(names)}"

    def _public(self, params: Params) -> Params:
        public = {
            name: (matrices(value) if name.endswith(_MATRICES) else value).copy() for name, value in params.items()
        }
        return split_noise(public, self._fitted.model.noisy)

    def _shaped(self, values: Params) -> Params:
        shaped = {
            name: gaussian_shapes.on_diagonal(v) if name.endswith(_MATRICES) else v.copy() for name, v in values.items()
        }
        return split_noise(shaped, self._fitted.model.noisy)

    @property
    def family_(self) -> dict[str | int, str]:
        """The name of each column's family."""
        family = self._fitted.model.family
        return {
            column.name: " + ".join(kind.name for kind in family.family_of(j).kinds)
            for j, column in enumerate(family.columns)
        }

    @property
    def columns_(self) -> dict[str, list[str | int]]:
        """For each parameter but the weights, the columns that it is for, in order."""
        family = self._fitted.model.family
        return {name: family.columns_of(name) for name in family.parameters}

    @property
    def levels_(self) -> dict[str | int, list[Any]]:
        """The categories of each categorical column, in the order of `probabilities`."""
        return {column.name: list(column.levels) for column in self._fitted.model.family.columns if column.levels}

    @property
    def means_(self) -> Array:
        if "means" not in self._fitted.params:
            raise AttributeError(f"This model's parameters are {list(self.params_)}.")
        return self._fitted.params["means"].copy()

    def g_squared(self, X: Any = None, sample_weight: Any = None) -> latent_classes.GSquared:
        """The likelihood ratio of a latent class model against the full table, on X or else on the data of the fit."""
        return latent_classes.g_squared(
            self._fitted.model, self._fitted.params, self._own_or_new_rows(X, sample_weight)
        )

    def residual_associations(self, X: Any = None, sample_weight: Any = None) -> Any:
        """A pandas frame of the pairs of categorical columns, those that the classes explain worst first.

        `residual` is Pearson's chi-squared for the pair, per degree of freedom. Over about 4, it deserves a look.
        """
        import pandas as pd

        pairs = latent_classes.residual_associations(
            self._fitted.model, self._fitted.params, self._own_or_new_rows(X, sample_weight)
        )
        table = pd.DataFrame(list(pairs), columns=["first", "second", "chi_squared", "dof"])
        return table.assign(residual=table.chi_squared / table.dof).sort_values(
            "residual", ascending=False, ignore_index=True
        )
