"""Genetic linkage (Dempster, Laird and Rubin, 1977).

Four cells have the probabilities (1/2 + t/4, (1 - t)/4, (1 - t)/4, t/4).
The first is the sum of two hidden ones.
"""

from scipy.stats import multinomial

import emkit as em


class Linkage(em.Model):
    parameters = {"theta": em.Probability()}

    def e_step(self, params, counts):
        t = params["theta"]
        hidden = counts[0] * t / (2 + t)
        cells = [(2 + t) / 4, (1 - t) / 4, (1 - t) / 4, t / 4]
        return (hidden + counts[3], counts[1] + counts[2]), multinomial.logpmf(counts, sum(counts), cells)

    def m_step(self, params, stats):
        successes, failures = stats
        return {"theta": successes / (successes + failures)}


COUNTS = (125, 18, 20, 34)

if __name__ == "__main__":
    fit = em.fit(Linkage(), COUNTS, start={"theta": 0.5})
    print(fit.summary())
    print(f"Rate of convergence: {fit.information().rate:.4f}")
