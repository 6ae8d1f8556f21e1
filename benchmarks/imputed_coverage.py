"""How often pooled 95% intervals cover the truth after `em.impute`, in seeded tables of 400 rows.

The chance of a gap rises with a complete column, by a factor of e in the odds for each standard deviation. Each of the
other columns loses the stated share of its cells. The truth is the same analysis of 2,000,000 complete rows. It fails
if any coverage is outside 92-97%.
"""

from functools import cache

import numpy as np
from harness import Table
from scipy.optimize import brentq
from scipy.special import expit

import emkit as em

N_ROWS, N_COPIES, N_TABLES, ACCEPTED = 400, 10, 600, (0.92, 0.97)


def gaussian(rng, n):
    z = rng.normal(size=n)
    x = 0.5 * z + rng.normal(size=n)
    return {"z": z, "x": x, "y": 0.5 * z + 0.5 * x + rng.normal(size=n)}


def mixed(rng, n):
    """A binary column, a count and a skewed amount. No column is drawn from the model that imputes it."""
    z = rng.normal(size=n)
    treated = 1.0 * (rng.random(n) < expit(0.6 * z))
    visits = 1.0 * rng.poisson(np.exp(0.8 + 0.25 * z + 0.3 * treated))
    cost = rng.gamma(4, np.exp(0.2 * z + 0.08 * visits) / 4)
    return {"z": z, "treated": treated, "visits": visits, "cost": cost}


def with_levels(rng, n):
    """Three unordered levels, of which the middle one has the highest outcome."""
    z = rng.normal(size=n)
    region = (np.outer(z, [0, 0.5, -0.5]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return {"z": z, "region": 1.0 * region, "y": 0.5 * z + np.array([0, 0.8, 0.3])[region] + rng.normal(size=n)}


KINDS = {"Gaussian": gaussian, "binary, count, amount": mixed, "levels": with_levels}


def analysed(table):
    """The means of the incomplete columns, and the last one's slopes on the others, with sandwich variances."""
    columns = []
    for name, values in table.items():
        columns += [values == 1, values == 2] if name == "region" else [values]
    *predictors, y = columns
    means = np.array(columns[1:], float)
    X = np.column_stack([np.ones(len(y)), *predictors])
    influence = np.linalg.solve(X.T @ X, X.T)
    slopes = influence @ y
    variances = influence**2 @ (y - X @ slopes) ** 2 * len(y) / (len(y) - len(slopes))
    return np.r_[means.mean(axis=1), slopes[1:]], np.r_[means.var(axis=1, ddof=1) / len(y), variances[1:]]


@cache
def intercept_for(share):
    z = np.random.default_rng(0).normal(size=200_000)
    return brentq(lambda intercept: expit(intercept + z).mean() - share, -5, 5)


def pooled(kind, share, seed):
    rng = np.random.default_rng(seed)
    table = KINDS[kind](rng, N_ROWS)
    chances = expit(intercept_for(share) + table["z"])
    for name in list(table)[1:]:
        table[name][rng.random(N_ROWS) < chances] = np.nan
    family = {"region": "categorical"} if "region" in table else None
    copies = em.impute(table, N_COPIES, family=family, missing_values=[], random_state=seed)
    return em.pool(*zip(*map(analysed, copies), strict=True), df=N_ROWS - len(table))


def row(kind, share):
    truth = analysed(KINDS[kind](np.random.default_rng(0), 2_000_000))[0]
    ends = np.array([pooled(kind, share, seed).conf_int() for seed in range(N_TABLES)])
    coverage = np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]), axis=0)
    if not ACCEPTED[0] <= coverage.min() <= coverage.max() <= ACCEPTED[1]:
        raise AssertionError(f"The coverage is outside {ACCEPTED}: {coverage}.")
    return [", ".join(f"{own:.1%}" for own in half) for half in np.split(coverage, 2)]


CASES = [(kind, share) for kind in KINDS for share in (0.3, 0.7)]
HEADER = ["table", "missing", "coverage of means", "coverage of slopes"]
TABLES = [Table("imputed_coverage", HEADER, CASES, row, lambda kind, share: [kind, f"{share:.0%}"])]
