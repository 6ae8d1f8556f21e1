"""Mixed models against lme4, and a growth mixture against lme4 and flexmix. Each is a default fit from a data frame."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import HERE, NotInstalledError, Table, best_time, duration, in_r, isolated, ratio, require_equal

SLOPE = "y ~ t + x + (1 + t | id)"
GROWTH = "y ~ t + (1 + t | id)"
N_STEPS = 5
# With more than one node, glmer leaves out the saturated log-likelihood. For a binary response that is zero.
LME4 = """
d <- read.csv(a[1]); f <- as.formula(a[2]); nodes <- as.integer(a[3]); times <- c()
while (sum(times) < 1) times <- c(times, system.time(
  m <- if (nodes) glmer(f, d, binomial, nAGQ = nodes) else lmer(f, d, REML = FALSE), gcFirst = FALSE)[["elapsed"]])
cat(min(times), sprintf("%.6f", logLik(m)))
"""
# The weights are fitted once in each step, which marks the time. So flexmix's long set-up does not count.
FLEXMIX = """
if (!requireNamespace("mvtnorm", quietly = TRUE)) quit(status = 3)
d <- read.csv(a[1]); model <- FLXMRlmm(random = ~ t, varFix = c(Random = TRUE, Residual = TRUE))
weights <- FLXPconstant(); fit <- weights@fit; marks <- c()
weights@fit <- function(...) { marks <<- c(marks, proc.time()[["elapsed"]]); fit(...) }
m <- flexmix(y ~ t | id, data = d, cluster = d$class + 1, model = model, concomitant = weights,
             control = list(iter.max = as.integer(a[2]), tolerance = 0, minprior = 0))
cat(median(diff(marks)))
"""


def sleep_study():
    import pandas as pd

    if not (path := HERE.parents[1] / "shared" / "structured" / "data" / "sleepstudy.csv").exists():
        raise NotInstalledError("sleepstudy")
    return pd.read_csv(path)


def visits(n_rows, n_groups, slope=0.5):
    """Groups of unequal sizes, at irregular times."""
    import pandas as pd

    rng = np.random.default_rng(0)
    group = np.sort(rng.integers(n_groups, size=n_rows))
    t, x = rng.uniform(0, 4, n_rows), rng.normal(size=n_rows)
    level, trend = rng.normal(size=(2, n_groups))
    eta = -1 + 0.5 * t + 0.3 * x + level[group] + slope * (0.3 * level + trend)[group] * t
    return pd.DataFrame({"id": group, "t": t, "x": x, "eta": eta, "y": eta + rng.normal(size=n_rows)}), rng


def binary(n_rows, n_groups):
    frame, rng = visits(n_rows, n_groups, slope=0)
    return frame.assign(y=(frame.eta + rng.logistic(size=n_rows) > 0).astype(int))


def crossed(n_rows, n_groups, n_items):
    frame, rng = visits(n_rows, n_groups, slope=0)
    item = rng.integers(n_items, size=n_rows)
    return frame.assign(item=item, y=frame.y + rng.normal(0, 0.6, n_items)[item])


def trajectories(n_subjects, times="irregular"):
    """Three classes of six visits each, whose lines overlap."""
    import pandas as pd

    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(6 * n_subjects), 6)
    t = visit + rng.uniform(-0.3, 0.3, len(visit)) * (times == "irregular")
    classes = rng.choice(3, n_subjects, p=[0.5, 0.3, 0.2])
    lines = np.array([[10, 0], [12, 1], [15, -1]])[classes] + rng.normal(size=(n_subjects, 2)) * [1.5, 0.3]
    y = lines[subject, 0] + lines[subject, 1] * t + rng.normal(size=len(t))
    return pd.DataFrame({"id": subject, "t": t, "y": y, "class": classes[subject]})


JOBS = {
    "random slope, 500,000 rows in 20,000 groups": (lambda: visits(500_000, 20_000)[0], SLOPE, 0),
    "logistic intercept, 10 nodes, 50,000 rows in 5,000 groups": (
        lambda: binary(50_000, 5000),
        "y ~ t + x + (1 | id)",
        10,
    ),
    "sleep study, 180 rows": (sleep_study, "reaction ~ days + (1 + days | subject)", 0),
    "crossed, 100,000 rows in 2,000 x 500 groups": (
        lambda: crossed(100_000, 2000, 500),
        "y ~ t + x + (1 | id) + (1 | item)",
        0,
    ),
}


def with_file(frame, package, script, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "rows.csv", index=False)
        return in_r(package, script, path, *arguments)


def emkit(job):
    import emkit as em

    draw, formula, nodes = JOBS[job]
    frame = draw()
    model = em.MixedModel(1, formula, **{"family": "binomial", "n_nodes": nodes} if nodes else {})
    seconds, _ = best_time(lambda: model.fit(frame))
    with_errors, _ = best_time(lambda: model.fit(frame).summary())
    return seconds, with_errors, model.log_likelihood_


def lme4(job):
    draw, formula, nodes = JOBS[job]
    return with_file(draw(), "lme4", LME4, formula, nodes)


def against_lme4(job):
    ours, theirs = isolated(emkit, job), isolated(lme4, job)
    if not (ours and theirs):
        return ["-"] * 5
    require_equal(ours[2], theirs[1], "lme4", 1e-6)
    lead = ours[2] - theirs[1]
    assert lead > -1e-5, lead
    return duration(ours[0]), duration(ours[1]), duration(theirs[0]), ratio(theirs[0], ours[0]), f"{max(lead, 0):.5f}"


def emkit_growth(*case):
    import emkit as em

    frame = trajectories(*case)
    default = em.MixedModel(3, GROWTH, random_state=0)
    seconds, _ = best_time(lambda: default.fit(frame), 2.0)
    steps = em.MixedModel(3, GROWTH, start=frame["class"], accelerate=False, tol=0, max_iter=30)
    step = best_time(lambda: steps.fit(frame))[0] / 30
    assert default.log_likelihood_ >= steps.log_likelihood_ - 1e-3
    return seconds, step


def lme4_growth(*case):
    return with_file(trajectories(*case), "lme4", LME4, GROWTH, 0)[0]


def flexmix_growth(*case):
    return with_file(trajectories(*case), "flexmix", FLEXMIX, N_STEPS)[0]


def growth(*case):
    seconds, step = isolated(emkit_growth, *case)
    one_class, theirs = isolated(lme4_growth, *case), isolated(flexmix_growth, *case)
    return duration(seconds), f"{seconds / one_class:.1f}" if one_class else "-", duration(step), ratio(theirs, step)


def write_trajectories(n_subjects, path):
    trajectories(n_subjects).drop(columns="class").to_parquet(path, row_group_size=200_000)


def fitted_once(path, streamed):
    import pandas as pd

    import emkit as em

    model = em.MixedModel(3, GROWTH, random_state=0)
    model.fit(trajectories(7000))
    start = time.perf_counter()
    model.fit(em.scan(path) if streamed else pd.read_parquet(path))
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, model.log_likelihood_


def scaling(n_subjects):
    with tempfile.TemporaryDirectory() as folder:
        isolated(write_trajectories, n_subjects, path := str(Path(folder) / "rows.parquet"))
        held, streamed = (isolated(fitted_once, path, streamed) for streamed in (False, True))
    require_equal(held[2], streamed[2], "A stream", 1e-7)
    return [cell for seconds, peak, _ in (held, streamed) for cell in (duration(seconds), f"{peak:,.0f} MB")]


TABLES = [
    Table(
        "mixed-models",
        ["job", "emkit's fit", "with summary", "lme4's fit", "lme4 / emkit", "emkit's lead in log-likelihood"],
        [(job,) for job in JOBS],
        against_lme4,
    ),
    Table(
        "growth-mixtures",
        ["subjects", "times", "emkit's default fit", "in one-class fits by lme4", "emkit's step", "flexmix's step"],
        [(2000, "regular"), (2000, "irregular")],
        growth,
        lambda n, times: [f"{n:,}", times],
    ),
    Table(
        "growth-scaling",
        ["subjects", "in memory", "peak", "streamed", "peak, streamed"],
        [(10_000,), (100_000,), (1_000_000,)],
        scaling,
        lambda n: [f"{n:,}"],
    ),
]
