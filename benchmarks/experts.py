"""Mixtures of regressions against flexmix, from the same partition, through each library's own fit."""

import tempfile
from pathlib import Path

import numpy as np
from harness import Table, best_time, duration, in_r, isolated, ratio, require_equal
from inputs import shape

N_STEPS = 10
# flexmix's first iteration is the M-step from the partition, which emkit does not count.
FLEXMIX = """
d <- read.csv(a[1]); start <- d$start + 1; d$start <- NULL; terms <- reformulate(setdiff(names(d), "y"))
gate <- if (a[3] == "True") FLXPmultinom(terms) else NULL
control <- list(iter.max = as.integer(a[4]) + 1, tolerance = 0, minprior = 0)
seconds <- system.time(m <- flexmix(update(terms, y ~ .), d, cluster = start, model = FLXMRglm(family = a[2]),
                                    concomitant = gate, control = control))[["elapsed"]]
cat(seconds / m@iter, sprintf("%.6f", m@logLik))
"""


def draw(family, gated, n, p, k):
    import pandas as pd

    rng = np.random.default_rng(0)
    X, lines = rng.normal(size=(n, p)), rng.normal(size=(k, p + 1)) * (1 if family == "gaussian" else p**-0.5)
    z = (gated * X @ rng.normal(size=(p, k)) * p**-0.5 + rng.gumbel(size=(n, k))).argmax(axis=1)
    eta = lines[z, 0] + np.sum(X * lines[z, 1:], axis=1)
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta + 1.5))
    start = np.where(rng.random(n) < 0.9, z, rng.integers(k, size=n))
    return pd.DataFrame(X).add_prefix("x").assign(y=y), start


def emkit(family, gated, n, p, k):
    import emkit as em

    frame, start = draw(family, gated, n, p, k)
    settings = {"formula": "y ~ .", "family": family, "gate": gated or None, "random_state": 0}
    steps = em.MixtureOfExperts(k, start=start, accelerate=False, tol=0, max_iter=N_STEPS, **settings)
    seconds, default = best_time(lambda: steps.fit(frame))[0], em.MixtureOfExperts(k, **settings)
    searching, predicting = best_time(lambda: default.fit(frame))[0], best_time(lambda: steps.predict(frame), 0.3)[0]
    assert default.log_likelihood_ >= steps.log_likelihood_ - 1e-3
    return seconds / N_STEPS, steps.log_likelihood_, predicting, searching


def flexmix(family, gated, n, p, k):
    frame, start = draw(family, gated, n, p, k)
    with tempfile.TemporaryDirectory() as folder:
        frame.assign(start=start).to_csv(path := Path(folder) / "rows.csv", index=False)
        return in_r("flexmix", FLEXMIX, path, family, gated, N_STEPS)


def row(*case):
    step, reached, predicting, searching = isolated(emkit, *case)
    theirs = isolated(flexmix, *case)
    if theirs:  # Its inner iterations are not our one Newton step, so the paths only nearly agree.
        require_equal(reached, theirs[1], "flexmix", 1e-3)
    return duration(step), ratio(theirs and theirs[0], step), duration(predicting), duration(searching)


TABLES = [
    Table(
        "experts",
        ["family", "gate", "rows x d, k", "emkit's step", "flexmix's step", "emkit's predict", "emkit's default fit"],
        [
            *((family, gated, 100_000, 10, 4) for family in ("gaussian", "poisson") for gated in (False, True)),
            ("gaussian", True, 500, 2, 3),
            ("poisson", False, 300_000, 3, 2),
            ("gaussian", False, 20_000, 70, 5),
        ],
        row,
        lambda family, gated, *size: [family, "softmax" if gated else "none", shape(*size)],
    )
]
