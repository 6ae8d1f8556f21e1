"""Seeded simulations of mixed models: the coverage of 95% intervals, and how often one true class is the choice.

It fails if any coverage is outside 92-97%, or if one class is chosen under 90 times in 100.
"""

import warnings

import numpy as np
from harness import Table
from scipy.special import expit

import emkit as em

TRUTH, ACCEPTED = np.array([0.3, 0.25, 0.5, 0.3]), (0.92, 0.97)
MODELS = {
    "random slope, ML": ("(1 + t | id)", {}),
    "random slope, REML": ("(1 + t | id)", {"reml": True}),
    "crossed with 10 items, ML": ("(1 | id) + (1 | item)", {}),
    "binomial of 5 trials, random level": ("(1 | id)", {"family": em.families.Binomial(5)}),
    "Poisson, random level": ("(1 | id)", {"family": "poisson"}),
}


def draw(rng, n_groups, terms, family=None):
    group = np.repeat(np.arange(n_groups), rng.integers(3, 10, n_groups))
    t, x, item = rng.uniform(0, 3, len(group)), rng.normal(size=len(group)), rng.integers(10, size=len(group))
    level, slope = rng.normal(size=(2, n_groups))
    eta = np.c_[np.ones(len(t)), t, group % 2, x] @ TRUTH + 0.8 * level[group]
    if "t |" in terms:
        eta += 0.4 * (0.3 * level + slope)[group] * t
    if "item" in terms:
        eta += rng.normal(0, 0.5, 10)[item]
    y = (
        rng.normal(eta)
        if family is None
        else rng.poisson(np.exp(eta))
        if family == "poisson"
        else rng.binomial(5, expit(eta))
    )
    return {"y": y, "t": t, "treated": group % 2, "x": x, "id": group, "item": item}


def coverage(name, n_groups, n_fits):
    terms, settings = MODELS[name]
    model = em.MixedModel(1, f"y ~ t + treated + x + {terms}", **settings)
    covered = []
    for seed in range(n_fits):
        with warnings.catch_warnings(action="ignore", category=em.FitWarning):  # A fit on the boundary counts too.
            model.fit(draw(np.random.default_rng(seed), n_groups, terms, settings.get("family")))
        lower, upper = model.conf_int()["coefficients"]
        covered.append((lower[0] <= TRUTH) & (upper[0] >= TRUTH))
    shares = np.mean(covered, axis=0)
    if not ACCEPTED[0] <= shares.min() <= shares.max() <= ACCEPTED[1]:
        raise AssertionError(f"The coverage is outside {ACCEPTED}: {shares}.")
    return [f"{own:.1%}" for own in shares]


def one_class(n_subjects):
    model = em.MixedModel(formula="y ~ t + (1 + t | id)", random_state=0)
    n_right = 0
    for seed in range(100):
        data = draw(np.random.default_rng(seed), n_subjects, "(1 + t | id)")
        data["y"] -= TRUTH[2] * data["treated"] + TRUTH[3] * data["x"]
        with warnings.catch_warnings(action="ignore", category=em.FitWarning):
            n_right += em.select(model, data, n_components=range(1, 4)).best_params_["n_components"] == 1
    if n_right < 90:
        raise AssertionError(f"One class is chosen only {n_right} times.")
    return [n_right]


TABLES = [
    Table(
        "mixed-coverage",
        ["model", "groups", "fits", "intercept", "time", "treatment", "x"],
        [(name, n_groups, n_fits) for name in MODELS for n_groups, n_fits in ((12, 1000), (200, 600))],
        coverage,
    ),
    Table("one-class", ["subjects", "of 100 choices, one class"], [(30,), (200,)], one_class),
]
