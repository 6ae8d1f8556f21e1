"""Standard errors in closed form: their time in EM passes, and their agreement with differences of the score."""

import resource
import time
from dataclasses import replace

import numpy as np
from harness import Table, best_time, duration, isolated, ratio
from inputs import clusters, shape

MOST_DIFFERENCED = 400  # Parameters. With more, the 2p passes are not taken.


def fitted(kind, n, d, k):
    import emkit as em

    X, means = clusters(n, d, k)
    rng = np.random.default_rng(1)
    groups = np.square(X[:, :, None] - means.T).sum(axis=1).argmin(axis=1) if n * d * k < 1e7 else None
    if kind in ("gaps", "factors with gaps"):
        X[rng.random(X.shape) < 0.1] = np.nan
    if kind in ("full", "diag", "tied", "gaps"):
        return em.GaussianMixture(k, covariance_type=kind.replace("gaps", "full"), start={"means": means}).fit(X)
    if kind == "hmm":
        return em.HMM(k, start={"means": means}).fit(X)
    if kind == "factors with gaps":
        return em.FactorAnalysis(k - 1, random_state=0).fit(X)
    if kind in ("regressions", "gated experts"):
        X += rng.normal(size=X.shape)
        y = np.vecdot(X, means[groups]) + rng.normal(size=n)
        return em.MixtureOfExperts(k, gate=kind == "gated experts", start=groups).fit(X, y)
    data = {
        "t": lambda: means[groups] + rng.normal(size=X.shape) / np.sqrt(rng.chisquare(5, (n, 1)) / 5),
        "poisson": lambda: rng.poisson(np.exp(1 + means[groups] / 2)),
        "bernoulli": lambda: (X > 0).astype(float),
        "weibull": lambda: rng.weibull(2, X.shape) * np.exp(means[groups]),
    }
    return em.Mixture(k, kind, start=groups).fit(data[kind]())


def afresh(model):
    """A fit keeps what it has inferred, so each timing starts from a copy that has not."""
    from emkit.fitting.result import Inference
    from emkit.inference.analysis import Analysis

    known = model._result.attached()
    return replace(model._result, inference=Inference(Analysis(known.problem, known.result, known.finding)))


def errors(*case):
    model = fitted(*case)
    analysis = model._result.attached()
    one_pass = best_time(lambda: analysis.problem.evaluate(analysis.state.params), 0.3)[0]
    seconds, found = best_time(lambda: afresh(model).standard_errors())
    if model.n_parameters_ > MOST_DIFFERENCED:
        return model.n_parameters_, seconds, one_pass, None, None
    differenced, expected = best_time(lambda: afresh(model).standard_errors("oakes"))
    flatten = analysis.problem.space.flatten
    disagreement = float(np.nanmax(np.abs(flatten(found.values) / flatten(expected.values) - 1)))
    return model.n_parameters_, seconds, one_pass, differenced, disagreement


def errors_row(*case):
    p, seconds, one_pass, differenced, disagreement = isolated(errors, *case)
    if disagreement is not None and disagreement > 1e-5:
        raise AssertionError(f"For {case}, the errors differ from those by differences by {disagreement:.2g}.")
    agreement = "-" if disagreement is None else f"{disagreement:.0e}"
    return p, duration(seconds), f"{seconds / one_pass:.0f}", f"{p / 4:.0f}", ratio(differenced, seconds), agreement


def diagnose(*case):
    fitted("full", 3000, 2, 2).diagnose()  # Loads the kernels.
    model = fitted("full", *case)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start = time.perf_counter()
    verdict = model.diagnose().verdict
    seconds = time.perf_counter() - start
    return model.n_parameters_, verdict, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def diagnose_row(*case):
    p, verdict, seconds, kilobytes = isolated(diagnose, *case)
    return p, verdict, duration(seconds), f"{kilobytes / 1024:.0f} MB"


CASES = [
    ("full", 20_000, 5, 4),
    ("full", 20_000, 8, 2),
    ("full", 20_000, 10, 5),
    ("full", 200_000, 5, 4),
    ("full", 200_000, 20, 10),
    ("diag", 20_000, 10, 4),
    ("tied", 20_000, 10, 4),
    ("gaps", 20_000, 5, 4),
    ("t", 20_000, 5, 4),
    ("poisson", 20_000, 20, 4),
    ("bernoulli", 20_000, 20, 4),
    ("weibull", 20_000, 10, 4),
    ("regressions", 20_000, 18, 4),
    ("gated experts", 20_000, 10, 4),
    ("factors with gaps", 20_000, 20, 4),
    ("hmm", 20_000, 5, 4),
    ("full", 272, 2, 2),
]
HEADER = ["model", "rows x columns, k", "p", "time", "in passes", "p / 4", "against differences", "they differ by"]
TABLES = [
    Table("information", HEADER, CASES, errors_row, lambda kind, *sizes: [kind, shape(*sizes)]),
    Table(
        "diagnose",
        ["rows x columns, k", "p", "verdict", "time", "memory"],
        [(2000, 40, 3)],
        diagnose_row,
        lambda *sizes: [shape(*sizes)],
    ),
]
