"""Topic models on planted topics: the time of a pass, and the time to reach each peer's held-out perplexity."""

import sys
import time
import tracemalloc

import numpy as np
from harness import PEER_PYTHON, Table, best_time, duration, isolated, ratio
from scipy.sparse import csr_array, csr_matrix

K, N_TERMS, LENGTH, PRIOR, N_HELD_OUT = 20, 5000, 150, 0.05, 1000


def corpus(n_documents):
    """The documents to fit, and others."""
    rng, total = np.random.default_rng(0), n_documents + N_HELD_OUT
    topics = rng.dirichlet(np.full(N_TERMS, 0.05), K)
    counts = rng.multinomial(LENGTH, rng.dirichlet(np.full(K, 0.1), total)).T
    documents = np.concatenate([np.repeat(np.arange(total), own) for own in counts])
    terms = np.concatenate([rng.choice(N_TERMS, own.sum(), p=topic) for own, topic in zip(counts, topics, strict=True)])
    X = csr_array((np.ones(len(terms)), (documents.astype(np.int32), terms.astype(np.int32))), shape=(total, N_TERMS))
    return X[:n_documents], X[n_documents:]


def perplexity(topics, held_out):
    """One measure for every library's topics, by plain arrays: each document's variational bound, given them."""
    from scipy.special import digamma, gammaln

    topics, total = (topics + 1e-12) / (topics + 1e-12).sum(axis=1, keepdims=True), 0.0
    for row in range(held_out.shape[0]):
        own = slice(*held_out.indptr[row : row + 2])
        chances, counts, gamma = topics[:, held_out.indices[own]], held_out.data[own], np.full(K, PRIOR + LENGTH / K)
        for _ in range(100):
            weights = np.exp(digamma(gamma))
            gamma = PRIOR + weights * (chances @ (counts / (weights @ chances)))
        logs = digamma(gamma) - digamma(gamma.sum())
        total += counts @ np.log(np.exp(logs) @ chances) + (PRIOR - gamma) @ logs + gammaln(gamma).sum()
        total += gammaln(K * PRIOR) - K * gammaln(PRIOR) - gammaln(gamma.sum())
    return float(np.exp(-total / held_out.sum()))


def first_topics():
    return np.random.default_rng(1).dirichlet(np.full(N_TERMS, 100.0), K)


def emkit_pass(method, n_documents):
    import emkit as em

    X = corpus(n_documents)[0]
    model = em.TopicModel(K, method, start={"topics": first_topics()}, accelerate=False, tol=0, max_iter=10)
    seconds = best_time(lambda: model.fit(X))[0] / 10
    tracemalloc.start()
    em.TopicModel(K, method, random_state=0).fit(X)
    return seconds, tracemalloc.get_traced_memory()[1] / X.nnz


def scikit_pass(method, n_documents):
    from sklearn.decomposition import NMF, LatentDirichletAllocation

    X, n_passes = csr_matrix(corpus(n_documents)[0]), 10 if n_documents < 10_000 else 4
    settings = {"n_components": K, "max_iter": n_passes, "random_state": 0}
    nmf = NMF(beta_loss="kullback-leibler", solver="mu", init="random", tol=0, **settings)
    start = time.perf_counter()
    (LatentDirichletAllocation(**settings) if method == "lda" else nmf).fit(X)
    return (time.perf_counter() - start) / (n_passes + (method == "lda"))  # Its LDA ends with one more E-step.


def fitted(library):
    X, held_out = corpus(5000)
    documents = [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in csr_matrix(X)]
    if library.startswith("emkit"):
        import emkit as em

        model = em.TopicModel(K, random_state=0, **({} if library == "emkit" else {"tol": 1e-3}))
        return best_time(lambda: model.fit(X))[0], perplexity(model.topics_, held_out)
    if library == "scikit-learn":
        from sklearn.decomposition import LatentDirichletAllocation

        start = time.perf_counter()
        topics = LatentDirichletAllocation(K, random_state=0).fit(csr_matrix(X)).components_
    elif library == "gensim":
        from gensim.models import LdaModel

        start, names = time.perf_counter(), {j: str(j) for j in range(N_TERMS)}
        topics = LdaModel(documents, K, names, passes=10, eval_every=None, random_state=0).get_topics()
    else:
        import tomotopy

        start, model = time.perf_counter(), tomotopy.LDAModel(k=K, alpha=PRIOR, eta=PRIOR, seed=0)
        for document in documents:
            model.add_doc([str(term) for term, count in document for _ in range(int(count))])
        model.train(200)
        topics = np.full((K, N_TERMS), PRIOR * K / X.sum())
        topics[:, list(map(int, model.used_vocabs))] = [model.get_topic_word_dist(c) for c in range(K)]
    return time.perf_counter() - start, perplexity(topics, held_out)


def pass_row(*case):
    ours, memory = isolated(emkit_pass, *case)
    return duration(ours), ratio(isolated(scikit_pass, *case), ours), f"{memory:.0f}"


def fit_row(library):
    found = isolated(fitted, library, python=PEER_PYTHON if library in ("gensim", "tomotopy") else sys.executable)
    return (duration(found[0]), f"{found[1]:.0f}") if found else ("-", "-")


TABLES = [
    Table(
        "topic-passes",
        ["method", "documents", "emkit's pass", "scikit-learn's", "a default fit's bytes per non-zero"],
        [(method, n_documents) for method in ("lda", "plsa") for n_documents in (5000, 50_000)],
        pass_row,
        lambda method, n_documents: [method, f"{n_documents:,}"],
    ),
    Table(
        "topic-fits",
        ["library", "time", "held-out perplexity"],
        [(library,) for library in ("emkit", "emkit, tol=1e-3", "scikit-learn", "gensim", "tomotopy")],
        fit_row,
    ),
]
