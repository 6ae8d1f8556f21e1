"""One factor analyser.

Complete data matter only through their mean and covariance, so many rows cost no more than few.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows, add_up, serial_blas
from emkit.engine import Problem, Result, SearchBudget, Settings, begin, finish
from emkit.engine.search.partitions import leading_axes
from emkit.families.factors import Factors
from emkit.families.factors.family import most_factors
from emkit.families.factors.posterior import Posterior
from emkit.fitting import Place
from emkit.inference.examination import ascent_from
from emkit.inference.verdict import Diagnosis, degenerate
from emkit.models.components.base import ComponentModel
from emkit.models.mixture.findings.strays import find_stray
from emkit.models.mixture.information import MixtureForms
from emkit.models.mixture.model import Mixture, MixtureStats
from emkit.parameters import Coordinates
from emkit.wording import counted

_MOST_CONDENSED_COLUMNS = 1500
_MOST_SCORED_COLUMNS = 60
_SCORING_STEPS = 30
_QUICK = 20  # Iterations.


def _scored(covariance: Array, guess: Array, q: int) -> Array:
    """The noise at which Fisher scoring settles, with the loadings at their best. If it does not soon, the guess."""
    noise = guess
    ridge = 1e-6 * np.eye(len(guess))
    for _ in range(_SCORING_STEPS if q < len(guess) else 0):
        scale = noise**-0.5
        values, axes = np.linalg.eigh(covariance * scale * scale[:, None])
        values = values[:-q]
        axes = axes[:, :-q]  # Those that the factors leave.
        step = np.linalg.solve((axes @ axes.T) ** 2 + ridge, axes**2 @ (values - 1))
        longest = np.abs(step).max()
        noise = noise * np.exp(step / max(longest, 1))
        if longest < 1e-9:
            return noise
    return guess


class _CondensedForms(MixtureForms):
    """The information depends on complete rows only through their mean and covariance. The sandwich needs them all."""

    model: FactorModel

    def sums(self, data: Rows) -> Any:
        return super().sums(self.model.condensed(data))


class FactorModel(Mixture):
    family: Factors

    def condensed(self, data: Rows) -> Rows:
        """Two rows for each column, with the same mean and covariance, if those are far fewer."""
        n_rows, d = data.values.shape
        if data.gaps or not data.n or n_rows < 4 * d or d > _MOST_CONDENSED_COLUMNS:
            return data
        if "condensed" not in data.kept:
            centres, units = np.array([(column.centre, column.spread) for column in self.family.columns]).T

            def moments(batch: Rows, _: slice) -> tuple[Array, Array]:
                deviations = batch.numbers - centres
                weights = batch.weight_of_each
                rooted = deviations if batch.weights is None else deviations * np.sqrt(weights)[:, None]
                return np.ascontiguousarray(weights) @ deviations, rooted.T @ rooted

            shift, squares = (own / data.n for own in add_up(moments, data, d * (d + 20), self.n_jobs))
            variances, axes = np.linalg.eigh((squares - np.outer(shift, shift)) / np.outer(units, units))
            root = (axes * np.sqrt(d * np.maximum(variances, 0))).T * units
            data.kept["condensed"] = Rows(centres + shift + np.r_[root, -root], np.full(2 * d, data.n / (2 * d)))
        return data.kept["condensed"]

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        def of_batch(batch: Rows, _: slice) -> tuple[float, Any]:
            (posterior,) = self.family.posteriors(params, batch)
            weights = np.ascontiguousarray(batch.weight_of_each)
            return float(weights @ posterior.log_densities()), self.family.gathered(params, [posterior.sums(weights)])

        log_likelihood, stats = add_up(of_batch, self.condensed(data), self.work_per_row, self.n_jobs)
        if data.penalties is not None:
            log_likelihood -= data.weight_of_each @ data.penalties
        return MixtureStats(counts := np.array([data.n]), stats, counts), log_likelihood

    def work_per_pass(self, data: Rows) -> float:
        return len(self.condensed(data)) * self.work_per_row

    def closed_forms(self, params: Params, stats: MixtureStats, coordinates: Coordinates) -> MixtureForms:
        expansion = self._joint_expansion(self.weights.expansion(params), self.family.expansion(params))
        return _CondensedForms(self, expansion, coordinates, stats.counts)

    def spectral_start(self, data: Rows, rng: np.random.Generator | None = None) -> Params:
        """The best loadings for a guess at the noise: what the other columns cannot predict, or else a random share."""
        rows = self.condensed(data).spaced(20_000)
        q = self.family.n_factors
        values = rows.numbers
        weights = rows.weight_of_each / rows.n
        known = ~np.isnan(values)
        averages = weights @ np.where(known, values, 0) / (weights @ known + 1e-300)
        mean = np.where(known.any(axis=0), averages, self.provisional["means"][0])
        deviations = np.where(known, values - mean, 0) * np.sqrt(weights)[:, None]
        variances = np.maximum(np.sum(deviations**2, axis=0), self.family.floors)
        noise = variances / 2
        d = len(mean)
        if self.family.noise == "isotropic":
            unexplained = variances.sum() - np.sum(leading_axes(deviations, q)[0] ** 2)
            noise = np.full(d, max(unexplained / max(d - q, 1), self.family.floors[0]))
        elif rng is not None:
            noise = variances * rng.uniform(0.05, 0.95, d)
        elif len(rows) >= 2 * d and d <= 300:
            standard = deviations / np.sqrt(variances)
            noise = variances * (1 - q / (2 * d)) / np.linalg.inv(standard.T @ standard + 1e-3 * np.eye(d)).diagonal()
            if d <= _MOST_SCORED_COLUMNS and not data.gaps:
                noise = _scored(deviations.T @ deviations, noise, q)
        sizes, axes = leading_axes(deviations / np.sqrt(noise), q)
        loadings = self.provisional["loadings"][0] / 10
        least = 1e-8 if self.family.noise == "isotropic" else 1e-2
        loadings[:, : len(sizes)] = axes * np.sqrt(np.maximum(sizes**2 - 1, least)) * np.sqrt(noise)[:, None]
        start = {"means": mean[None], "loadings": loadings[None], "noise_variances": noise[None]}
        start |= {"pattern": loadings[None]} if self.family.is_oblique else {}
        return self.space.impose(self.provisional | start)

    def scores(self, params: Params, data: Rows) -> Array:
        """Rows x factors: their means given the rows."""
        (analyser,) = self.family.analysers(params)
        scores = np.empty((len(data), self.family.n_factors))
        # Near the origin no digits are lost if the mean is taken off afterwards, which saves a copy of the rows.
        direct = not data.gaps and bool((analyser.mean**2 < 1e6 * analyser.noise).all())
        regression = analyser.for_whole_rows[1]

        def fill(batch: Rows, place: slice) -> None:
            if direct:
                np.subtract(batch.numbers @ regression, analyser.mean @ regression, out=scores[place])
            else:
                scores[place] = Posterior(analyser, batch).factors

        with serial_blas(data.values.size):
            add_up(fill, data, 2 * data.values.shape[1] if direct else self.work_per_row, self.n_jobs)
        if not self.family.is_oblique:
            return scores
        units = self.family.units[:, None]  # The pattern times its factors is the loadings times theirs.
        return scores @ np.linalg.lstsq(params["pattern"][0] / units, params["loadings"][0] / units)[0].T

    def search(
        self, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        """Other optima come with too many factors, and so with a slow first run or a Heywood case."""
        data = problem.data

        def run(rules: Settings, rng: np.random.Generator | None = None) -> Result:
            return finish(begin(problem, problem.space.impose(self.spectral_start(data, rng) | given)), rules)

        results = [first := run(settings)]
        doubtful = len(first.history) > _QUICK or self.family.heywood_cases(first.state.params).any()
        affordable = int(np.clip(3e7 / self.work_per_pass(data), 1, 8)) if doubtful and not problem.full_data else 1
        if first.converged and not given and self.family.noise != "isotropic":
            rules = replace(settings, callback=None, max_iter=min(settings.max_iter, max(2 * len(first.history), 500)))
            results += [run(rules, rng) for _ in range((budget.n_init or affordable) - 1)]
        # With gaps, a few rows can make columns seem to repeat each other. Without, they do, and the verdict says so.
        sound = [own for own in results if own.converged and not (data.gaps and self.spurious(*own.state[:2], data))]
        highest = max(own.state.objective for own in sound or [first])
        best = [own for own in sound or [first] if own.state.objective > highest - 1e-5]
        return replace(best[0], n_starts=len(results), n_best=len(best))

    def finding(self, problem: Problem, result: Result, place: Place) -> Diagnosis | None:
        d = len(self.family.columns)
        q = self.family.n_factors
        if q > (most := most_factors(d, self.family.noise)) and self.family.parameters["noise_variances"].fixed is None:
            columns = "1 column identifies" if d == 1 else f"{d} columns identify"
            advice = "The covariance that it implies is usable, but not its loadings. Use fewer factors."
            return Diagnosis(
                "not_identified", f"{columns} at most {counted(most, 'factor')}, and the model has {q}.", advice
            )
        if collapse := self.collapse(*result.state[:2], problem.data):
            advice = "Use fewer factors, or leave out a column that repeats others."
            return degenerate(collapse.replace("Component 0", "The model", 1), advice)
        finding = self._idle_factor(problem, result) or ComponentModel.finding(self, problem, result, place)
        if not result.converged or (strays := find_stray(self, problem, result.state)) is None:
            return finding
        named = strays.diagnosis(problem.data, place, "Component", "")
        return replace(named, reason=named.reason.replace("component 0", "the model"))

    def _idle_factor(self, problem: Problem, result: Result) -> Diagnosis | None:
        """EM never raises the rank of the loadings, so a start of too low a rank ends at a saddle."""
        params = result.state.params
        loadings = params["loadings"][0] / self.family.units[:, None]
        if not result.converged or np.linalg.matrix_rank(loadings, 1e-6) == self.family.n_factors:
            return None
        nudged = params | {"loadings": params["loadings"] + self.spectral_start(problem.data)["loadings"] / 10}
        ascent = ascent_from(problem, result.state, "A factor has no loadings of its own.", [nudged])
        return ascent.diagnosis() if ascent else None
