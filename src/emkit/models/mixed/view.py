"""A fitted mixed model as users see it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows, columns_of
from emkit.estimator import Plot, View, numbered
from emkit.models.mixed.encoding import MixedEncoding
from emkit.models.mixed.inferences import law_of_coefficients
from emkit.models.mixed.likelihoods.generalised import GeneralisedMixed
from emkit.models.mixed.likelihoods.subjects import visits_of
from emkit.models.mixed.likelihoods.variances import Factor
from emkit.models.mixed.model import GrowthMixture
from emkit.presentation.groups import Groups
from emkit.presentation.lines import Line, estimated
from emkit.presentation.summary import Entry
from emkit.wording import counted
lazy from emkit.models.mixed import plots

_PLENTY = 1000  # Degrees of freedom.


class MixedView(View):
    model: GrowthMixture
    encoding: MixedEncoding

    def title(self) -> str:
        family = self.model.family
        response = f"{family.name} for {self.encoding.column.name}"
        response += f" = {self.encoding.outcomes[1]}" if self.encoding.outcomes else ""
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
        for name, value in super().facts():
            is_restricted = name == "Log-likelihood" and self.fitted.settings["reml"]
            yield "Restricted log-likelihood" if is_restricted else name, value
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

    def found(self) -> list[str]:
        """How the groups vary, and how much of the variance is theirs."""
        family = self.model.family
        counts = self.estimator.n_groups_
        if self.model.n_components > 1:
            return [f"They are classes of {count:,.10g} subjects, by {name}." for name, count in counts.items()]
        found = [
            f"Between the {counts[factor.name]:,.10g} groups of {factor.name}, {_spread(factor, self.params[name][0])}."
            for name, factor in family.variances.factors.items()
        ]
        if family.continuous:
            found.append(f"The residual sd is {np.sqrt(self.params['residual_variances'][0]):.3g}.")
            if [factor.effects for factor in family.design.factors] == [["Intercept"]]:
                between = self.params["random_covariances"].item()
                share = between / (between + self.params["residual_variances"].item())
                found.append(f"The intraclass correlation is {share:.2f}.")
        return found

    def groups(self) -> Groups | None:
        """A single regression is best read in the table of estimates."""
        if (k := self.model.n_components) == 1:
            return None
        errors = self.result.inference.errors
        lines = [Line("", "share", self.weights(), "share")]
        for name, column in (("coefficients", self.encoding.column.name), ("gating_coefficients", "log-odds")):
            for j, predictor in enumerate(self.columns_by_parameter().get(name, ())):
                subject = "intercept" if predictor == "Intercept" else f"coefficient of {predictor}"
                own = errors.values[name][:, j] if errors else None
                line = estimated(
                    str(column), predictor, self.params[name][:, j], own, f"higher {subject}", f"lower {subject}"
                )
                lines.append(line if name == "coefficients" else line._replace(contrast=None))
        for name, factor in self.model.family.variances.factors.items():
            deviations = np.sqrt(self.params[name].diagonal(0, 1, 2).clip(0))
            lines += [Line("sd", effect, own) for effect, own in zip(factor.effects, deviations.T, strict=True)]
        if self.model.family.continuous:
            lines.append(Line("sd", "residual", np.sqrt(self.params["residual_variances"])))
        if "dispersions" in self.params:
            lines.append(Line("", "dispersion", self.params["dispersions"]))
        names = [int(name) if not self.encoding.label_names else name for name in self.component_names()]
        return Groups("component", names, [*lines, *self.crossed(self.assigned, k)], self.weights())

    def assigned(self, subjects: Rows) -> Array:
        """The most probable component of each visit's subject."""
        return visits_of(subjects).repeated(self.model.log_joint(self.params, subjects).argmax(axis=1))

    def notes_on_trust(self) -> list[str]:
        return [*super().notes_on_trust(), *self._few_groups()]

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


def _spread(factor: Factor, covariance: Array) -> str:
    deviations = np.sqrt(covariance.diagonal().clip(0))
    text = " and ".join(f"{name} has an sd of {own:.3g}" for name, own in zip(factor.effects, deviations, strict=True))
    if len(deviations) == 2 and covariance[0, 1] and deviations.all():
        text += f", with a correlation of {covariance[0, 1] / deviations.prod():.2f}"
    return text
