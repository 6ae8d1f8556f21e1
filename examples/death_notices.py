"""Two Poissons for the number of death notices a day (Hasselblad, 1969), where plain EM is very slow.

Usage: python death_notices.py [CSV with the columns deaths and days]. Without a file, the data are simulated.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import gammaln

import emkit as em


class TwoPoissons(em.Model):
    """The data are a pair of arrays: the counts, and on how many days each was seen."""

    parameters = {"weights": em.Simplex(2), "rates": em.Positive(2)}

    def e_step(self, params, data):
        deaths, days = data
        rates, column = params["rates"], deaths[:, None]
        joint = params["weights"] * np.exp(column * np.log(rates) - rates - gammaln(column + 1))
        posterior = joint / joint.sum(axis=1, keepdims=True)
        return (days @ posterior, (days * deaths) @ posterior), days @ np.log(joint.sum(axis=1))

    def m_step(self, params, stats):
        days, deaths = stats
        return {"weights": days / days.sum(), "rates": deaths / days}

    def q(self, params, stats):
        days, deaths = stats
        return days @ (np.log(params["weights"]) - params["rates"]) + deaths @ np.log(params["rates"])

    def initial(self, data, rng):
        return {"weights": rng.dirichlet([1, 1]), "rates": np.sort(rng.uniform(0.1, data[0].max(), 2))}


def simulated(n_days=1096, seed=0):
    rng = np.random.default_rng(seed)
    return np.unique(rng.poisson(rng.choice([1.2, 2.7], n_days, p=[0.4, 0.6])), return_counts=True)


def from_frame(frame):
    return frame["deaths"].to_numpy(), frame["days"].to_numpy()


START = {"weights": [0.3, 0.7], "rates": [1.0, 2.5]}

if __name__ == "__main__":
    data = from_frame(pd.read_csv(sys.argv[1])) if sys.argv[1:] else simulated()
    fit, plain = (em.fit(TwoPoissons(), data, START, accelerate=switch) for switch in (True, False))
    print(fit.summary())
    print(f"Rate {fit.information().rate:.4f}: {plain.n_passes} passes plain, {fit.n_passes} accelerated.")
