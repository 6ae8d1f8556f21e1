"""pLSA and LDA as models for the engine.

Both share each token out among the topics, in proportion to a weight in its document times a weight for its term. They
differ in how counts become weights. The engine's parameters are the square roots of the expected counts: a jump
cannot make those negative, and their plain distance is Fisher's. Each document's are among them, so that a pass goes on
from where the last one ended, and no bound ever falls.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import digamma, gammaln
lazy from scipy.sparse import csr_array

from emkit.arrays import Array, Params
from emkit.data.batches import add_in_order
from emkit.data.matrices.documents import Documents
from emkit.engine import EMRun, PartitionedModel, Problem, Result, SearchBudget, Settings
from emkit.fitting import Place, ReadyMade
from emkit.inference.analysis import stopping_finding
from emkit.inference.verdict import Diagnosis
from emkit.kernels import topics as kernels
from emkit.kernels.simd.tiles import aligned
from emkit.kernels.simd.vectors import LANES
from emkit.models.topics import dirichlet
from emkit.models.topics.search import search_topics
from emkit.models.topics.starts import directions
from emkit.parameters import Metric, Real

_FOLD_IN_STEPS = 500
_FOLD_IN_TOLERANCE = 1e-4


def _smoothing_for(data: Documents) -> tuple[float, float]:
    """Counts added to each topic of a document, and to each term of a topic, on the way to a start.

    They shrink with counts that are small fractions, which they would otherwise drown.
    """
    unit = min(float(data.counts.sum() / max(np.count_nonzero(data.counts), 1)), 1.0)
    return 0.1 * unit, 0.01 * unit


class TopicStats(NamedTuple):
    documents: Array
    """Documents x topics: the expected counts."""

    terms: Array
    log_weights: Array
    """Each topic's mean expected log-weight in a document."""


class Swept(NamedTuple):
    counts: Array
    scores: Array
    ratios: Array
    log_weights: Array


class Topics(PartitionedModel, ReadyMade):
    """pLSA. With a `smoothing` prior for the documents and the terms, it is fitted to its posterior mode."""

    trusted = True
    smooth = False
    features_share_units = True
    refinements = 0
    exchangeable = True
    """False if the priors give the topics an order."""

    def __init__(
        self, k: int, data: Documents, smoothing: tuple[float, float] = (0, 0), n_jobs: int | None = None
    ) -> None:
        self.n_components = k
        self.width = kernels.in_whole_lanes(k)
        self.smoothing = smoothing
        self.n_jobs = n_jobs
        self.parameters = {"documents": Real((len(data), self.width)), "terms": Real((data.n_terms, self.width))}
        self.live = (np.arange(self.width) < k).astype(float)
        self._n = data.n
        self._features: Array | None = None

    def without_data(self) -> Self:
        model = copy.copy(self)
        model._features = None
        return model

    def smoothed(self, k: int, data: Documents, like: Documents) -> Topics:
        """pLSA for these data, with the smoothing that suits those `like`, on the way to a start."""
        return Topics(k, data, _smoothing_for(like), self.n_jobs)

    def search(
        self, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        return search_topics(self, problem, settings, budget, given, rng)

    def arranged(self, problem: Problem, result: Result, reorder: bool) -> Result:
        """With the largest topic first."""
        if not (reorder and self.exchangeable):
            return result
        order = np.argsort(-np.square(result.state.params["terms"]).sum(axis=0), kind="stable")
        params = {
            name: value if name == "term_prior" else value.take(order[: value.shape[-1]], axis=-1)
            for name, value in result.state.params.items()
        }
        return replace(result, state=result.state._replace(params=params, stats=None))

    def finding(self, problem: Problem, result: Result, place: Place) -> Diagnosis | None:
        return stopping_finding(result)

    def padded(self, values: Array) -> Array:
        result = aligned(*values.shape[:-1], self.width)
        result[..., : self.n_components] = values
        return result

    def document_prior(self, params: Params) -> Array:
        return np.full(self.n_components, self.smoothing[0], float)

    def term_prior(self, params: Params) -> float:
        return self.smoothing[1]

    def probabilities(self, params: Params) -> Array:
        """Terms x topics, padded."""
        counts = np.square(params["terms"], out=aligned(*params["terms"].shape))
        if prior := self.term_prior(params):
            counts += prior
        counts *= self.live / (np.einsum("wc->c", counts) + 1e-300)
        return counts

    def swept(
        self, topics: Array, prior: Array, roots: Array, data: Documents, steps: int, tolerance: float, tally: bool
    ) -> Swept:
        counts = np.empty((len(data), self.width))
        scores = np.empty(len(data))
        priors = np.array([self.padded(prior) + (1 - self.live) * self.variational, self.live])

        def of_part(part: slice) -> tuple[Array, Array]:
            ends = data.ends[part.start : part.stop + 1]
            totals = (aligned(len(topics) * tally, self.width), aligned(1, self.width))
            scratch = aligned(3, self.width), aligned(3, kernels.in_whole_lanes(int(np.diff(ends).max())) + LANES)
            kernels.sweep(
                ends, data.terms, data.counts, data.weights[part], topics, priors, roots[part],
                self.variational, steps, tolerance, counts[part], scores[part], *totals, *scratch,
            )  # fmt: skip
            return totals

        # Each part has its own table of the terms, which must not cost more than its counts do.
        work = len(data.counts) * min(steps + 1, 20) // (20_000 + 20 * data.n_terms * tally)
        parts = data.parts(int(np.clip(work // 2 * 2, 1, 16 + len(data.counts) * (steps + 1) // 10**8)))
        ratios, log_weights = add_in_order(of_part, [(part,) for part in parts], self.n_jobs)
        if self.variational:
            scores += dirichlet.log_normaliser(prior)
        return Swept(counts, scores, ratios, log_weights[0, : self.n_components])

    def term_weights(self, params: Params) -> tuple[Array, float]:
        """Terms x topics, and what they add to the objective."""
        topics = self.probabilities(params)
        return topics, self.smoothing[1] and self.smoothing[1] * float(np.log(topics[:, : self.n_components]).sum())

    def e_step(self, params: Params, data: Documents) -> tuple[TopicStats, float]:
        topics, objective = self.term_weights(params)
        prior = self.document_prior(params)
        found = self.swept(topics, prior, params["documents"], data, self.refinements, 0.0, tally=True)
        objective += float(data.weights @ found.scores)
        if self.smoothing[0]:
            log_mixtures = np.log(self.mixtures(params["documents"] ** 2, params))
            objective += self.smoothing[0] * float(data.weights @ log_mixtures.sum(axis=1))
        term_counts = np.multiply(found.ratios, topics, out=topics)
        return TopicStats(found.counts, term_counts, found.log_weights / data.weights.sum()), objective

    def m_step(self, params: Params, stats: TopicStats) -> Params:
        return {"documents": np.sqrt(stats.documents), "terms": np.sqrt(stats.terms * (stats.terms > 1e-60))}

    def mixtures(self, counts: Array, params: Params) -> Array:
        """Documents x topics: the mean weights. An empty document has those of the prior, or equal ones."""
        weights = counts[:, : self.n_components] + self.document_prior(params) + 1e-300
        return weights / weights.sum(axis=1, keepdims=True)

    def even(self, data: Documents) -> Array:
        return np.sqrt(np.outer(data.lengths, self.live / self.n_components))

    def folded_in(self, params: Params, data: Documents, topics: Array | None = None) -> Swept:
        """Each document on its own, from an even start, with the topics held: by default, at their mean."""
        topics = self.probabilities(params) if topics is None else topics
        prior = self.document_prior(params)
        tolerance = _FOLD_IN_TOLERANCE * self.n_components
        return self.swept(topics, prior, self.even(data), data, _FOLD_IN_STEPS, tolerance, tally=False)

    def work_per_pass(self, data: Documents) -> float:
        cells = (len(data) + data.n_terms) * self.width
        return len(data.counts) * (60 + 4 * self.width) * (1 + self.refinements) + 300 * cells

    def step_metric(self, params: Params) -> Metric:
        return dict.fromkeys(("documents", "terms"), lambda change: change * self._n**-0.5)

    def features(self, data: Documents) -> tuple[Array, Array]:
        if self._features is None:
            self._features = directions(data, self.n_components)
        return self._features, data.weights * np.sqrt(data.lengths) + 1e-9

    def started(self, term_counts: Array, data: Documents, background: float = 0.05) -> Params:
        """From terms x topics, moved off the zeros that EM could never leave."""
        common = data.term_totals[:, None] / self.n_components
        terms = self.padded(np.sqrt((1 - background) * term_counts + background * common))
        return {"documents": self.even(data), "terms": terms}

    def warmed(self, params: Params, data: Documents) -> Params:
        """After some steps under smoothing.

        Without it, documents and terms lock into whichever topics lead at first.
        """
        smooth = self.smoothed(self.n_components, data, data)
        run = EMRun(Problem(smooth, data), {name: params[name] for name in smooth.parameters})
        while run.n_iter < 30 and run.plain_gain > 2e-4 * data.n:
            run.step()
        start = self.started(run.state.stats.terms[:, : self.n_components], data)
        documents = np.sqrt(run.state.stats.documents + smooth.smoothing[0] * self.live)
        return params | {"documents": documents, "terms": start["terms"]}

    def shaken(self, params: Params, data: Documents, rng: np.random.Generator) -> Params:
        blur = rng.uniform(0.05, 0.7)
        noise = rng.gamma(shape := rng.uniform(0.5, 5), 1 / shape, (data.n_terms, self.n_components))
        counts = params["terms"][:, : self.n_components] ** 2
        start = self.started(((1 - blur) * counts + blur * counts.mean(axis=1, keepdims=True)) * noise, data)
        return self.warmed(params | {name: start[name] for name in ("documents", "terms")}, data)

    def from_partition(self, data: Documents, labels: Array, near: Params | None = None) -> Params:
        members = (labels[:, None] == np.arange(self.n_components)) * data.weights[:, None]
        start = self.started(data.matrix.T @ members, data)
        return start if any(self.smoothing) else self.warmed(start, data)

    def log_joint(self, params: Params, data: Documents) -> Array:
        return 4 * np.log(self.mixtures(params["documents"] ** 2, params) + 1e-3)


class LatentDirichlet(Topics):
    """The logs of the priors are among the parameters, and stay as they start unless they are `estimated`."""

    variational = True
    refinements = 1

    def __init__(
        self,
        k: int,
        data: Documents,
        priors: tuple[Array, float],
        estimated: tuple[bool, bool],
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(k, data, n_jobs=n_jobs)
        self.parameters = {**self.parameters, "document_prior": Real(k), "term_prior": Real(1)}
        self.priors = {"document_prior": np.log(priors[0]), "term_prior": np.log([priors[1]])}
        self.estimated = estimated
        self.exchangeable = not np.ptp(priors[0])

    def document_prior(self, params: Params) -> Array:
        return dirichlet.from_logs(params["document_prior"])

    def term_prior(self, params: Params) -> float:
        return float(dirichlet.from_logs(params["term_prior"])[0])

    def _expected(self, roots: Array, prior: float) -> tuple[Array, float, float]:
        """exp(E log probability), minus the topics' divergence from their prior, and the mean of E log probability."""
        totals = np.einsum("wc,wc->c", roots, roots) + prior * len(roots)
        k = self.n_components
        weights = aligned(*roots.shape)
        sums = aligned(3, self.width)
        kernels.expected_topics(roots, prior, np.array([-digamma(totals), self.live]), weights, sums)
        constant = gammaln(prior * len(roots)) - len(roots) * gammaln(prior)
        closeness = float(np.sum((constant + sums[0] - sums[1] - gammaln(totals))[:k]))
        return weights, closeness, sums[2, :k].mean() / len(roots)

    def term_weights(self, params: Params) -> tuple[Array, float]:
        return self._expected(params["terms"], self.term_prior(params))[:2]

    def m_step(self, params: Params, stats: TopicStats) -> Params:
        stepped = super().m_step(params, stats) | {name: params[name] for name in self.priors}
        if self.estimated[0]:
            stepped["document_prior"] = np.log(dirichlet.best_prior(self.document_prior(params), stats.log_weights))
        if self.estimated[1]:
            mean_log = self._expected(params["terms"], prior := self.term_prior(params))[2]
            best = dirichlet.best_prior(np.array([prior]), np.array([mean_log]), len(stats.terms))
            stepped["term_prior"] = np.log(best)
        return stepped

    def step_metric(self, params: Params) -> Metric:
        return {**super().step_metric(params), **dict.fromkeys(self.priors, lambda change: change / 10)}

    def started(self, term_counts: Array, data: Documents, background: float = 0.05) -> Params:
        return super().started(term_counts, data, background) | self.priors

    def of_new_documents(self, params: Params, data: Documents) -> tuple[Array, float]:
        """Terms x topics: their expected counts. And their part of the bound."""
        topics = self.term_weights(params)[0]
        tolerance = 100 * _FOLD_IN_TOLERANCE * self.n_components
        found = self.swept(topics, self.document_prior(params), self.even(data), data, 50, tolerance, tally=True)
        return found.ratios * topics, float(data.weights @ found.scores)

    def nudges(self, params: Params, stats: TopicStats, data: Documents) -> Iterator[tuple[str, Params]]:
        """Each document's own bound has many peaks, and an even start may reach a higher one."""
        topics = self.term_weights(params)[0]
        afresh = self.folded_in(params, data, topics)
        as_fitted = self.swept(topics, self.document_prior(params), params["documents"], data, 1, 0, False)
        gains = afresh.scores - as_fitted.scores
        if data.weights @ np.maximum(gains, 0) > 3e-5 * data.n:
            documents = np.where(gains[:, None] > 0, np.sqrt(afresh.counts), params["documents"])
            yield "Documents are held in poor topics.", params | {"documents": documents}

    def sample(self, params: Params, n_documents: int, length: int, rng: np.random.Generator) -> tuple[Any, Array]:
        proportions = rng.dirichlet(self.document_prior(params), n_documents)
        topics = self.probabilities(params)
        counts = rng.multinomial(length, proportions).T
        documents = np.concatenate([np.repeat(np.arange(n_documents), own) for own in counts])
        terms = np.concatenate([rng.choice(len(topics), own.sum(), p=topics[:, c]) for c, own in enumerate(counts)])
        matrix = csr_array((np.ones(len(terms), np.int64), (documents, terms)), shape=(n_documents, len(topics)))
        return matrix, proportions
