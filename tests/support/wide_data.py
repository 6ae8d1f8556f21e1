"""Seeded data with many groups or many columns."""

import numpy as np
from scipy import sparse


def many_groups(n=3000, d=48, k=32, seed=0, apart=1.5):
    """Rows from k unit Gaussians, and the component of each."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    return apart * rng.normal(size=(k, d))[labels] + rng.normal(size=(n, d)), labels


def documents(n=600, d=3000, k=6, seed=0):
    """A sparse matrix that is too large to be made dense, and the topic of each row. Half its words are the topic's."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    words = np.c_[40 * labels[:, None] + rng.integers(40, size=(n, 15)), rng.integers(d, size=(n, 15))]
    cells = rng.uniform(0.5, 1, words.size), (np.repeat(np.arange(n), 30), words.ravel())
    return sparse.csr_array(cells, shape=(n, d)), labels
