"""What is done with a fitted Gaussian mixture."""

import numpy as np
from harness import Table, best_time, isolated, ratio, require_equal
from inputs import clusters, shape_label
from steps import SHAPES, estimator


def time_calls(library, n, d, k, structure):
    X, means = clusters(n, d, k)
    model = estimator(library, means, structure, n_steps=1).fit(X)
    calls = {
        "predict": lambda: model.predict(X),
        "predict_proba": lambda: model.predict_proba(X),
        "score_samples": lambda: model.score_samples(X),
        "one row": lambda: model.predict_proba(X[:1]),
        "sample": lambda: model.sample(n)[1],
    }
    timed = {name: best_time(call, budget=0.4) for name, call in calls.items()}
    return {name: (seconds, float(np.square(result).sum())) for name, (seconds, result) in timed.items()}


def row(*case):
    ours, theirs = (isolated(time_calls, library, *case) for library in ("emkit", "scikit-learn"))
    for name in ours.keys() - {"sample"}:
        require_equal(ours[name][1], theirs[name][1], name)
    return [ratio(theirs[name][0], ours[name][0]) for name in ours]


HEADER = ["rows x d, k", "predict", "predict_proba", "score_samples", "one row", "sample"]
TABLES = [Table("calls", HEADER, SHAPES, row, shape_label)]
