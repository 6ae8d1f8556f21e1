"""How often 95% intervals cover the truth, in seeded fits of a Weibull with a cure, delayed entry and censoring.

Each has the subjects, of 500, who lasted until their entry. It fails if any coverage is outside 92-97%.
"""

import numpy as np
from harness import Table
from scipy import stats
from scipy.special import expit

import emkit as em

N_SUBJECTS, TIME, PROBABILITY, ACCEPTED = 500, 2.0, 0.25, (0.92, 0.97)


def truth(x):
    """The share that is cured, and the distribution of the others' times."""
    return expit(-1 + 0.8 * x), stats.weibull_min(1.5, scale=np.exp(1 + 0.4 * x))


def covered(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=N_SUBJECTS)
    cured, law = truth(x)
    times = np.where(rng.random(N_SUBJECTS) < cured, np.inf, law.rvs(random_state=rng))
    entry = rng.uniform(0, 2, N_SUBJECTS)
    ends = entry + rng.uniform(2, 16, N_SUBJECTS)
    data = {"x": x, "entry": entry, "time": np.minimum(times, ends), "event": 1 * (times < ends)}
    seen = {name: values[times > entry] for name, values in data.items()}
    model = em.MixtureOfExperts(1, "Surv(entry, time, event) ~ x", "weibull", cure="~ x").fit(seen)
    lasting = model.survival([TIME, np.inf], given={"x": [0.5]}, level=0.95)
    quartile = model.quantile(PROBABILITY, given={"x": [0.5]}, level=0.95)
    cured, law = truth(0.5)
    true = np.array([cured + (1 - cured) * law.sf(TIME), cured, law.ppf(PROBABILITY / (1 - cured))])
    return (np.append(lasting.lower, quartile.lower) <= true) & (true <= np.append(lasting.upper, quartile.upper))


def row(n_fits):
    coverage = np.mean([covered(seed) for seed in range(n_fits)], axis=0)
    if not ACCEPTED[0] <= coverage.min() <= coverage.max() <= ACCEPTED[1]:
        raise AssertionError(f"The coverage is outside {ACCEPTED}: {coverage}.")
    return [f"{own:.1%}" for own in coverage]


HEADER = ["fits", "survival at a time", "share cured", "first quartile"]
TABLES = [Table("survival_coverage", HEADER, [(600,)], row)]
