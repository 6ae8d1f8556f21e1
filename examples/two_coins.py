"""Two coins (Do and Batzoglou, 2008). Each run of ten tosses uses one of them, picked by a fair third."""

import numpy as np
from scipy.stats import binom

import emkit as em

TOSSES = 10


class TwoCoins(em.Model):
    parameters = {"bias": em.Probability(2)}

    def e_step(self, params, heads):
        joint = binom.pmf(heads[:, None], TOSSES, params["bias"]) / 2
        posterior = joint / joint.sum(axis=1, keepdims=True)
        return (posterior, heads), np.log(joint.sum(axis=1)).sum()

    def m_step(self, params, stats):
        posterior, heads = stats
        return {"bias": heads @ posterior / (TOSSES * posterior.sum(axis=0))}

    def initial(self, heads, rng):
        return {"bias": rng.uniform(0.1, 0.9, 2)}


HEADS = np.array([5, 9, 8, 4, 7])

if __name__ == "__main__":
    for step in em.iterate(TwoCoins(), HEADS, start={"bias": [0.6, 0.5]}, max_iter=10):
        print(step.iteration, step.params["bias"].round(4), f"{step.log_likelihood:.6f}")
    print(em.fit(TwoCoins(), HEADS, random_state=0).summary())
    print("From two equal coins:", em.fit(TwoCoins(), HEADS, start={"bias": [0.5, 0.5]}).diagnose())
