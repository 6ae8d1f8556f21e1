"""Simulated answers from latent classes, and a stratified sample of clusters."""

import numpy as np
import pandas as pd

ITEMS = list("abcdef")
CHANCES = np.array([[0.1] * 6, [0.15] * 3 + [0.85] * 3, [0.9] * 6])


def answers(n=900, seed=0, k=3):
    """Six binary items. `x` and `sex` bear on the `hidden` class, and the class on `y` and `vote`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    male = rng.random(n) < 0.5
    odds = np.outer(x, [0, 0.5, -0.7]) + np.outer(male, [0, -0.6, 0.4])
    hidden = (odds + rng.gumbel(size=(n, 3)))[:, :k].argmax(axis=1)
    frame = pd.DataFrame((rng.random((n, 6)) < CHANCES[hidden]).astype(int), columns=ITEMS)
    votes = np.array([[0.6, 0.3, 0.1], [0.3, 0.4, 0.3], [0.2, 0.2, 0.6]])[hidden]
    vote = np.array(["left", "middle", "right"])[(np.log(votes) + rng.gumbel(size=(n, 3))).argmax(axis=1)]
    return frame.assign(
        x=x, sex=np.where(male, "m", "f"), y=rng.normal(hidden, 1 + hidden / 4), vote=vote, hidden=hidden
    )


def households():
    """3 strata of 3, 4 and 5 clusters, numbered from 0 in each. It is made by formula, for the sake of R's results."""
    i = np.arange(240)
    cluster = i * 7 % 12
    stratum = np.searchsorted([3, 7], cluster, "right")
    x = np.sin(i) + np.cos(3 * cluster)
    return pd.DataFrame(
        {
            "stratum": stratum,
            "psu": cluster - np.array([0, 3, 7])[stratum],
            "w": 10.5 + 8 * stratum + i % 5,
            "x": x,
            "y": 2 + x + np.sin(5 * cluster) + np.sin(i * i),
            "sick": (np.sin(i * i + 1) + x / 2 + np.sin(2 * cluster) / 2 > 0).astype(int),
        }
    )
