"""A whole three-step analysis of 100,000 x 20 with four classes, beside StepMix's single start without errors."""

import time

import numpy as np
from harness import PEER_PYTHON, Table, duration, isolated, ratio, require_equal

N_ROWS, N_ITEMS, K = 100_000, 20, 4


def survey(n_levels, n_rows=N_ROWS):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(n_levels, 1.5), (K, N_ITEMS))
    hidden = rng.choice(K, n_rows, p=[0.4, 0.3, 0.2, 0.1])
    items = (rng.random((n_rows, N_ITEMS, 1)) > chances.cumsum(axis=2)[hidden, :, :-1]).sum(axis=2)
    return items, rng.normal(hidden)


def ours(n_levels, method):
    import emkit as em

    def analysis(items, y):
        start = time.perf_counter()
        model = em.Mixture(K, "categorical", random_state=0).fit(items)
        step = em.three_step(model, {"y": y}, outcome="y", method=method)
        step.summary()
        return time.perf_counter() - start, step.params_["means"].max()

    analysis(*survey(n_levels, 5000))  # For the imports.
    return analysis(*survey(n_levels))


def stepmix(n_levels, method):
    from stepmix.stepmix import StepMix

    items, y = survey(n_levels)
    measurement = "binary" if n_levels == 2 else "categorical"
    asked = {"measurement": measurement, "structural": "gaussian_diag", "correction": method.upper()}
    model = StepMix(K, n_steps=3, random_state=0, progress_bar=0, **asked)
    start = time.perf_counter()
    model.fit(items, y[:, None])
    return time.perf_counter() - start, model.get_parameters()["structural"]["means"].max()


def row(n_levels, method):
    seconds, mean = isolated(ours, n_levels, method)
    if (theirs := isolated(stepmix, n_levels, method, python=PEER_PYTHON)) is None:
        return duration(seconds), "-", "-"
    require_equal(mean, theirs[1], "StepMix", 1e-3)
    return duration(seconds), duration(theirs[0]), ratio(theirs[0], seconds)


HEADER = ["levels", "method", "emkit, with search and errors", "StepMix, one start", "speed-up"]
TABLES = [Table("three_step", HEADER, [(2, "bch"), (2, "ml"), (4, "bch")], row)]
