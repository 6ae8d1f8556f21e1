"""From an HMM's settings and sequences to its model, and from that to its parameters by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.data.containers import columns_of
from emkit.data.formulas import Formulas
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.estimators import covariates, limits, settings
from emkit.estimators.any_family import AnyFamily
from emkit.estimators.chain_fitting import FittedChain, require_a_path
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.observations import Observations
from emkit.estimators.sequences import (
    Sequenced,
    is_list_of_sequences,
    read_sequences,
)
from emkit.estimators.specification import Layout
from emkit.families.family import Family
from emkit.families.nested import Nested
from emkit.models.hmm.model import HiddenMarkov
from emkit.parameters import Simplex, Space


class ChainCore(AnyFamily):
    formula: str | None
    shared: Sequence[str] | None
    ridge: float
    n_mix: int
    initial: Any

    def _observe(
        self, X: Any, sample_weight: Any, labels: Any, *, lengths: Any = None, groups: Any = None
    ) -> Observations:
        settings.whole("n_components", self.n_components, 1, limits.MOST_STATES)
        wanted = self._wanted(X[0] if is_list_of_sequences(X) else X, groups)
        sequenced = read_sequences(X, lengths, groups, wanted, dates_allowed=settings.is_auto(self.family))
        observed = self._observed(sequenced, sample_weight, labels, self.get_params(deep=False))
        return replace(observed, group=groups if isinstance(groups, str) else None)

    def _specify(self, observed: Observations) -> tuple[FittedComponents, Rows]:
        fitted, rows = super()._specify(observed)
        require_a_path(fitted.model.loosest_chain, rows, observed.table)
        return fitted, rows

    def _observe_again(self, X: Any, sample_weight: Any, labels: Any = None, **structure: Any) -> Observations:
        return self._observed(self._sequenced(X, **structure), sample_weight, labels, self._fitted.settings)

    def _formulas(self, names: Sequence[str]) -> Formulas | None:
        if self.formula is None:
            if self.shared is not None or covariates.ridge({"ridge": self.ridge}):
                raise InputError("shared and ridge are for the coefficients of a formula, and this model has none.")
            return None
        formulas = Formulas.parse(self.formula, None, [name for name in names if name not in self._trials(names)])
        if formulas.response is None or not settings.is_auto(self.covariance_type):
            raise InputError("formula needs a response, as in 'y ~ x', and no covariance_type. See shared=['scales'].")
        return covariates.with_zeros(formulas, self.family)

    def _sequenced(self, X: Any, lengths: Any = None, groups: Any = None) -> Sequenced:
        if lengths is None and groups is None and self._fitted.group in columns_of(X):
            groups = self._fitted.group
        sequenced = read_sequences(X, lengths, groups, self._fitted.names)
        return sequenced._replace(table=self._table(sequenced.table))

    def _wrapped(self, family: Family) -> Family:
        n_mix = settings.whole("n_mix", self.n_mix, 1, limits.MOST_STATES)
        return family if n_mix == 1 else Nested(family, n_mix)

    def _assemble(self, names: list[str] | None, n_features: int, layout: Layout, box: Any = None) -> FittedChain:
        k = settings.whole("n_components", self.n_components, 1, limits.MOST_STATES)
        family = self._bound(layout)
        initial = self.initial
        if isinstance(initial, str):
            settings.choice("initial, as a word,", initial, ("estimated", "stationary", "uniform"))
        word = initial if isinstance(initial, str) else None
        held = {} if word in ("estimated", "stationary") else {"initial": np.full(k, 1 / k) if word else initial}
        fixed = self._ruled_out(k, word == "stationary") | held
        for name, values in self._internal(self.fixed, family, layout, "fixed").items():
            fixed[name] = (
                np.fmin(fixed[name], np.array(values, float))
                if np.shape(values) == np.shape(fixed.get(name, "")) != ()
                else values
            )
        pseudocount = settings.is_given(self.prior) / k
        model = HiddenMarkov(
            family, fixed=fixed, steady=word == "stationary", pseudocount=pseudocount, n_jobs=settings.jobs(self.n_jobs)
        )
        if model.steady and (transient := np.flatnonzero(model.loosest_chain.initial < 1e-50)).size:
            raise InputError(
                f"The chain leaves state {transient[0]} for good, so with initial='stationary' it is never in it."
            )
        return FittedChain(
            params={},
            names=names,
            n_features=n_features,
            settings=self.get_params(deep=False),
            model=model,
            layout=layout,
        )

    def _ruled_out(self, k: int, steady: bool) -> Params:
        """Zeros among the starting transitions lay out the model, and so then do those among the first states."""
        start = self.start if isinstance(self.start, Mapping) else {}
        space = Space({"initial": Simplex(k), "transition": Simplex((k, k))})
        given = space.read_valid(
            {name: start[name] for name in space.constraints if name in start and not (steady and name == "initial")},
            "start",
        )
        laid_out = "transition" in given and not given["transition"].all()
        return {name: np.where(values == 0, 0, np.nan) for name, values in given.items()} if laid_out else {}

    def _describe(self) -> dict[str, Any]:
        return super()._describe() | {"from_one_sequence": self._fitted.from_one_sequence}

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> FittedComponents:
        fitted: Any = super()._restore(saved, own)
        fitted.from_one_sequence = bool(saved["from_one_sequence"])
        return fitted

    def _title(self) -> str:
        k = self._fitted.model.n_components
        return f"Hidden Markov model: {k} state{'s' * (k > 1)}; {self._family_names()}"

    def _public(self, params: Params) -> Params:
        return {"initial": self._fitted.model.chain(params).initial.copy()} | super()._public(params)

    def _shaped(self, values: Params) -> Params:
        return {"initial": np.full(len(values["transition"]), np.nan)} | super()._shaped(values)

    def _entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        if name in ("initial", "transition"):
            return " to ".join(str(self._component_names()[i]) for i in index)
        return super()._entry_label(name, index)
