"""A fitted mixed model as users see it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import columns_of
from emkit.estimator import Plot, View, numbered
from emkit.models.mixed.encoding import MixedEncoding
from emkit.models.mixed.inferences import law_of_coefficients
from emkit.models.mixed.likelihoods.generalised import GeneralisedMixed
from emkit.models.mixed.model import GrowthMixture
from emkit.presentation.summary import Entry, Summary
from emkit.wording import counted
lazy from emkit.models.mixed import plots

_PLENTY = 1000  # Degrees of freedom.


class MixedView(View):
    model: GrowthMixture
    encoding: MixedEncoding

    def title(self) -> str:
        family = self.model.family
        response = f"{family.name} for {self.encoding.column.name}"
        if self.model.n_components > 1:
            kind = "Growth mixture" if family.variances.n_effects else "Latent class growth model"
            return f"{kind}: {self.model.n_components} components; {response}"
        if isinstance(family, GeneralisedMixed):
            return f"Generalised mixed model: {response}"
        return f"Linear mixed model by {'REML' if self.fitted.settings['reml'] else 'ML'}: {self.encoding.column.name}"

    def component_names(self) -> list[str]:
        names = self.encoding.label_names or []
        return [str(names[c] if c < len(names) else c) for c in range(self.model.n_components)]

    def weights(self) -> Array:
        return np.array(self.params.get("weights", self.fitted.facts["shares"]))

    def columns_by_parameter(self) -> dict[str, list[str]]:
        family = self.model.family
        gate = self.model.gate
        columns = dict.fromkeys(gate.parameters, gate.predictors.names) if gate else {}
        columns["coefficients"] = family.design.predictors.names
        columns |= {name: factor.effects for name, factor in family.variances.factors.items()}
        return {name: list(own) for name, own in columns.items()}

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        family = self.model.family
        components = self.component_names()
        if self.model.gate and name in self.model.gate.parameters:
            return self.model.gate.entry_label(index, components)
        if name == "weights":
            return components[index[0]] if len(components) > 1 else None
        is_shared = name not in family.free
        labels = []
        if name == "coefficients":
            is_shared = family.linear.coefficients.shared[index[1]]
            labels = [family.design.predictors.names[index[1]]]
        elif factor := family.variances.factors.get(name):
            labels = [f"{factor.name}: {', '.join(dict.fromkeys(factor.effects[j] for j in index[1:]))}"]
        whose = [] if len(components) == 1 else ["all" if is_shared else components[index[0]]]
        return ", ".join(whose + labels)

    def facts(self) -> Iterator[tuple[str, str]]:
        groups = [(f"Groups of {name}", f"{count:,.10g}") for name, count in self.estimator.n_groups_.items()]
        for position, (name, value) in enumerate(super().facts()):
            is_restricted = name == "Log-likelihood" and self.fitted.settings["reml"]
            yield "Restricted log-likelihood" if is_restricted else name, value
            yield from () if position else groups
        family = self.model.family
        if isinstance(family, GeneralisedMixed) and family.variances.n_effects:
            yield "Quadrature", "Laplace" if family.n_nodes == 1 else counted(family.n_nodes, "node")

    def _entries(self, name: str, level: float) -> Iterator[Entry]:
        entries = super()._entries(name, level)
        if name != "coefficients" or (law := law_of_coefficients(self.fitted)) is None:
            return entries
        errors = self.result.inference.errors
        error = errors.values[name] if errors else np.full(law.dof.shape, np.nan)
        margins = law.quantiles(level) * error
        p_values = law.p_values(self.params[name] / error)
        return (
            own._replace(lower=own.estimate - margins[at], upper=own.estimate + margins[at], p_value=p_values[at])
            for own, (_, at) in zip(entries, self.labelled_entries(name), strict=True)
        )

    def summary(self, level: float) -> Summary:
        summary = super().summary(level)
        return replace(summary, notes=[*self._deviations(), *self._few_groups(), *summary.notes])

    def _deviations(self) -> Iterator[str]:
        family = self.model.family
        variances = family.variances
        for c, component in enumerate(self.component_names() if family.free else [""]):
            parts = [_spread(own.name, own.effects, self.params[name][c]) for name, own in variances.factors.items()]
            if family.continuous:
                parts.append(f"residual {np.sqrt(self.params['residual_variances'][c]):.4g}")
            whose = f" in component {component}" if family.free and self.model.n_components > 1 else ""
            if parts:
                yield f"Standard deviations{whose}: {'; '.join(parts)}."

    def _few_groups(self) -> Iterator[str]:
        law = law_of_coefficients(self.fitted)
        dof = np.empty(0) if law is None else law.dof[self.model.parameters["coefficients"].free]
        if self.result.inference.errors and dof.min(initial=_PLENTY) < _PLENTY:
            least = f"{dof.min():.3g}"
            span = least if least == f"{dof.max():.3g}" else f"{least} or more"
            also = "" if self.fitted.settings["reml"] else ", and for the variance that ML lacks"
            yield f"The coefficients' tests and intervals allow for {span} degrees of freedom{also}."

    def details(self) -> dict[str, Any]:
        law = law_of_coefficients(self.fitted)
        return {
            "family": self.model.family.name,
            "reml": self.fitted.settings["reml"],
            "n_groups": self.estimator.n_groups_,
            "predictors": self.columns_by_parameter(),
            "degrees_of_freedom": law and law.dof,
        }

    def role(self, column: str | int) -> str:
        return "predictor" if column in self.encoding.input_names() else self.model.family.name

    def plots(self, columns: Any) -> dict[str, Plot]:
        lines = {"lines": Plot(plots.lines, plots.LINES, needs_data=True, possible=bool(self.encoding.input_names()))}
        effects = {"effects": Plot(plots.effects, plots.EFFECTS, needs_data=True)}
        if not self.model.family.variances.n_effects:
            return lines
        return lines | effects if plots.times_in(self.encoding) else effects | lines

    def prediction_columns(self, table: Any, groups: Array | None) -> dict[str, Array]:
        """If the table has responses, each subject is predicted from its own. If not, every subject is new."""
        estimator = self.estimator
        found = {"population": estimator.predict_population(table)}
        if self.model.gate is not None:
            found |= numbered("gate", estimator.gate_probabilities(table))
        if not set(self.encoding.names or ()) <= set(columns_of(table)):
            return found | {"prediction": found["population"]}
        history = estimator._history(table, {"groups": groups})
        found["prediction"] = estimator._prediction(table).given(history, groups).overall()[0]
        if self.model.n_components > 1:
            posterior = estimator.predict_proba(table, groups=groups)
            best = np.where(np.isnan(posterior[:, 0]), -1, posterior.argmax(axis=1))
            found |= {"component": best} | numbered("probability", posterior)
        return found


def _spread(factor: str, effects: list[str], covariance: Array) -> str:
    deviations = np.sqrt(covariance.diagonal().clip(0))
    text = f"{factor}: {', '.join(f'{name} {own:.4g}' for name, own in zip(effects, deviations, strict=True))}"
    if len(effects) == 2 and covariance[0, 1] and deviations.all():
        text += f", with correlation {covariance[0, 1] / deviations.prod():.2f}"
    return text
