"""Exponential survival times, some of them right-censored: weeks of remission under 6-MP (Gehan, 1965)."""

import math

import emkit as em


class CensoredExponential(em.Model):
    parameters = {"mean": em.Positive()}

    def e_step(self, params, data):
        mean, events, censored = params["mean"], data["events"], data["censored"]
        exposure = sum(events) + sum(censored)
        # The exponential has no memory: whoever is censored can expect one more mean.
        total = exposure + len(censored) * mean
        return (total, len(events) + len(censored)), -len(events) * math.log(mean) - exposure / mean

    def m_step(self, params, stats):
        total, n = stats
        return {"mean": total / n}

    def q(self, params, stats):
        total, n = stats
        return -n * math.log(params["mean"]) - total / params["mean"]


REMISSIONS = {
    "events": [6, 6, 6, 7, 10, 13, 16, 22, 23],
    "censored": [6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35],
}

if __name__ == "__main__":
    fit = em.fit(CensoredExponential(), REMISSIONS, start={"mean": 10})
    print(fit.summary())
    lower, upper = fit.conf_int(method="profile", of=lambda params: params["mean"] * math.log(2))
    print(f"Profile interval for the median: {lower:.1f} to {upper:.1f} weeks")
