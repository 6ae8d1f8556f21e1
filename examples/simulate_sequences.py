"""Writes growth.csv, tracks.csv and visits.csv, the simulated sequences of the manual."""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent


def growth(rng):
    """Quarterly growth about a mean of -0.8 in recessions and 1.0 otherwise. A low spread makes one likelier."""
    n = 240
    spread = np.zeros(n)
    deviations = np.zeros(n)
    states = np.ones(n, int)
    for t in range(1, n):
        spread[t] = 0.8 * spread[t - 1] + rng.normal(0, 0.6)
        deviations[t] = 0.4 * deviations[t - 1] + rng.normal(0, 0.5)
        leaving = 1 / (1 + np.exp(3.0 + 2.0 * spread[t])) if states[t - 1] else 0.25
        states[t] = states[t - 1] ^ (rng.random() < leaving)
    quarters = pd.date_range("1965-01-01", periods=n, freq="QS")
    values = np.where(states, 1.0, -0.8) + deviations
    return pd.DataFrame({"quarter": quarters, "growth": values.round(2), "spread": spread.round(2)})


def tracks(rng):
    """Three animals forage for about 12 hours in short and turning steps, and then travel for about 6."""
    parts = []
    for animal in "ABC":
        stays = 1 + rng.negative_binomial(8, 8 / (8 + np.tile([11, 5], 20)))
        travels = np.tile([False, True], 20).repeat(stays)[:200]
        step = rng.gamma(np.where(travels, 4, 2), np.where(travels, 0.5, 0.2))
        turn = rng.vonmises(np.where(travels, 0, np.pi), np.where(travels, 6, 0.7))
        parts.append(pd.DataFrame({"animal": animal, "step": step.round(3), "turn": turn.round(3)}))
    return pd.concat(parts)


def visits(rng):
    """A disease only gets worse, faster in smokers. A tenth of its grades are wrong, and a death has its exact time."""
    grades = ["mild", "severe", "dead"]
    rows = []
    for patient in range(300):
        smoker = int(rng.random() < 0.4)
        worsens = 0 if rng.random() < 0.2 else rng.exponential(1 / (0.15 * 2**smoker))
        early = rng.exponential(1 / 0.03)
        dies = early if early < worsens else worsens + rng.exponential(1 / 0.25)
        times = np.r_[0, rng.uniform(0.3, 2, 6).cumsum()].round(2)
        for time in times[times < dies]:
            rows.append((patient, time, smoker, grades[int(time >= worsens) ^ (rng.random() < 0.1)]))
        if dies < times[-1]:
            rows.append((patient, np.ceil(100 * dies) / 100, smoker, "dead"))
    return pd.DataFrame(rows, columns=["patient", "years", "smoker", "grade"])


if __name__ == "__main__":
    for simulate in (growth, tracks, visits):
        simulate(np.random.default_rng(0)).to_csv(HERE / f"{simulate.__name__}.csv", index=False)
