"""A fitted mixture of regressions as users see it."""

from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.estimator import Plot, numbered
from emkit.models.mixture.view import MixtureView
lazy from emkit.models.experts import plots


class ExpertsView(MixtureView):
    @property
    def has_cure(self) -> bool:
        return self.fitted.settings["cure"] is not None

    def title(self) -> str:
        model = self.model
        regression = f"{self.family_names()} for {self.encoding.columns[0].name}"
        regression += ", with a cure" if self.has_cure else ""
        if model.gate:
            return f"Mixture of experts: {' x '.join(map(str, model.gate.branching))} components; {regression}"
        if model.n_components > 1:
            return f"Mixture of regressions: {model.n_components} components; {regression}"
        return f"Regression: {regression}"

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        return None if name == "weights" and self.model.n_components == 1 else super().entry_label(name, index)

    def data_arguments(self) -> list[str]:
        return ["data"] if self.fitted.settings["formula"] else ["X", "y"]

    def plots(self, columns: Any) -> dict[str, Plot]:
        band = {"band": Plot(plots.band, plots.CAPTION, needs_data=True, possible=bool(self.encoding.input_names()))}
        if self.has_cure:  # Its mean is infinite.
            return self.survival_plot()
        of_times = str(self.encoding.columns[0].name).startswith("Surv(")
        return self.survival_plot() | band if of_times else band | self.survival_plot()

    def prediction_columns(self, table: Any, groups: Array | None) -> dict[str, Array]:
        """The posterior is given too if the table has the response."""
        prediction = self.estimator.predict(table)
        if prediction.dtype == object:
            prediction = np.array(["" if level is None else str(level) for level in prediction])
        found = {"prediction": prediction}
        if self.has_cure:  # The mean is infinite, and so the prediction is the median.
            found = {
                "cure": self.estimator.cure_probabilities(table),
                "prediction": self.estimator.predict_quantiles(table, 0.5),
            }
        if self.model.gate is not None:
            found |= numbered("gate", self.estimator.gate_probabilities(table))
        if self.model.n_components > 1 and set(self.encoding.names or ()) <= set(table.keys):
            posterior = self.estimator.posterior_probabilities(table, groups=groups)
            best = np.where(np.isnan(posterior[:, 0]), -1, posterior.argmax(axis=1))
            found |= {"component": best} | numbered("probability", posterior)
        return found
