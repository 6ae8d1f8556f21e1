"""A contest among topic models."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.documents import Documents
from emkit.errors import InputError
from emkit.estimators import limits, settings
from emkit.estimators.contest import Candidate, bound_figures, criterion_for
from emkit.estimators.topics import TopicModel, read_documents

_BACKGROUND = 1e-3  # The share of a held-out token's probability that is spread over all terms: pLSA has zeros.
_BLOCK = 1 << 16


def ranked(
    estimators: list[tuple[dict[str, Any], Any]],
    X: Any,
    sample_weight: Any,
    criterion: str,
    n_folds: int,
    progress: Callable[[int, int], object] | None,
) -> tuple[list[Candidate], str]:
    """The fitted candidates, and the criterion that suits them."""
    data, names = read_documents(X, sample_weight)
    methods = {own.method for _, own in estimators}
    criterion = "cv" if criterion == "auto" and methods != {"lda"} else criterion
    if criterion == "icl":
        raise InputError("Topic models have no ICL. Use criterion='cv'.")
    for method in methods:
        criterion = criterion_for(criterion, variational=method == "lda")
    folds: Any = _folds(data, n_folds, settings.generator(estimators[0][1].random_state)) if criterion == "cv" else []
    candidates = []
    for changes, own in estimators:
        own._fit(data, names, names)
        figures = (
            bound_figures(own)
            if own.method == "lda"
            else {"log_likelihood": own.log_likelihood_, "bic": own.bic(), "aic": own.aic()}
        )
        if criterion == "cv":
            figures["cv"] = sum(_held_out_deviance(own, data, fold) for fold in folds)
        candidates.append(Candidate(changes, own, data, figures))
        if progress is not None:
            progress(len(candidates), len(estimators))
    return candidates, criterion


def _folds(data: Documents, n_folds: int, rng: np.random.Generator) -> Array:
    """The tokens of every document are dealt out, as those of a new one would be needed to find its topics."""
    limits.count("cv", n_folds, len(data.counts))
    whole = np.floor(data.counts)
    folds = rng.multinomial(whole.astype(np.int64), np.full(n_folds, 1 / n_folds)).T.astype(float)
    folds[rng.integers(n_folds, size=len(whole)), np.arange(len(whole))] += data.counts - whole
    return folds


def _held_out_deviance(estimator: TopicModel, data: Documents, held_out: Array) -> float:
    fold = estimator._with(n_init=1)._fit(data.with_counts(data.counts - held_out), None, None)
    documents = np.repeat(np.arange(len(data)), np.diff(data.ends))
    topics = fold.topics_.T.copy()
    total = 0.0
    for at in np.array_split(chosen := np.flatnonzero(held_out), 1 + len(chosen) // _BLOCK):
        chances = np.vecdot(fold.document_topics_[documents[at]], topics[data.terms[at]])
        logs = np.log((1 - _BACKGROUND) * chances + _BACKGROUND / data.n_terms)
        total += float(held_out[at] * data.weights[documents[at]] @ logs)
    return -2 * total
