"""Hidden Markov arithmetic written plainly, on logarithms, to check emkit against. `densities` is steps x states."""

import numpy as np

import emkit as em

total = np.logaddexp.reduce


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def chain(n):
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(n) < 0.05) % 2
    return (rng.normal(size=n) + 4 * states)[:, None], states


def draw_states(initial, transition, lengths, rng):
    ends, states = np.cumsum(np.vstack([transition, initial]), axis=1), []
    for length in lengths:
        state = -1
        for lot in rng.random(length):
            states.append(state := ends[state].searchsorted(lot * ends[state, -1]))
    return np.array(states)


def normal_densities(X, means, variances):
    return np.nan_to_num(-0.5 * ((X.reshape(-1, 1) - means) ** 2 / variances + np.log(2 * np.pi * variances)))


def split(values, lengths):
    return np.split(values, np.cumsum(lengths)[:-1])


def after_steps(n_steps, start, X, n_jobs=None, **data):
    settings = {"accelerate": False, "tol": 0, "max_iter": n_steps, "n_jobs": n_jobs}
    return em.HMM(len(start["initial"]), covariance_type="diag", start=start, **settings).fit(X, **data)


def forward(densities, initial, transition):
    """The filtered log-probabilities, and each step's log-density given the past."""
    best, logs, predicted = densities.max(axis=1), log(transition), log(initial)
    filtered, masses = densities - best[:, None], np.empty(len(densities))
    for t, row in enumerate(filtered):
        row += predicted
        masses[t] = total(row)
        row -= masses[t]
        predicted = total(row[:, None] + logs)
    return filtered, masses + best


def forward_backward(densities, initial, transition):
    """The predictive log-densities, the smoothed probabilities, and the expected moves."""
    filtered, predictive = forward(densities, initial, transition)
    logs, smoothed, moves = log(transition), np.exp(filtered), np.zeros_like(transition)
    for t in range(len(densities) - 2, -1, -1):
        joint = filtered[t, :, None] + logs
        pairs = np.exp(joint - np.maximum(total(joint), -1e300)) * smoothed[t + 1]
        smoothed[t] = pairs.sum(axis=1)
        moves += pairs
    return predictive, smoothed, moves


def best_score(densities, initial, transition):
    logs, scores = log(transition), log(initial) + densities[0]
    for row in densities[1:]:
        scores = (scores[:, None] + logs).max(axis=0) + row
    return scores.max()


def path_scores(paths, densities, initial, transition):
    emitted = densities[np.arange(len(densities)), paths].sum(axis=-1)
    return log(initial)[paths[..., 0]] + log(transition)[paths[..., :-1], paths[..., 1:]].sum(axis=-1) + emitted
