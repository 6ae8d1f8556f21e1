"""A fitted state-space model as users see it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.estimator import Plot, View, numbered
from emkit.inference.analysis import normal_quantile
from emkit.models.state_space.tracking import bounds
from emkit.presentation.groups import Groups
from emkit.presentation.lines import Line
lazy from emkit.models.state_space import plots


class SeriesView(View):
    def title(self) -> str:
        return self.model.form.title

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        """The zeros that lay out a matrix are left out."""
        if len(index) == 2 and not self.model.parameters[name].free[index] and self.params[name][index] == 0:
            return None
        return ", ".join(names[i] for names, i in zip(self.model.form.labels[name], index, strict=True))

    def tests_zero(self, name: str, label: str) -> bool:
        return name not in ("offsets", "initial_mean")

    def role(self, column: str | int) -> str:
        formulas = self.encoding.formulas
        return "regressor" if formulas and column in formulas.inputs else "series"

    def facts(self) -> Iterator[tuple[str, str]]:
        yield from super().facts()
        first = self.model.first
        counts = {"diffuse": len(first.diffuse), "stationary": len(first.stationary)}
        estimated = self.params.get("initial_mean", ())
        counts |= {"estimated": len(estimated)}
        kinds = {kind: count for kind, count in counts.items() if count}
        several = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        yield "First state", several if len(kinds) > 1 else next(iter(kinds), "given")

    def notes_on_rows(self) -> list[str]:
        is_left_out = self.fitted.settings.get("intercept") == "auto" and "offsets" not in self.params
        return super().notes_on_rows() + (
            ["The series have been centred, so there are no offsets."] if is_left_out else []
        )

    def details(self) -> dict[str, Any]:
        return {"states": list(self.model.form.components)}

    def predictions(self, table: Any, given: Mapping[str, Any]) -> dict[str, Array]:
        """The smoothed states with their 95% intervals, each series without its noise, and its interval with that."""
        tracker, rows, sequenced = self.estimator._tracked(table, None, given.get("groups"), given.get("time"), "auto")
        states = tracker.states(rows)
        quantile = normal_quantile(0.95)
        lower, upper = bounds(states, quantile)
        columns: dict[str, Array] = {}
        for i, name in enumerate(tracker.names):
            columns |= {name: states.means[:, i], f"{name}_lower": lower[:, i], f"{name}_upper": upper[:, i]}
        signal = tracker.signal(rows)
        lower, upper = bounds(signal._replace(variances=signal.variances + tracker.system.noise), quantile)
        for prefix, values in {"smoothed": signal.means, "lower": lower, "upper": upper}.items():
            columns |= numbered(prefix, values, self.encoding.series)
        return {name: sequenced.restored(values) for name, values in columns.items()}

    def plots(self, columns: Any) -> dict[str, Plot]:
        found = {
            "components": Plot(
                plots.components, "The series and the smoothed states, with 95% bands.", needs_data=True
            ),
            "residuals": Plot(
                plots.errors, "The standardised one-step errors, and their correlations.", needs_data=True
            ),
        }
        loadings = Plot(plots.loadings, "The correlation of each series with each smoothed state.", needs_data=True)
        return found | ({"loadings": loadings} if "loadings" in self.params else {})


class StructuralView(SeriesView):
    def found(self) -> list[str]:
        spreads = {
            "the " + name.replace("_variance", "").replace("seasonal", "season").replace("_", " of "): value**0.5
            for name, value in self.params.items()
            if "_variance" in name
        }
        noise = spreads.pop("the observation")
        changes = [f"{spread:.3g} for {name}" for name, spread in spreads.items() if spread]
        still = [name for name, spread in spreads.items() if not spread]
        found = [f"The noise has a standard deviation of {noise:.3g}." if noise else "There is no noise."]
        found += [f"A step's random change has a standard deviation of {_in_a_list(changes)}."] if changes else []
        return found + ([f"There is no random change in {_in_a_list(still)}."] if still else [])


class DynamicFactorView(SeriesView):
    def found(self) -> list[str]:
        if "transition" not in self.params:
            return []
        root = np.abs(np.linalg.eigvals(self.model.layout.system(self.params).transition)).max()
        if not 0.5 < root < 1:
            return []
        return [f"A shock to the factors loses half its size in about {np.log(0.5) / np.log(root):.1f} steps."]

    def groups(self) -> Groups:
        loadings = self.params["loadings"]
        table = np.column_stack([loadings, np.sqrt(self.params["noise_variances"])])
        lines = [Line(name, "loading", own) for name, own in zip(self.encoding.series_names, table, strict=True)]
        q = loadings.shape[1]
        return Groups("factor", [*range(q), "noise (sd)"], lines, traits=[""] * (q + 1))


def _in_a_list(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
