"""What the estimators that take a `family` setting share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from emkit.arrays import Array, Params
from emkit.data.containers import as_table, columns_of
from emkit.data.formulas.design import with_response
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators import covariates, gaussian_shapes, planning, settings
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.component_results import ComponentEstimator
from emkit.estimators.mixture_fitting import join_noise
from emkit.estimators.observations import Observations
from emkit.estimators.sequences import names_besides
from emkit.estimators.specification import Layout
from emkit.families.family import Family
from emkit.families.gaussian import Structure
from emkit.families.gaussian.moments import matrices
from emkit.parameters.space import as_numbers

_MATRICES = ("covariances", "scale_matrices")
_UNPLACING = (*_MATRICES, "df", "sizes", "weights", "initial", "transition")


class AnyFamily(ComponentEstimator):
    family: Any
    covariance_type: str

    def _limits(self) -> tuple[float, float] | None:
        return None

    def _trials(self, names: Sequence[str]) -> list[str]:
        """The columns that hold a binomial's trials."""
        families = self.family.values() if isinstance(self.family, Mapping) else [self.family]
        keys = [
            b.trials_at if isinstance(b.trials, int | None) else b.trials
            for f in families
            for b in planning.binomials(f)
        ]
        return [
            key if isinstance(key, str) else planning.named(key, names, "Binomial") for key in keys if key is not None
        ]

    def _wanted(self, X: Any, groups: Any) -> list[str] | None:
        """The columns to read, if they go by name."""
        others = names_besides(X, groups)
        wanted = planning.needed_names(self.family)
        if (formulas := self._formulas(names := others or columns_of(X))) is None:
            return wanted or others
        wanted = formulas.response_columns + self._trials(names) if formulas.response else wanted or names
        return list(dict.fromkeys(wanted + formulas.inputs))

    def _read(self, X: Any, groups: Any = None) -> Table:
        return as_table(X, self._wanted(X, groups), dates_allowed=settings.is_auto(self.family))

    def _specify(self, observed: Observations) -> tuple[FittedComponents, Rows]:
        structure = None if settings.is_auto(self.covariance_type) else self.covariance_type
        if structure is not None:
            Structure.named(structure)
        table = observed.table
        family = self.family
        formulas = self._formulas(observed.table.names or [])
        if formulas is not None and table.names is None:
            raise InputError("A formula or a gate goes by the columns' names, so X must be a data frame or a dict.")
        if formulas is not None and formulas.response is not None:
            table = with_response(formulas, table)
            family = {formulas.response: covariates.response_family(family, table.of_columns([formulas.response]))}
        inputs = formulas.inputs if formulas else []
        plan = planning.plan(family, table, self._k, structure, inputs, observed.n_rows)
        if plan.left_out and table.names:  # New data need not have what is left out.
            table = table.of_columns([*map(str, plan.chosen), *inputs])
            plan.blocks = planning.plan(plan.chosen, table, self._k, structure).blocks
        fitted, rows = self._specified(plan.blocks, replace(observed, table=table), self._limits(), formulas)
        fitted.left_out = plan.left_out | fitted.left_out
        fitted.chosen = plan.chosen
        return fitted, rows

    def _internal(self, given: Any, family: Family, layout: Layout, setting: str) -> Params:
        if not isinstance(given, Mapping | None):
            raise InputError(
                f"{setting} must be a dict with keys among {list(family.parameters)}, and the model's own."
            )
        params = dict(given or {})
        for name in params.keys() & family.parameters.keys():
            diagonal = name.endswith(_MATRICES) and len(family.parameters[name].shape) == 2
            if diagonal and as_numbers(params[name], f"{setting}[{name!r}]").ndim == 3:
                params[name] = gaussian_shapes.diagonal_only(params[name], f"In {setting}, {name}")
        return params

    def _given_start(self, fitted: FittedComponents, rows: Rows) -> Params:
        if isinstance(self.start, str):
            raise InputError(f"start must be a dict of parameters or a label for each row, but is {self.start!r}.")
        model = fitted.model
        given = self._internal(
            self.start if isinstance(self.start, Mapping) else None, model.family, fitted.layout, "start"
        )
        if getattr(model, "steady", False):  # The fitted `initial` is then a result, and comes along in `params_`.
            given.pop("initial", None)
        start = model.space.read_valid(join_noise(given, model.n_components, model.noise is not None, "start"), "start")
        held = {name: c.fixed for name, c in model.parameters.items() if c.fixed is not None and not c.free.any()}
        placed = any(not name.endswith(_UNPLACING) for name in start)
        placed &= not ("coefficients" in model.parameters and "coefficients" not in start)
        return model.completed(held | start, rows) if placed else start

    def _family_names(self) -> str:
        return ", ".join(dict.fromkeys(self.family_.values()))

    def _public(self, params: Params) -> Params:
        return {name: (matrices(value) if name.endswith(_MATRICES) else value).copy() for name, value in params.items()}

    def _shaped(self, values: Params) -> Params:
        return {
            name: gaussian_shapes.on_diagonal(v) if name.endswith(_MATRICES) else v.copy() for name, v in values.items()
        }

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
        """For each parameter but the weights, the columns or predictors that it is for, in order."""
        family = self._fitted.model.family
        gate = getattr(self._fitted.model, "gate", None)
        gating = {name: list(gate.predictors.names) for name in gate.parameters} if gate else {}
        return gating | {name: family.columns_of(name) for name in family.parameters}

    @property
    def levels_(self) -> dict[str | int, list[Any]]:
        """The categories of each categorical column, in the order of `probabilities`."""
        return {column.name: list(column.levels) for column in self._fitted.model.family.columns if column.levels}

    @property
    def means_(self) -> Array:
        if "means" not in self._fitted.params:
            raise AttributeError(f"This model's parameters are {list(self.params_)}.")
        return self._fitted.params["means"].copy()
