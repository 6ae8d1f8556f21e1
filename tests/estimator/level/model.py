"""A random walk seen through noise. The first value, which is a level seen through that noise, is conditioned on."""

import numpy as np

import emkit as em


def smoothed(y, step, noise):
    """The levels' means, variances and lag-one covariances given all of y, and the log-likelihood."""
    means, variances, log_likelihood = [y[0]], [noise], 0.0
    for value in y[1:]:
        predicted = variances[-1] + step
        total = predicted + noise
        log_likelihood -= (np.log(2 * np.pi * total) + (value - means[-1]) ** 2 / total) / 2
        means.append(means[-1] + predicted / total * (value - means[-1]))
        variances.append(predicted * noise / total)
    lagged = np.zeros(len(y) - 1)
    for t in reversed(range(len(y) - 1)):
        gain = variances[t] / (variances[t] + step)
        means[t] += gain * (means[t + 1] - means[t])
        lagged[t] = gain * variances[t + 1]
        variances[t] += gain**2 * (variances[t + 1] - variances[t] - step)
    return np.array(means), np.array(variances), lagged, log_likelihood


class RandomWalk(em.Model):
    def __init__(self, tied):
        self.tied = tied
        self.parameters = {"noise": em.Positive()} | ({} if tied else {"step": em.Positive()})

    def n_observations(self, rows):
        return len(rows) - 1

    def initial(self, rows, rng):
        return {name: np.var(np.diff(rows.numbers[:, 0])) * rng.uniform(0.1, 1) for name in self.parameters}

    def e_step(self, params, rows):
        y = rows.numbers[:, 0]
        means, variances, lagged, log_likelihood = smoothed(y, params.get("step", params["noise"]), params["noise"])
        steps = np.diff(means) ** 2 + variances[1:] + variances[:-1] - 2 * lagged
        return {"step": steps, "noise": (y - means) ** 2 + variances}, log_likelihood

    def m_step(self, params, squares):
        if self.tied:
            return {"noise": np.r_[squares["step"], squares["noise"]].mean()}
        return {name: own.mean() for name, own in squares.items()}
