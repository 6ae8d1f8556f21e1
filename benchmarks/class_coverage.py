"""Coverage and size in seeded latent class analyses: three classes, six binary items, a relative entropy near 0.7.

It fails if a corrected method covers outside 92-97%, or if its Wald test has a size outside 3-7%.
"""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from harness import Table
from scipy.special import softmax

import emkit as em

N_FITS = 1000
ITEMS = list("abcdef")
CHANCES = np.where([[0] * 6, [0, 0, 0, 1, 1, 1], [1] * 6], 0.82, 0.18)
START = {"weights": np.full(3, 1 / 3), "probabilities": CHANCES}
MEANS = np.array([0.0, 0.0, 1.0])
SLOPES = np.array([0.0, 0.7, -0.5])


def people(rng, hidden):
    frame = pd.DataFrame((rng.random((len(hidden), 6)) < CHANCES[hidden]).astype(int), columns=ITEMS)
    return frame.assign(y=rng.normal(MEANS[hidden]), unrelated=rng.normal(size=len(hidden)))


def drawn(rng, odds):
    return (odds + rng.gumbel(size=odds.shape)).argmax(axis=1)


def fitted(frame, weights=None):
    """From the truth, so that the classes keep their numbers."""
    model = em.Mixture(3, dict.fromkeys(ITEMS, "bernoulli"), start=START, weight_type="sampling", n_jobs=1)
    return model.fit(frame, sample_weight=weights)


@cache
def simple_sample(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=1000)
    frame = people(rng, drawn(rng, np.outer(x, SLOPES))).assign(x=x)
    return frame, fitted(frame)


def covers(interval, truth):
    return np.ravel((interval.lower.squeeze() <= truth) & (truth <= interval.upper.squeeze()))


def shares(trial, is_corrected, n_coverages):
    """The range of each kind of coverage over its parameters, and then the size of each test."""
    with warnings.catch_warnings(action="ignore", category=em.FitWarning):
        trials = list(map(trial, range(N_FITS)))
    found = [np.mean(own, axis=0) for own in zip(*trials, strict=True)]
    coverages = found[:n_coverages]
    sizes = found[n_coverages:]
    cells = [f"{own.min():.1%} to {own.max():.1%}" for own in coverages] + [f"{own:.1%}" for own in sizes]
    is_sound = all(0.92 <= own.min() <= own.max() <= 0.97 for own in coverages) and all(
        0.03 <= p <= 0.07 for p in sizes
    )
    if is_corrected and not is_sound:
        raise AssertionError(f"Coverage or size is out of range: {cells}.")
    return cells


def three_steps(method, assignment):
    def trial(seed):
        frame, model = simple_sample(seed)
        asked = {"method": method, "assignment": assignment}
        distal = em.three_step(model, frame, outcome="y", **asked)
        gated = em.three_step(model, frame, covariates="~ x + unrelated", **asked)
        slopes = covers(gated.conf_int()["gating_coefficients"], SLOPES[:, None]).reshape(3, 3)[1:, 1]
        tests = distal.wald_test(classes=[0, 1]), gated.wald_test("unrelated")
        return covers(distal.conf_int()["means"], MEANS), slopes, *(test.p_value < 0.05 for test in tests)

    cells = shares(trial, method != "naive", 2)
    entropy = np.mean([simple_sample(seed)[1].classification().relative_entropy for seed in range(N_FITS)])
    return f"{entropy:.2f}", *cells


def surveys(errors):
    """15 strata of 4 clusters of 25. Classes and outcomes go by cluster, and small strata are oversampled."""
    strata = np.arange(1500) // 100
    clusters = np.arange(1500) // 25
    tilts = np.outer(np.linspace(-0.7, 0.7, 15), [-1, 0, 1])
    sizes = np.linspace(1, 4, 15)
    population = softmax(tilts + np.random.default_rng(0).normal(0, 0.8, (100_000, 15, 3)), axis=2).mean(axis=0)
    weights = sizes @ population / sizes.sum()

    def trial(seed):
        rng = np.random.default_rng(seed)
        frame = people(rng, drawn(rng, tilts[strata] + rng.normal(0, 0.8, (60, 3))[clusters]))
        frame["y"] += rng.normal(0, 0.4, 60)[clusters]
        design = em.SurveyDesign(sizes[strata], strata, clusters) if errors == "design" else sizes[strata]
        model = fitted(frame, design)
        ends = model.conf_int()
        distal = em.three_step(model, frame, outcome="y")
        tests = model.wald_test(lambda p: np.diff(p["probabilities"][0, :3])), distal.wald_test(classes=[0, 1])
        found = covers(ends["weights"], weights), covers(ends["probabilities"], CHANCES)
        return *found, covers(distal.conf_int()["means"], MEANS), *(test.p_value < 0.05 for test in tests)

    return shares(trial, errors == "design", 3)


def lo_mendell_rubin(n_fits):
    p_values = []
    for seed in range(n_fits):
        rng = np.random.default_rng(seed)
        items = people(rng, 2 * rng.integers(2, size=500))[ITEMS]
        model = em.Mixture(family="bernoulli", n_init=8, random_state=seed, n_jobs=1)
        choice = em.select(model, items, n_components=[2, 3], tests=True, n_resamples=0)
        table = choice.enumeration()
        p_values.append([table.lmr_p[3] < 0.05, table.bic[3] < table.bic[2]])
    return [f"{share:.0%}" for share in np.mean(p_values, axis=0)]


TABLES = [
    Table(
        "three_step_coverage",
        ["method", "assignment", "entropy", "class means", "slopes", "size: equal means", "size: no slopes"],
        [("bch", "modal"), ("bch", "proportional"), ("ml", "modal"), ("two_step", "modal"), ("naive", "modal")],
        three_steps,
        lambda method, assignment: [method, "" if method == "two_step" else assignment],
    ),
    Table(
        "survey_coverage",
        ["errors from", "class sizes", "item probabilities", "BCH means", "size: equal items", "size: equal means"],
        [("design",), ("weights alone",)],
        surveys,
    ),
    Table("lmr_size", ["samples", "LMR test at 5%", "BIC"], [(100,)], lo_mendell_rubin),
]
