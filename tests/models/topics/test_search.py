"""How good the topics are that the search finds."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from latent import assert_never_falls, corpus
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import emkit as em
from emkit.data.matrices.documents import Documents
from emkit.models.topics import search

pytestmark = pytest.mark.parametrize("method", ["lda", "plsa"])


def worst_distance(model, topics):
    """In total variation, between the topics that match."""
    distances = cdist(model.topics_, topics, "cityblock") / 2
    return distances[linear_sum_assignment(distances)].max()


def test_reference(method, reference):
    case, cells = reference.case(f"lee_{method}_k5"), reference.table("lee_news")
    counts = sparse.coo_array((cells["count"], (cells["document"], pd.factorize(cells["term"].astype(str))[0])))
    model = em.TopicModel(5, method, random_state=0).fit(counts)
    assert model.history_[-1] >= case["peer_default_log_likelihood"]["scikit-learn"]
    assert model.n_parameters_ == case["n_parameters"]


def test_planted_topics_in_small_data(method):
    counts, topics = corpus(300, 60, 4, 60)
    assert worst_distance(em.TopicModel(4, method, random_state=0).fit(counts), topics) < 0.07


def test_planted_topics_in_large_data_with_any_threads(method, monkeypatch):
    monkeypatch.setattr(search, "_SAMPLED_COUNTS", 50_000)
    counts, topics = corpus(4000, 600, 10, 120)
    one, two = (em.TopicModel(10, method, random_state=0, n_jobs=n_jobs).fit(counts) for n_jobs in (1, 2))
    assert one._fitted.model.work_per_pass(Documents.of(counts)) > search._SMALL
    assert worst_distance(one, topics) < 0.07
    assert_never_falls(one.history_)
    assert_array_equal(one.history_, two.history_)
    assert_array_equal(one.topics_, two.topics_)


def test_sparse_counts_are_never_made_dense(method):
    counts = corpus(4000, length=15)[0]
    wide = sparse.csr_array((counts.data, counts.indices * 1000, counts.indptr), shape=(4000, 30_000))
    em.TopicModel(2, method, n_init=1, random_state=0).fit(counts[:20])  # Compiling is not what is measured.
    tracemalloc.start()
    try:
        model = em.TopicModel(3, method, n_init=1, tol=1e-3, random_state=0).fit(wide)
        assert np.isfinite([model.perplexity(wide), model.transform(wide).sum()]).all()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 4000 * 30_000 / 6
