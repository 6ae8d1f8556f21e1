"""Whole jobs on small real data, search and all: against scikit-learn's single start, and against release 02495c6."""

import io
import json
import os
import subprocess
import tarfile
import time
from functools import cache

import numpy as np
from defaults import REFERENCE, SCIKIT_NAMES
from harness import HERE, NotInstalledError, Table, duration, isolated, ratio
from right_answer import LARGER, NAMES, table

RELEASE = "02495c6"
N_SEEDS = 5
MEAN = "geometric mean"
EVERY_REFERENCE = "reference cases"


def frame(name):
    import pandas as pd

    if not REFERENCE.is_dir():
        raise NotInstalledError("../shared/reference")
    return pd.read_csv(REFERENCE / "data" / f"{name}.csv")


@cache
def release():
    """Its source, from the repository's history. It is kept, and with it its compiled kernels."""
    if given := os.environ.get("EMKIT_RELEASE_SOURCE"):
        return given
    folder = HERE.parent / "build" / RELEASE
    if not folder.is_dir():
        archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=HERE.parent, capture_output=True, check=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder)
    return str(folder / "src")


def over_seeds(job, n_seeds=N_SEEDS):
    """The mean time, after a call to warm up, and what each call returns."""
    job(n_seeds)
    start = time.perf_counter()
    results = [job(seed) for seed in range(n_seeds)]
    return (time.perf_counter() - start) / n_seeds, results


def gaussian_cases():
    """Those of the reference that scikit-learn can fit, and each table with as many components as classes, or two."""
    frame("iris")
    for case in json.loads((REFERENCE / "cases.json").read_text()):
        model = case["model"]
        if "peer_default_log_likelihood" in case and model.get("covariance") in SCIKIT_NAMES:
            X = frame(case["data"].removeprefix("data/").removesuffix(".csv"))[case["columns"]]
            yield EVERY_REFERENCE, X.to_numpy(float), model["k"], SCIKIT_NAMES[model["covariance"]]
    for name in NAMES + LARGER:
        X, labels, _ = table(name)
        yield name, X.to_numpy(float), 2 if labels is None else labels.nunique(), "full"


def gaussian_times(library):
    if library == "emkit":
        from emkit import GaussianMixture
    else:
        from sklearn.mixture import GaussianMixture

    def seconds(X, k, structure):
        def job(seed):
            GaussianMixture(k, covariance_type=structure, random_state=seed).fit(X)

        return over_seeds(job, 3)[0]

    return [(name, seconds(*case)) for name, *case in gaussian_cases()]


MIXTURES = {
    "latent classes, 118 x 7, 3": ("Mixture", (3, "categorical"), "carcinoma", None),
    "latent classes, 118 x 7, 4": ("Mixture", (4, "categorical"), "carcinoma", None),
    "latent classes, 216 x 4, 2": ("Mixture", (2, "categorical"), "values", None),
    "latent classes, 1,785 x 13, 3": ("Mixture", (3, "categorical"), "election", None),
    "Poisson HMM, 107, 3": ("HMM", (3, "poisson"), "earthquakes", ["count"]),
    "Gaussian HMM, 299, 3": ("HMM", (3,), "geyser", ["waiting"]),
    "Gaussian HMM, 2,780, 2": ("HMM", (2,), "sp500_daily", None),
    "regressions, 150, 2": ("MixtureOfExperts", (2, "tuned ~ stretchratio"), "tone", None),
    "Poisson regressions, 200, 2": ("MixtureOfExperts", (2, "yp ~ x", "poisson"), "npreg", None),
    "gated experts, 133, 3": ("gated", (3, "accel ~ times"), "mcycle", None),
    "Poisson, 107, 3": ("Mixture", (3, "poisson"), "earthquakes", ["count"]),
    "negative binomial, 403, 2": ("Mixture", (2, "negative_binomial"), "grouseticks", ["ticks"]),
    "gamma, 272, 2": ("Mixture", (2, "gamma"), "faithful", ["eruptions"]),
    "Weibull, 272, 2": ("Mixture", (2, "weibull"), "faithful", ["eruptions"]),
    "t, 145 x 3, 3": ("Mixture", (3, "t"), "diabetes", ["glucose", "insulin", "sspg"]),
    "Gaussian with gaps, 153 x 4, 2": ("GaussianMixture", (2,), "airquality", None),
    "Bayesian Gaussian, 272 x 2, 5": ("BayesianGaussianMixture", (5,), "faithful", None),
}
RESAMPLED = {
    "Gaussian, 272 x 2": ("GaussianMixture", (2,), "faithful", None),
    "latent classes, 118 x 7": ("Mixture", (2, "categorical"), "carcinoma", None),
    "Poisson, 107": ("Mixture", (1, "poisson"), "earthquakes", ["count"]),
    "regressions, 200": ("MixtureOfExperts", (2, "yn ~ x + x2"), "npreg", None),
}
JOBS = {"bootstrap": 200, "parametric_bootstrap": 200, "likelihood_ratio_test": 49}


def prepared(kind, arguments, name, columns):
    import emkit as em

    model = em.MixtureOfExperts(*arguments, gate=True) if kind == "gated" else getattr(em, kind)(*arguments)
    return model, frame(name)[columns] if columns else frame(name)


def mixture_fits():
    def measured(model, X):
        return over_seeds(lambda seed: float(model.set_params(random_state=seed).fit(X).history_[-1]))

    return {name: measured(*prepared(*case)) for name, case in MIXTURES.items()}


def resampling_times():
    import emkit as em

    def seconds(job, case):
        small, X = prepared(*case)
        large = prepared(*case)[0].set_params(n_components=small.n_components + 1)
        fit = (small if small.n_components > 1 else large).set_params(random_state=0).fit(X)

        def run(n_resamples):
            if job == "likelihood_ratio_test":
                return em.likelihood_ratio_test(small, large, X, n_resamples=n_resamples, random_state=0)
            return fit.standard_errors(job, n_resamples=n_resamples, random_state=0)

        run(5)
        start = time.perf_counter()
        run(JOBS[job])
        return time.perf_counter() - start

    return [((job, name), seconds(job, case)) for job in JOBS for name, case in RESAMPLED.items()]


@cache
def now_and_then(function, *arguments):
    return isolated(function, *arguments), isolated(function, *arguments, source=release())


def mean_of(times, is_wanted):
    return float(np.exp(np.mean([np.log(seconds) for name, seconds in times if is_wanted(name)])))


def gaussian_row(name):
    sides = [*now_and_then(gaussian_times, "emkit"), scikit_times()]
    if None in sides:
        return ["-"] * 3
    ours, before, theirs = (mean_of(times, lambda own: name in (own, MEAN)) for times in sides)
    return duration(ours), ratio(before, ours), ratio(theirs, ours)


@cache
def scikit_times():
    return isolated(gaussian_times, "scikit-learn")


def mixture_row(name):
    if None in (sides := now_and_then(mixture_fits)):
        return ["-"] * 4
    names = list(MIXTURES) if name == MEAN else [name]
    ours, before = (np.exp(np.mean([np.log(side[own][0]) for own in names])) for side in sides)
    objectives = np.array([[side[own][1] for side in sides] for own in names])
    n_best = (objectives > objectives.max(axis=(1, 2), keepdims=True) - 0.1).sum(axis=(0, 2))
    return duration(ours), ratio(before, ours), *(f"{count} of {N_SEEDS * len(names)}" for count in n_best)


def resampling_row(job, name):
    if None in (sides := now_and_then(resampling_times)):
        return ["-"] * 2
    ours, before = (mean_of(times, lambda own: own[0] == job and name in (own[1], MEAN)) for times in sides)
    return duration(ours), ratio(before, ours)


TABLES = [
    Table(
        "gaussian-fits",
        ["data", "emkit", RELEASE, "scikit-learn's default"],
        [(name,) for name in (EVERY_REFERENCE, *NAMES, *LARGER, MEAN)],
        gaussian_row,
    ),
    Table(
        "other-fits",
        ["model, rows, k", "emkit", RELEASE, "best optimum reached", f"by {RELEASE}"],
        [(name,) for name in (*MIXTURES, MEAN)],
        mixture_row,
    ),
    Table(
        "resampling",
        ["job", "model, rows", "emkit", RELEASE],
        [(job, name) for job in JOBS for name in (*RESAMPLED, MEAN)],
        resampling_row,
    ),
]
