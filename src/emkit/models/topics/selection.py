"""Choosing among topic models."""

from dataclasses import replace
from typing import Any

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array
from emkit.data.matrices.documents import Documents
from emkit.engine import SearchBudget
from emkit.errors import InputError
from emkit.models.topics.coherence import TOP_TERMS, npmi
from emkit.models.topics.corpus import Corpus
from emkit.selection.model_selection import Candidate, ModelSelection, criterion_for

_BACKGROUND = 1e-3  # The share of a held-out token's probability that is spread over all terms: pLSA has zeros.
_BLOCK = 1 << 16


class TopicSelection(ModelSelection):
    """Fits are dear, and learn nothing from one another, so each is made once."""

    def _compare(self, X: Any, given: dict[str, Any]) -> None:
        if "stop_words" in self.candidates[0].changes:
            raise InputError("Fits with other stop_words are of other tokens, and so cannot be ranked.")
        corpus: Any = self.estimator._observe(X, given)
        methods = {candidate.estimator.method for candidate in self.candidates}
        if self.criterion == "auto" and methods != {"lda"}:
            self.criterion = "cv"
        if self.criterion == "icl":
            raise InputError("Topic models have no ICL. Use criterion='cv'.")
        for method in methods:
            self.criterion = criterion_for(self.criterion, variational=method == "lda")
        n_folds = settings.whole("cv", self.cv, 2)
        rng = settings.generator(self.candidates[0].estimator.random_state)
        folds: Any = _folds(corpus.documents, n_folds, rng) if self.criterion == "cv" else []
        for n_done, candidate in enumerate(self.candidates, 1):
            own = candidate.estimator._fit(corpus, SearchBudget())
            candidate.figures = self._figures(candidate)
            candidate.figures["coherence"] = float(npmi(own.topics_, corpus.documents, TOP_TERMS).mean())
            if self.criterion == "cv":
                candidate.figures["cv"] = sum(_held_out_deviance(own, corpus, fold) for fold in folds)
            self.progress(n_done, len(self.candidates))

    def _figures(self, candidate: Candidate) -> dict[str, float]:
        own = candidate.estimator
        if own.method == "lda":
            return super()._figures(candidate)
        return {"log_likelihood": own.log_likelihood_, "bic": own.bic(), "aic": own.aic()}


def _folds(data: Documents, n_folds: int, rng: np.random.Generator) -> Array:
    """The tokens of every document are dealt out, as those of a new one would be needed to find its topics."""
    limits.count("cv", n_folds, len(data.counts))
    whole = np.floor(data.counts)
    folds = rng.multinomial(whole.astype(np.int64), np.full(n_folds, 1 / n_folds)).T.astype(float)
    folds[rng.integers(n_folds, size=len(whole)), np.arange(len(whole))] += data.counts - whole
    return folds


def _held_out_deviance(estimator: Any, corpus: Corpus, held_out: Array) -> float:
    data = corpus.documents
    training = replace(corpus, documents=data.with_counts(data.counts - held_out))
    fold = estimator._with(n_init=1)._fit(training, SearchBudget())
    documents = np.repeat(np.arange(len(data)), np.diff(data.ends))
    topics = fold.topics_.T.copy()
    total = 0.0
    for at in np.array_split(chosen := np.flatnonzero(held_out), 1 + len(chosen) // _BLOCK):
        chances = np.vecdot(fold.document_topics_[documents[at]], topics[data.terms[at]])
        logs = np.log((1 - _BACKGROUND) * chances + _BACKGROUND / data.n_terms)
        total += float(held_out[at] * data.weights[documents[at]] @ logs)
    return -2 * total
