"""A fitted network as users see it. Its weights say nothing, so the summary has what they achieve."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.encoding import FamilyEncoding
from emkit.estimator import Plot, Request, View, numbered, positions
from emkit.inference.analysis import normal_quantile
from emkit.presentation.summary import Entry, Summary
from emkit.wording import counted
lazy from emkit.models.neural import plots

_MOST_POINTS = 2000
_MOST_COLUMNS = 30


class NeuralView(View):
    encoding: FamilyEncoding
    shown = {"bound": "lower bound", "gain": "gain over independent columns"}
    """The figures of the held-out rows, by name."""

    @property
    def figures(self) -> dict[str, Array]:
        return self.fitted.facts["figures"]

    def _layers(self) -> str:
        hidden = self.fitted.settings["hidden"]
        return f"hidden layers of {', '.join(map(str, hidden))}" if hidden else "linear"

    def families(self) -> dict[str | int, str]:
        return {column.name: self.model.family.family_of(j).name for j, column in enumerate(self.model.columns)}

    def role(self, column: str | int) -> str:
        return self.families().get(column, "measurement")

    def facts(self) -> Iterator[tuple[str, str]]:
        yield from super().facts()
        yield "Its Monte Carlo error", f"{self.figures['monte_carlo_error']:.3g}"
        yield "Held out", f"{self.figures['held_out_share']:.0%}" if self.model.can_memorise else "none"

    def findings(self) -> Iterator[Entry]:
        return iter(())

    def summary(self, level: float) -> Summary:
        entries = list(self.findings())
        for name, words in self.shown.items():
            mean, error = self.figures[name]
            margin = normal_quantile(level) * error
            per_row = f"{words}, per {'held-out ' if self.model.can_memorise else ''}row"
            entries.append(Entry(per_row, mean, error or np.nan, mean - margin, mean + margin))
        own = self.result.diagnose()
        notes = [f"Verdict: {own.verdict}. {own.reason} {own.advice}".rstrip()]
        notes += [f"Caution: {caution}" for caution in self.result.cautions()]
        notes += [*self.notes_on_gaps(), *self.result.notes]
        return Summary(self.title(), list(self.facts()), entries, notes, level, found=self.found())

    def details(self) -> dict[str, Any]:
        return {"family": self.families(), "figures": self.figures}

    def prediction_columns(self, table: Any, groups: Array | None) -> dict[str, Array]:
        scores, errors = self.estimator.score_samples(table, return_error=True)
        return {"log_density": scores, "log_density_error": errors}

    def plots(self, columns: Any) -> dict[str, Plot]:
        return {"samples": Plot(self._draw_samples, "Rows that were drawn from the model, over those of the data.")}

    def trace(self) -> Plot:
        def draw(request: Request) -> None:
            plots.training(request.canvas, self.figures["trace"], self.model.can_memorise)

        return Plot(draw, "The bound as the training went on. The fit is the best that the held-out rows allowed.")

    def _shown_rows(self, request: Request, needed: bool = False) -> Any:
        observed = request.observed(needed)
        return observed and self.fitted.rows(observed.table, observed.rows).spaced(_MOST_POINTS)

    def _draw_samples(self, request: Request) -> None:
        at = positions([column.name for column in self.model.columns], request.columns)
        rows = self._shown_rows(request)
        drawn = self.model.sample(self.params, len(rows) if rows else _MOST_POINTS, np.random.default_rng(0))
        plots.samples(request.canvas, rows and rows.numbers, drawn, self.model.columns, at)


class DiffusionView(NeuralView):
    def title(self) -> str:
        return f"Diffusion: {counted(len(self.model.columns), 'column')}, {self._layers()}"


class AutoencoderView(NeuralView):
    shown = {"score": "log-likelihood", "bound": "lower bound", "kl_gap": "KL gap"} | NeuralView.shown

    def title(self) -> str:
        return f"Variational autoencoder: {counted(self.model.n_latent, 'latent dimension')}, {self._layers()}"

    def facts(self) -> Iterator[tuple[str, str]]:
        yield from super().facts()
        yield "Reconstruction", f"{self.estimator.reconstruction_:.4f}"
        yield "Less the divergence", f"{self.estimator.divergence_:.4f}"

    def found(self) -> list[str]:
        in_use = f"Latent dimensions in use: {len(self.estimator.active_dimensions_)} of {self.model.n_latent}."
        return [in_use, f"The bound is about {self.estimator.kl_gap_:.2f} per row under the log-likelihood."]

    def findings(self) -> Iterator[Entry]:
        in_use = self.estimator.active_dimensions_
        for j, activity in enumerate(self.figures["activity"]):
            yield Entry(f"variance of means[dimension {j}]", activity, mark="" if j in in_use else "unused")
        shares = self.model.noise_variances(self.params) / self.model.scales**2
        for j in np.flatnonzero(self.model.continuous)[:_MOST_COLUMNS]:
            yield Entry(f"share of noise[{self.model.columns[j].name}]", shares[j])

    def prediction_columns(self, table: Any, groups: Array | None) -> dict[str, Array]:
        return numbered("latent", self.estimator.transform(table)) | super().prediction_columns(table, groups)

    def plots(self, columns: Any) -> dict[str, Plot]:
        latent = Plot(self._draw_latent, "The rows, in the latent dimensions that say most.", needs_data=True)
        return super().plots(columns) | {"latent": latent}

    def _draw_latent(self, request: Request) -> None:
        points = self.model.embedded(self.params, self._shown_rows(request, needed=True))
        plots.latent(request.canvas, points, sorted(np.argsort(-self.figures["divergences"])[:2].tolist()))
