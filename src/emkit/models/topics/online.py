"""`partial_fit` for LDA: as for mixtures, with the topics' expected counts as the running statistics."""

from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy.sparse import vstack

from emkit.data.matrices.documents import Documents
from emkit.engine import SearchBudget
from emkit.engine.stepwise import step_size
from emkit.estimator import Estimator
from emkit.fitting.online import Online, step_result
from emkit.models.topics.corpus import Corpus, new_documents, read_vocabulary

_FIRST_TOKENS = 300_000


def partial_fit(estimator: Any, X: Any, sample_weight: Any, vocabulary: Any) -> None:
    if (fitted := estimator._state) is None:
        _search(estimator, estimator._observe(X, {"sample_weight": sample_weight, "vocabulary": vocabulary}))
        return
    batch = new_documents(fitted, X, sample_weight)
    encoding = replace(
        fitted.encoding, vocabulary=read_vocabulary(vocabulary, batch.n_terms) or fitted.encoding.vocabulary
    )
    n = estimator._result.n or 0.0
    online = fitted.online or Online(None, n, n)
    if online.kept is not None:
        kept = _together(online.kept, batch)
        if kept.n >= min(2 * online.n_first, _FIRST_TOKENS):
            _search(estimator, Corpus.holding(kept, encoding))
            return
        online = replace(online, kept=kept)
    if not batch.n:
        return
    counts, bound = fitted.model.of_new_documents(fitted.params, batch)
    n_seen = online.n_seen + batch.n
    step = step_size(batch.n, online.n_seen, online.n_first)
    counts = n_seen * ((1 - step) / online.n_seen * fitted.params["terms"] ** 2 + step / batch.n * counts)
    params = fitted.params | {"terms": np.sqrt(counts)}
    estimator._state = replace(
        fitted,
        encoding=encoding,
        params=params,
        result=step_result(fitted.result, params, n_seen, bound / batch.n, variational=True),
        facts={"n_documents": fitted.facts["n_documents"] + batch.n_with_tokens},
        per_row=None,
        online=replace(online, n_seen=n_seen),
        selection=None,
    )


def _together(first: Documents, second: Documents) -> Documents:
    return Documents.of(vstack([first.matrix, second.matrix], "csr"), np.r_[first.weights, second.weights])


def _search(estimator: Estimator, corpus: Corpus) -> None:
    data = corpus.documents
    kept = Documents.of(data.matrix.copy(), data.weights.copy()) if data.n < _FIRST_TOKENS else None
    fitted = estimator._fit(corpus, SearchBudget())._fitted
    estimator._state = replace(fitted, online=Online(None, data.n, data.n, kept))
