"""The ways in which people really write a model."""

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from death_notices import START, TwoPoissons, simulated
from linkage import COUNTS, Linkage
from numpy.testing import assert_allclose

import emkit as em

THETA, ERROR = (15 + math.sqrt(53809)) / 394, 0.05146735


class PlainPython(em.Model):
    """No declared parameters, and math.log raises outside the domain."""

    def __init__(self, read=lambda data: data):
        self.read = read

    def e_step(self, params, data):
        t, (a, b, c, d) = params["theta"], self.read(data)
        return [a * t / (2 + t) + d, b + c], a * math.log(2 + t) + (b + c) * math.log(1 - t) + d * math.log(t)

    def m_step(self, params, stats):
        return {"theta": float(stats[0] / sum(stats))}


class InPlace(PlainPython):
    def m_step(self, params, stats):
        params.update(super().m_step(params, stats))
        return params


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (PlainPython(), list(COUNTS)),
        (PlainPython(lambda data: COUNTS), None),
        (PlainPython(lambda data: map(int, data.split())), "125 18 20 34"),
        (PlainPython(lambda data: data["n"]), pd.DataFrame({"n": COUNTS})),
        (PlainPython(lambda data: data.counts()), SimpleNamespace(counts=lambda: COUNTS)),
        (InPlace(), COUNTS),
    ],
)
@pytest.mark.parametrize("start", [1e-9, 0.5, 1 - 1e-9])
def test_any_data_and_plain_python(model, data, start):
    fit = em.fit(model, data, {"theta": start})
    assert_allclose(fit.params["theta"], THETA, rtol=1e-8)
    assert_allclose(fit.standard_errors()["theta"], ERROR, rtol=1e-5)
    assert em.check(model, data, {"theta": start}).ok


class Means(em.Model):
    """Normal means with a known spread, from rows of which as many again are missing."""

    def __init__(self, spread):
        self.spread = spread

    def e_step(self, params, rows):
        residuals = (rows - params["mean"]) / self.spread
        return params["mean"] + self.spread * residuals.mean(axis=0) / 2, -np.sum(residuals**2) / 2

    def m_step(self, params, stats):
        params["mean"][:] = stats
        return {"mean": params["mean"].tolist()}


class MeansWithQ(Means):
    def q(self, params, stats):
        return -4 * np.sum(((params["mean"] - stats) / self.spread) ** 2)


@pytest.mark.parametrize("kind", [Means, MeansWithQ])
@pytest.mark.parametrize("spread", [1e-6, 1, 1e6])
@pytest.mark.parametrize("centre", [(0, 0), (0, 3), (1e9, 1e9), (0, 1e9)], ids=str)
def test_means_of_zero_or_a_billion(kind, spread, centre):
    rows = spread * (np.array([[-2.0], [-1], [1], [2]]) + centre)
    start = {"mean": spread * np.add(centre, 5.0)}
    fit = em.fit(kind(spread), rows, start)
    assert_allclose(fit.params["mean"] / spread, centre, rtol=0, atol=1e-3)
    assert_allclose(fit.standard_errors()["mean"], spread / 2, rtol=1e-4)
    assert_allclose(fit.information().rate, 0.5, rtol=1e-3)
    assert_allclose(np.subtract(*fit.conf_int(method="profile")["mean"]), -1.959964 * spread, rtol=1e-3)
    assert_allclose(fit.standard_errors(of=lambda p: np.diff(p["mean"])), spread / 2**0.5, rtol=1e-3)
    assert (check := em.check(kind(spread), rows, start)).ok, check
    assert_allclose(start["mean"], spread * np.add(centre, 5.0))


class MarkovChain(em.Model):
    """Counts of transitions, and of departures whose destination was lost."""

    parameters = {"transition": em.Simplex()}

    def e_step(self, params, data):
        (counts, lost), transition = data, params["transition"]
        return counts + lost[:, None] * transition, np.sum(counts[counts > 0] * np.log(transition[counts > 0]))

    def m_step(self, params, stats):
        return {"transition": stats / stats.sum(axis=1, keepdims=True)}


@pytest.mark.parametrize(("rarest", "verdict"), [(4, "maximum"), (0, "boundary")])
def test_a_transition_matrix(rarest, verdict):
    counts = np.array([[30, 10, rarest], [5, 20, 15], [8, 12, 40]])
    problem = MarkovChain(), (counts, np.array([10, 40, 20])), {"transition": np.full((3, 3), 1 / 3)}
    fit, totals = em.fit(*problem), counts.sum(axis=1, keepdims=True)
    shares = counts / totals
    assert (fit.n_parameters, fit.diagnose().verdict) == (6, verdict)
    assert_allclose(fit.params["transition"], shares, atol=1e-8)
    expected = np.where(counts, np.sqrt(shares * (1 - shares) / totals), np.nan)
    assert_allclose(fit.standard_errors()["transition"], expected, rtol=1e-5)
    assert_allclose(fit.information().rate, 0.5, rtol=1e-5)
    assert em.check(*problem).ok


class Covariance(em.Model):
    parameters = {"covariance": em.PositiveDefinite(3)}

    def e_step(self, params, rows):
        stats = rows.T @ rows, len(rows)
        return stats, self.q(params, stats)

    def q(self, params, stats):
        matrix = params["covariance"]
        return -(stats[1] * np.linalg.slogdet(matrix)[1] + np.trace(np.linalg.solve(matrix, stats[0]))) / 2


def test_a_covariance_matrix_has_wishart_errors():
    rows = np.random.default_rng(0).normal(size=(50, 3)) @ [[1, 5, 0], [0, 2, 0.1], [0, 0, 0.01]]
    fit, scatter = em.fit(Covariance(), rows, {"covariance": np.eye(3)}), rows.T @ rows / 50
    assert_allclose(fit.params["covariance"], scatter, rtol=1e-5)
    expected = np.sqrt((scatter**2 + np.outer(scatter.diagonal(), scatter.diagonal())) / 50)
    assert_allclose(fit.standard_errors()["covariance"], expected, rtol=1e-5)


def test_an_m_step_that_writes_to_the_statistics():
    class Overwriting(TwoPoissons):
        def m_step(self, params, stats):
            days, deaths = stats
            deaths /= days
            days /= days.sum()
            return {"weights": days, "rates": deaths}

    fit, tidy = (em.fit(model, simulated(), START) for model in (Overwriting(), TwoPoissons()))
    assert_allclose(fit.standard_errors("sem")["rates"], tidy.standard_errors()["rates"], rtol=1e-3)
    assert_allclose(fit.information().rate, tidy.information().rate)
    assert em.check(Overwriting(), simulated(), START).ok


def test_check_finds_a_bias_where_the_limit_is_zero():
    class Shifted(Means):
        def e_step(self, params, rows):
            return super().e_step(params, rows - 1)[0], super().e_step(params, rows)[1]

    assert not em.check(Shifted(1), np.array([[0.0], [2.0]]), {"mean": [-3.0]}).ok


def test_a_parameter_that_does_nothing_is_not_identified():
    diagnosis = em.fit(PlainPython(), COUNTS, {"theta": 0.5, "unused": 1}).diagnose()
    assert diagnosis.verdict == "not_identified"
    assert "unused" in diagnosis.reason
    assert "theta" not in diagnosis.reason


def variant(**methods):
    return type("Variant", (Linkage,), methods)()


@pytest.mark.parametrize(
    ("model", "start", "words"),
    [
        (Linkage, {"theta": 0.5}, "instance"),
        (Linkage(), None, "theta"),
        (Linkage(), 0.5, "must be a dict"),
        (Linkage(), {"theta": 0.5, "t": 1}, "names 't'"),
        (Linkage(), {"theta": 1.5}, "between 0 and 1"),
        (variant(parameters={"theta": em.Probability}), {"theta": 0.5}, "must be a constraint"),
        (variant(parameters={"theta": em.PositiveDefinite()}), {"theta": 1}, "positive definite"),
        (variant(e_step=lambda *_: 1.0), {"theta": 0.5}, "must return a pair"),
        (variant(m_step=lambda *_: None), {"theta": 0.5}, "must be a dict"),
        (variant(m_step=None), {"theta": 0.5}, "needs an m_step"),
    ],
)
def test_slips_are_explained(model, start, words):
    with pytest.raises(em.InputError, match=words):
        em.fit(model, COUNTS, start)
