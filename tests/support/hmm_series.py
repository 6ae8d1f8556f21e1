"""Three short series with gaps, and the textbook filter for a Gaussian HMM of one column."""

import numpy as np
import pandas as pd
from scipy import stats

import emkit as em

LENGTHS = [70, 60, 50]
_rng = np.random.default_rng(0)
STATES = np.cumsum(_rng.random(180) < 0.12) % 2
SERIES = pd.DataFrame({"id": np.repeat(["b", "c", "a"], LENGTHS), "x": _rng.normal(3.0 * STATES, 1).round(3)})
SERIES.loc[[5, 6, 70, 179], "x"] = np.nan
INTERLEAVED = SERIES.iloc[np.argsort(SERIES.groupby("id").cumcount().to_numpy(), kind="stable")]
VALUES = SERIES[["x"]].to_numpy()


def hmm(k=2, **settings):
    return em.HMM(k, **{"n_init": 2, "random_state": 0} | settings)


def emissions(model):
    return stats.norm(model.means_[:, 0], np.sqrt(model.params_["covariances"][:, 0, 0]))


def by_hand(model, values, initial):
    """The filtered probabilities and the log-likelihood."""
    ahead, filtered, total = np.asarray(initial), [], 0.0
    for density in np.nan_to_num(emissions(model).pdf(values), nan=1):
        total += np.log(ahead @ density)
        filtered.append(ahead * density / (ahead @ density))
        ahead = filtered[-1] @ model.transition_
    return np.array(filtered), total
