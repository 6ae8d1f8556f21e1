"""Seeded data for the benchmarks."""

import numpy as np


def clusters(n, d, k, apart=4.0, seed=0):
    """Unit Gaussians whose centres are about 1.4 `apart` from each other, and a start near those centres.

    At the default they overlap in any dimension, so that no responsibility is small enough to be skipped.
    """
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(k, d)) * apart / np.sqrt(d)
    X, labels = rng.standard_normal((n, d)), rng.integers(k, size=n, dtype=np.int16)
    for first in range(0, n, 10_000):
        X[first : first + 10_000] += centres[labels[first : first + 10_000]]
    return X, centres + rng.normal(size=(k, d)) * 0.5 / np.sqrt(d)


def shape(n, d, k, structure="full"):
    return f"{n:,} x {d:,}, {k}" + (f" ({structure})" if structure != "full" else "")


def shape_label(*case):
    return [shape(*case)]


def embeddings(n, d, seed=0):
    """Unit vectors in float32, around 200 centres in 24 dimensions, with noise of rank 48 and of full rank.

    The centres and both kinds of noise are about equally long. All seeds give rows of the same population.
    """
    population = np.random.default_rng(0)
    centres = population.normal(size=(200, 24)) @ population.normal(size=(24, d)) / np.sqrt(24)
    loadings = population.normal(size=(48, d)) / np.sqrt(48)
    weights = population.dirichlet(np.full(200, 2.0))
    rng = np.random.default_rng([1, seed])
    X = np.empty((n, d), np.float32)
    for first in range(0, n, 500):
        size = len(X[first : first + 500])
        rows = centres[rng.choice(200, size, p=weights)] + rng.normal(size=(size, 48)) @ loadings
        rows += rng.normal(size=(size, d))
        X[first : first + size] = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return X


def tf_idf(n, d, seed=0):
    """A sparse matrix of n documents of about 150 words, each mostly on one of 60 topics. Words follow Zipf's law."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(seed)
    documents = np.repeat(np.arange(n), 20 + rng.geometric(1 / 130, n))
    words = (d ** rng.random(len(documents))).astype(int)
    topics = np.where(rng.random(len(documents)) < 0.7, rng.integers(60, size=n)[documents], documents * 7 % 60)
    own_words = rng.integers(d, size=(60, 2000))[topics, (2000 ** rng.random(len(documents))).astype(int)]
    words = np.where(rng.random(len(documents)) < 0.25, own_words, words)
    counts = csr_array((np.ones(len(words)), (documents.astype(np.int32), words.astype(np.int32))), shape=(n, d))
    return TfidfTransformer().fit_transform(counts)
