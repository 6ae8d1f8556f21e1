"""Texts, tokens and gensim's corpora, and the coherence of topics."""

import math
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer

import emkit as em

TEXTS = pd.read_csv(Path(__file__).parents[3] / "examples" / "notes.csv")["text"][:80]
COUNTER = CountVectorizer().fit(TEXTS)
TERMS = COUNTER.get_feature_names_out().tolist()
COUNTS = COUNTER.transform(TEXTS)
BAGS = [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in COUNTS]


class Dictionary(Mapping):
    """As gensim's: from the terms' numbers, in any order, to their names."""

    def __iter__(self):
        return reversed(range(len(TERMS)))

    def __len__(self):
        return len(TERMS)

    def __getitem__(self, number):
        return TERMS[number]


def topics(**settings):
    return em.TopicModel(3, n_init=1, random_state=0, **settings)


@pytest.fixture(scope="module")
def counted():
    return topics().fit(COUNTS, vocabulary=TERMS)


@pytest.mark.parametrize(
    ("documents", "vocabulary"),
    [
        (lambda: TEXTS, None),
        (lambda: [f"The {text.upper()}!" for text in TEXTS], None),
        (lambda: TEXTS.to_numpy(str), COUNTER.vocabulary_),
        (lambda: [text.split() for text in TEXTS], None),
        (lambda: BAGS, Dictionary()),
        (lambda: iter(BAGS), Dictionary()),
    ],
)
def test_every_form_gives_the_fit_of_the_counts(counted, documents, vocabulary):
    model = topics().fit(documents(), vocabulary=vocabulary)
    assert model.top_words() == counted.top_words()
    assert_allclose(model.topics_, counted.topics_, rtol=1e-7)
    assert_allclose(model.transform(documents()), counted.transform(COUNTS), atol=1e-7)


def test_a_saved_model_counts_new_texts_as_the_fit_did(counted, tmp_path):
    topics(stop_words=["unused"]).fit(TEXTS).save(path := tmp_path / "topics.json")
    shares = em.load(path).transform(["Flour, and butter.", None, "zebra"])
    assert_allclose(shares, counted.transform(COUNTER.transform(["flour butter", "", ""])), atol=1e-7)
    assert_allclose(counted.transform([[]]), shares[1:2])


@pytest.mark.parametrize(("stop_words", "terms"), [("english", "cat"), (None, "cat the"), (["Cat"], "the")])
def test_stop_words(stop_words, terms):
    assert sorted(em.TopicModel(1, stop_words=stop_words).fit(["The cat"]).top_words()[0]) == terms.split()


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ("flour and butter", "one string"),
        (["flour", 3], "Document 1 is 3"),
        ([["flour"], "butter"], "Document 1 is 'butter', and not a list of tokens"),
        ([[(0, 1)], [(27, 1)]], "Document 1 has the term 27, but terms are numbered from 0 to 26"),
        ([[(0.5, 1)]], "the term 0.5"),
        ([[(0, 1, 2)]], "list of pairs"),
        ([[(3, -1)]], "Negative"),
    ],
)
def test_mistakes_are_named(counted, documents, message):
    with pytest.raises(em.InputError, match=message):
        counted.transform(documents)


def test_a_fit_to_bare_counts_takes_no_text():
    with pytest.raises(em.InputError, match="no vocabulary"):
        topics().fit(COUNTS).transform(["flour"])


def test_coherence_is_the_mean_npmi_of_the_top_terms(counted):
    weights = 1 + np.arange(len(TEXTS)) % 3
    sets = [set(text.split()) for text in TEXTS.repeat(weights)]

    def npmi(a, b):
        alone, other, both = (np.mean([terms <= own for own in sets]) for terms in ({a}, {b}, {a, b}))
        return math.log(both / alone / other) / -math.log(both) if both else -1

    expected = [np.mean([npmi(*pair) for pair in combinations(words, 2)]) for words in counted.top_words(12)]
    assert_allclose(counted.coherence([*TEXTS, ""], [*weights, 5], n_words=12), expected)


def test_a_selection_shows_coherence():
    choice = em.select(topics(), TEXTS, n_components=[1, 3])
    table = choice.summary().to_frame()
    assert table.coherence["3"] == pytest.approx(choice.best_estimator_.coherence(TEXTS).mean())
    assert table.coherence["3"] > table.coherence["1"]
