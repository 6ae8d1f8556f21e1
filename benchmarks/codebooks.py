"""Default fits of many components to embeddings and to TF-IDF, on one thread."""

import time

import numpy as np
from harness import PEER_PYTHON, Table, duration, isolated, ratio
from inputs import embeddings, shape_label, tf_idf
from memory import peak_during
from threadpoolctl import threadpool_limits


def measured(fit, X):
    """The least CPU time of a few fits, the extra memory of the first, and its model."""
    times, models = [], []

    def timed():
        start = time.process_time()
        models.append(fit(X))
        times.append(time.process_time() - start)

    with threadpool_limits(1):
        peak = peak_during(timed)
        while sum(times) < 1 and len(times) < 5:
            timed()
    return min(times), peak, models[0]


def mixture(library, n, d, k, structure):
    if library == "emkit":
        from emkit import GaussianMixture
    else:
        from sklearn.mixture import GaussianMixture
    known = {"covariance_type": structure, "random_state": 0} | ({"n_jobs": 1} if library == "emkit" else {})
    for columns in (39, 128):  # Loads the code, for components that overlap and for those that do not.
        GaussianMixture(64, **known).fit(embeddings(2000, columns))
    seconds, peak, model = measured(lambda X: GaussianMixture(k, **known).fit(X), embeddings(n, d))
    return seconds, peak, float(model.score(embeddings(5000, d, seed=1)))


def mixture_row(*case):
    ours, theirs = (isolated(mixture, library, *case) for library in ("emkit", "scikit-learn"))
    memory = f"{ours[1] / 1e6:.0f} MB, {theirs[1] / 1e6:.0f} MB"
    return duration(ours[0]), ratio(theirs[0], ours[0]), memory, f"{ours[2] - theirs[2]:+.3f}"


def fitter(library, k):
    """From rows to centres."""
    if library == "faiss":
        import faiss

        def fit(X):
            model = faiss.Kmeans(X.shape[1], k, niter=25, min_points_per_centroid=1, max_points_per_centroid=len(X))
            model.train(X)
            return model.centroids

        return fit
    if library == "emkit":
        from emkit import KMeans
    else:
        from sklearn.cluster import KMeans
    known = {"random_state": 0} | ({"n_jobs": 1} if library == "emkit" else {})
    return lambda X: KMeans(k, **known).fit(X).cluster_centers_


def k_means(library, n, d, k, kind):
    X = tf_idf(n, d) if kind == "TF-IDF" else embeddings(n, d)
    fitter(library, 32)(X[: 300 if kind == "TF-IDF" else 2500])  # Loads the code.
    seconds, _, centres = measured(fitter(library, k), X)
    centres = centres.astype(float)
    inertia = 0.0
    for first in range(0, n, 2000):  # The rows have length 1.
        inertia += (1 + np.vecdot(centres, centres) - 2 * (X[first : first + 2000] @ centres.T)).min(axis=1).sum()
    return seconds, inertia


def k_means_row(*case):
    ours, scikit = (isolated(k_means, library, *case) for library in ("emkit", "scikit-learn"))
    faiss = None if case[-1] == "TF-IDF" else isolated(k_means, "faiss", *case, python=PEER_PYTHON)
    beside = (f"{ratio(peer[0], ours[0])}, {ours[1] / peer[1] - 1:+.2%}" if peer else "-" for peer in (scikit, faiss))
    return duration(ours[0]), *beside


MIXTURES = [
    (20_000, 384, 50, "diag"),
    (20_000, 384, 256, "spherical"),
    (50_000, 39, 512, "diag"),
    (20_000, 64, 32, "diag"),
    (20_000, 64, 32, "spherical"),
    (10_000, 1024, 64, "spherical"),
    (20_000, 128, 1024, "spherical"),
]
K_MEANS = [
    (20_000, 384, 256, "dense"),
    (20_000, 64, 32, "dense"),
    (10_000, 1024, 64, "dense"),
    (100_000, 128, 100, "dense"),
    (40_000, 64, 4096, "dense"),
    (20_000, 50_000, 20, "TF-IDF"),
    (20_000, 50_000, 100, "TF-IDF"),
]
OF_MIXTURES = ["rows x d, k", "emkit", "scikit-learn", "memory: emkit, scikit-learn", "emkit's gain in score"]
OF_K_MEANS = ["rows x d, k", "emkit", "scikit-learn, emkit's inertia", "faiss, emkit's inertia"]
TABLES = [
    Table("codebook-mixtures", OF_MIXTURES, MIXTURES, mixture_row, shape_label),
    Table("codebook-k-means", OF_K_MEANS, K_MEANS, k_means_row, shape_label),
]
