"""The Bayesian mixture's step and whole factor analyses, against scikit-learn."""

from importlib import import_module

import numpy as np
from harness import Table, best_time, duration, isolated, ratio, require_equal
from inputs import clusters, shape_label

N_STEPS = 10


def bayesian(library, n, d, k):
    X, labels = clusters(n, d, k)[0], np.arange(n) % k
    settings = {"n_components": k, "reg_covar": 0, "tol": 0, "max_iter": N_STEPS}
    if library == "emkit":
        model = import_module("emkit").BayesianGaussianMixture(start=labels, accelerate=False, **settings)
    else:

        class Started(import_module("sklearn.mixture").BayesianGaussianMixture):
            def _initialize_parameters(self, X, *_, **__):
                self._initialize(X, np.eye(k)[labels])

        model = Started(**settings)
    seconds = best_time(lambda: model.fit(X))[0]
    return seconds / N_STEPS, model.score(X), best_time(lambda: model.predict_proba(X), 0.3)[0]


def factors(library, n, d, q, settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, q)) @ rng.normal(size=(q, d)) + rng.normal(size=(n, d)) * rng.uniform(0.5, 2, d)
    model = import_module(library).FactorAnalysis(q, **settings)
    return best_time(lambda: model.fit(X))[0], model.loglike_[-1], best_time(lambda: model.transform(X), 0.3)[0]


def bayesian_row(*case):
    ours, theirs = (isolated(bayesian, library, *case) for library in ("emkit", "sklearn"))
    require_equal(ours[1], theirs[1], "scikit-learn")
    return duration(ours[0]), ratio(theirs[0], ours[0]), ratio(theirs[2], ours[2])


def factor_row(*case):
    ours = isolated(factors, "emkit", *case, {})
    solvers = [{"svd_method": method, "tol": 1e-4} for method in ("lapack", "randomized")]
    found = [isolated(factors, "sklearn.decomposition", *case, solver) for solver in solvers]
    theirs = min(own for own in found if own and own[1] > ours[1] - 0.01)
    require_equal(ours[1], theirs[1], "scikit-learn", 1e-5)
    return duration(ours[0]), ratio(theirs[0], ours[0]), ratio(theirs[2], ours[2])


TABLES = [
    Table(
        "bayesian",
        ["rows x d, k", "emkit's step", "scikit-learn's step", "its predict_proba"],
        [(200_000, 10, 10), (500_000, 3, 20), (2000, 6, 5)],
        bayesian_row,
        shape_label,
    ),
    Table(
        "factors",
        ["rows x d, factors", "emkit's fit", "scikit-learn's faster solver", "its transform"],
        [(300, 9, 3), (2000, 30, 4), (100_000, 50, 5), (5000, 500, 20), (300, 3000, 10)],
        factor_row,
        shape_label,
    ),
]
