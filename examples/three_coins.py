"""Three coins (Li Hang). A first coin picks one of two others, and only that one's toss is seen.

EM converges at once, but to a point that depends on the start: the data determine only the chance of heads.
"""

import numpy as np

import emkit as em


class ThreeCoins(em.Model):
    parameters = {"pi": em.Probability(), "p": em.Probability(), "q": em.Probability()}

    def e_step(self, params, tosses):
        first = params["pi"] * np.where(tosses, params["p"], 1 - params["p"])
        second = (1 - params["pi"]) * np.where(tosses, params["q"], 1 - params["q"])
        return (first / (first + second), tosses), np.log(first + second).sum()

    def m_step(self, params, stats):
        share, tosses = stats
        return {
            "pi": share.mean(),
            "p": np.average(tosses, weights=share),
            "q": np.average(tosses, weights=1 - share),
        }


TOSSES = np.array([1, 1, 0, 1, 0, 0, 1, 0, 1, 1])

if __name__ == "__main__":
    for start in ({"pi": 0.5, "p": 0.5, "q": 0.5}, {"pi": 0.4, "p": 0.6, "q": 0.7}):
        print(em.fit(ThreeCoins(), TOSSES, start).summary(), end="\n\n")
