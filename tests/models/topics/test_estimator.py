"""TopicModel in use: its inputs, scores, choice and copies."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from latent import assert_copies_agree, corpus, failed_checks
from numpy.testing import assert_allclose
from scipy import sparse

import emkit as em

COUNTS = corpus()[0]
COUNTS = COUNTS[:, COUNTS.sum(axis=0) > 0]
DENSE = COUNTS.toarray()
FRAME = pd.DataFrame(DENSE).add_prefix("t")
both = pytest.mark.parametrize("method", ["lda", "plsa"])


def topics(method="lda", k=3, **settings):
    return em.TopicModel(k, method, n_init=1, random_state=0, **settings)


@both
def test_every_container_gives_the_same_fit(method):
    halves = sparse.csr_array((COUNTS.data.repeat(2) / 2, COUNTS.indices.repeat(2), COUNTS.indptr * 2), COUNTS.shape)
    expected, before = topics(method).fit(COUNTS), halves.data.copy()
    others = [DENSE, COUNTS.astype("f4"), COUNTS.astype("u1"), COUNTS.tocoo(), sparse.csc_matrix(COUNTS), halves]
    for counts in [*others, FRAME, FRAME.astype(pd.SparseDtype(int, 0)), np.r_[DENSE, 0 * DENSE]]:
        assert_allclose(topics(method).fit(counts).topics_, expected.topics_, atol=2e-3)
    assert_allclose(halves.data, before)


@both
def test_weights_are_repeats(method):
    times, model = np.arange(60) % 3, topics(method, start={"topics": topics().fit(COUNTS).topics_}, tol=1e-9)
    assert_allclose(model.fit(COUNTS, sample_weight=times).history_[-1], model.fit(DENSE.repeat(times, 0)).history_[-1])


@both
def test_perplexity_belongs_to_the_documents(method):
    model = topics(method).fit(COUNTS)
    whole, parts = model.perplexity(DENSE), np.split(DENSE, [7])
    assert_allclose(model.perplexity(np.tile(DENSE, (5, 1))), whole, rtol=1e-12)
    assert_allclose(sum(p.sum() * np.log(model.perplexity(p)) for p in parts), DENSE.sum() * np.log(whole), rtol=1e-12)


def test_plsa_does_not_depend_on_the_unit_of_the_counts():
    model, tiny = topics("plsa").fit(COUNTS), topics("plsa").fit(COUNTS * 1e-6)
    assert_allclose(tiny.topics_, model.topics_, atol=5e-3)
    assert_allclose(model.transform(COUNTS * 1e-6), model.transform(COUNTS), atol=5e-3)


def test_empty_documents_and_unseen_words():
    counts, new = np.c_[DENSE, np.zeros(60)], np.c_[DENSE, np.ones(60)]
    lda, plsa = topics(doc_topic_prior=[1, 2, 5]).fit(counts), topics("plsa").fit(counts)
    assert_allclose(lda.transform(0 * counts[:1]), [[1 / 8, 2 / 8, 5 / 8]])
    assert_allclose(plsa.transform(0 * counts[:1]), 1 / 3)
    assert_allclose([model.score(0 * counts) for model in (lda, plsa)], 0, atol=1e-12)
    assert lda.perplexity(counts) < lda.perplexity(new) < np.inf
    with pytest.warns(em.DataWarning, match="60 token.* never saw"):
        assert_allclose(plsa.perplexity(new), plsa.perplexity(counts))


@both
@pytest.mark.parametrize("counts", [DENSE[:1], DENSE[:3], np.arange(5)[:, None], np.eye(2)], ids=lambda c: str(c.shape))
def test_more_topics_than_documents_or_terms(method, counts):
    model = topics(method, 5).fit(counts)
    assert_allclose(model.transform(counts).sum(axis=1), 1)
    assert_allclose(model.topics_.sum(axis=1), 1)


@pytest.mark.parametrize("counts", [np.full((9, 9), 50), 99 * np.eye(4), DENSE[:, :1] + 1])
def test_estimated_priors_stay_within_their_limits(counts, tmp_path):
    model = topics(k=2, doc_topic_prior="estimate", topic_word_prior="estimate").fit(counts)
    assert all(1e-4 <= prior <= 1e4 for prior in (*model.doc_topic_prior_, model.topic_word_prior_))
    assert_copies_agree(model, counts, tmp_path)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (pd.DataFrame({"cat": [1, 2], "dog": [0, -3]}), "-3 in document 1, term 'dog'"),
        (sparse.csr_array([[1, np.nan]]), "NaN"),
        (0 * DENSE, "empty"),
        (1e-100 * DENSE, "empty"),
        ("a cat", "one string"),
        (FRAME.astype(pd.SparseDtype(float, np.nan)), "fill value"),
    ],
)
def test_bad_counts_are_named(counts, message):
    with pytest.raises(em.InputError, match=message):
        topics().fit(counts)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: topics(doc_topic_prior="").fit(COUNTS), "estimate"),
        (lambda: topics(doc_topic_prior=[1, 2]).fit(COUNTS), "each of 3 topics"),
        (lambda: topics("plsa", topic_word_prior=1).fit(COUNTS), "no priors"),
        (lambda: topics(start=np.ones((3, 30))).fit(COUNTS), "start must be a dict"),
        (lambda: topics().fit(COUNTS, vocabulary=set(FRAME)), "in order"),
        (lambda: em.select(topics(), COUNTS, groups=np.arange(60)), "groups"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises(em.InputError, match=message):
        call()


def test_the_columns_of_a_sparse_frame_are_matched_by_name():
    model, frame = topics().fit(FRAME), FRAME.astype(pd.SparseDtype(int, 0))
    assert_allclose(model.transform(frame.iloc[:, ::-1]), model.transform(DENSE))
    with pytest.raises(em.InputError, match="lack, such as 't0'"):
        model.transform(frame.rename(columns={"t0": "other"}))


def test_each_method_refuses_what_it_has_not():
    lda, plsa = topics().fit(COUNTS), topics("plsa").fit(COUNTS)
    assert not hasattr(lda, "log_likelihood_")
    assert not hasattr(plsa, "lower_bound_")
    assert_allclose(plsa.log_likelihood_, np.sum(DENSE * np.log(plsa.document_topics_ @ plsa.topics_ + 1e-300)))
    for refused in (lda.bic, lda.standard_errors, plsa.standard_errors):
        with pytest.raises(em.InferenceError):
            refused()


@pytest.mark.parametrize(("method", "criterion"), [("lda", "bound"), ("plsa", "cv")])
def test_select(method, criterion):
    choice = em.select(topics(method), COUNTS, n_components=[2, 3, 8])
    assert (choice.criterion, choice.best_params_) == (criterion, {"n_components": 3})


@both
def test_copies(method, tmp_path):
    assert_copies_agree(topics(method).fit(FRAME), FRAME, tmp_path)


def test_a_file_from_the_first_release():
    model, fresh = em.load(Path(__file__).parents[2] / "persistence" / "saved" / "topics.json"), topics().fit(FRAME)
    assert_allclose(model.transform(FRAME), fresh.transform(FRAME), atol=0.01)
    assert model.top_words(2) == fresh.top_words(2)


@both
@pytest.mark.filterwarnings("ignore::emkit.FitWarning", "ignore::emkit.DataWarning")
def test_check_estimator(method):
    assert failed_checks(topics(method, 2, max_iter=10)) == {}
