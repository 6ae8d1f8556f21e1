"""`partial_fit` for LDA: as for mixtures, with the topics' expected counts as the running statistics."""

from dataclasses import replace
from typing import Any

import numpy as np

from emkit.data.documents import Documents
from emkit.engine.stepwise import step_size
from emkit.estimators.online import Online, record_of

_FIRST_TOKENS = 300_000


def partial_fit(estimator: Any, batch: Documents, names: list[str] | None, vocabulary: list[str] | None) -> None:
    if not estimator.__sklearn_is_fitted__():
        _search(estimator, batch, names, vocabulary)
        return
    fitted = estimator._fitted
    online = fitted.online or Online(None, fitted.record.n, fitted.record.n)
    if online.kept is not None:
        kept = _together(online.kept, batch)
        if kept.n >= min(2 * online.n_first, _FIRST_TOKENS):
            _search(estimator, kept, names, vocabulary)
            return
        online = replace(online, kept=kept)
    if not batch.n:
        return
    counts, bound = fitted.model.of_new_documents(fitted.params, batch)
    n_seen = online.n_seen + batch.n
    step = step_size(batch.n, online.n_seen, online.n_first)
    counts = n_seen * ((1 - step) / online.n_seen * fitted.params["terms"] ** 2 + step / batch.n * counts)
    estimator._state = replace(
        fitted,
        params=fitted.params | {"terms": np.sqrt(counts)},
        record=record_of(fitted.record, n_seen, bound / batch.n, variational=True),
        online=replace(online, n_seen=n_seen),
        vocabulary=vocabulary,
        n_documents=fitted.n_documents + int(np.count_nonzero(batch.lengths * batch.weights)),
        mixtures=None,
    )


def _together(first: Documents, second: Documents) -> Documents:
    from scipy.sparse import vstack

    return Documents.of(vstack([first.matrix, second.matrix], "csr"), np.r_[first.weights, second.weights])


def _search(estimator: Any, data: Documents, names: list[str] | None, vocabulary: list[str] | None) -> None:
    kept = Documents.of(data.matrix.copy(), data.weights.copy()) if data.n < _FIRST_TOKENS else None
    estimator._fit(data, names, vocabulary)._fitted.online = Online(None, data.n, data.n, kept)
