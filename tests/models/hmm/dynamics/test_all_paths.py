"""Tiny models of each kind, against a sum over all their paths. Each case writes out a path's density by SciPy."""

from dataclasses import dataclass, field
from itertools import groupby, pairwise, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, special, stats

import emkit as em
from emkit.models.hmm.recursions import general

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")

RNG = np.random.default_rng(0)
N = 8
DATA = pd.DataFrame(RNG.normal(1, 1.5, (N, 3)), columns=["y", "z", "x"]).assign(t=RNG.exponential(2, N).cumsum())
y, z, x, t = DATA.to_numpy().T
BOTH = np.c_[y, z]
TWO = {"initial": np.array([0.3, 0.7]), "transition": np.array([[0.8, 0.2], [0.35, 0.65]])}
THREE = {"initial": np.array([0.5, 0.2, 0.3])}
OFF = ~np.eye(3, dtype=bool)
NORMALS = {"means": np.array([-1.0, 1, 2.5]), "covariances": np.array([1, 0.5, 2])}
LOGITS = {"transition_coefficients": RNG.normal(size=(3, 3, 2)) * OFF[..., None]}
RATES = {"transition_rates": np.array([[0, 0.4, 0.1], [3, 0, 0.6], [0, 0.05, 0]])}
STAYS = {"duration_means": np.array([2.5, 4, 1.5]), "duration_sizes": np.array([3, 0.6, 20])}
VAR = {"ar": RNG.normal(0, 0.3, (2, 2, 2, 2)), "covariances": np.array([[[1, 0.3], [0.3, 2]], [[3, -1], [-1, 1]]])}
LEVELS = np.array([[0.0, 1], [2, -1]])
ONE = {"ar": np.array([[0.5], [-0.3]]), "covariances": np.array([1, 2.5])}


def markov(p, path):
    return p["initial"][path[0]] * np.prod([p["transition"][move] for move in pairwise(path)])


def logits(p, path):
    moves = (special.softmax(p["transition_coefficients"][i] @ [1, x[row]])[j] for row, (i, j) in steps(path))
    return p["initial"][path[0]] * np.prod(list(moves))


def steps(path):
    return enumerate(pairwise(path), 1)


def generator(rates):
    return rates - np.diag(rates.sum(axis=1))


MATRICES = {
    "constant": [linalg.expm(generator(RATES["transition_rates"]) * gap) for gap in np.diff(t, prepend=0)],
    "proportional": [
        linalg.expm(generator(np.exp(LOGITS["transition_coefficients"] @ [1, own]) * OFF) * gap)
        for own, gap in zip(x, np.diff(t, prepend=0), strict=True)
    ],
}


def in_time(kind):
    return lambda p, path: p["initial"][path[0]] * np.prod([MATRICES[kind][row][move] for row, move in steps(path)])


def semi_markov(p, path):
    *whole, (last, cut_short) = stays = [(state, len(list(own))) for state, own in groupby(path)]
    sizes = p["duration_sizes"]
    chances = sizes / (sizes + p["duration_means"] - 1)
    of_lengths = [stats.nbinom._pmf(length - 1, sizes[state], chances[state]) for state, length in whole]
    of_last = 1 - stats.nbinom._pmf(np.arange(cut_short - 1), sizes[last], chances[last]).sum()
    return markov(p, [state for state, _ in stays]) * np.prod(of_lengths) * of_last


def normal(value, mean, variance):
    return np.exp(-((value - mean) ** 2) / variance / 2) / np.sqrt(2 * np.pi * variance)


def normals(p, path):
    path = list(path)
    return np.prod(normal(y[: len(path)], p["means"][path], p["covariances"][path]))


def vector(p, path):
    density = 1.0
    for row, state in list(enumerate(path))[2:]:
        origins = [p["means"][path[row - lag]] if "means" in p else 0 for lag in range(3)]
        residual = BOTH[row] - (origins[0] if "means" in p else p["intercepts"][state])
        residual -= sum(p["ar"][state, lag - 1] @ (BOTH[row - lag] - origins[lag]) for lag in (1, 2))
        covariance = p["covariances"][state]
        density *= np.exp(-residual @ np.linalg.solve(covariance, residual) / 2) / np.sqrt(np.linalg.det(covariance))
    return density / (2 * np.pi) ** max(len(path) - 2, 0)


def about_lines(p, path):
    deviations = [y[row] - p["coefficients"][state] @ [1, x[row]] for row, state in enumerate(path)]
    terms = (
        normal(deviations[row], p["ar"][j, 0] * deviations[row - 1], p["covariances"][j]) for row, (_, j) in steps(path)
    )
    return np.prod(list(terms))


@dataclass
class Case:
    settings: dict
    params: dict
    columns: list
    chain: object
    emitted: object
    given: dict = field(default_factory=dict)

    @property
    def n(self):
        return N if len(self.params["initial"]) == 2 else 5

    @property
    def X(self):
        return DATA[self.columns][: self.n]

    def model(self):
        k = len(self.params["initial"])
        return em.HMM(k, start=self.params, max_iter=0, initial="estimated", **self.settings).fit(self.X, **self.given)

    def joint(self, n):
        paths = np.array(list(product(range(len(self.params["initial"])), repeat=n)))
        return paths, np.array([self.chain(self.params, own) * self.emitted(self.params, own) for own in paths])


BY_X = {"transition_formula": "~ x"}
SEMI = {"durations": "negative_binomial"}
LINES = {"formula": "y ~ x", "ar_order": 1, "ar_form": "mean"}
JUMPS = {"transition": np.array([[0, 0.7, 0.3], [0.5, 0, 0.5], [0.1, 0.9, 0]])}
CASES = {
    "covariates": Case(BY_X, THREE | LOGITS | NORMALS, ["y", "x"], logits, normals),
    "rates": Case(
        {"continuous_time": True}, THREE | RATES | NORMALS, ["y", "t"], in_time("constant"), normals, {"time": "t"}
    ),
    "rates with covariates": Case(
        BY_X | {"continuous_time": True},
        THREE | LOGITS | NORMALS,
        ["y", "x", "t"],
        in_time("proportional"),
        normals,
        {"time": "t"},
    ),
    "durations": Case(SEMI, THREE | JUMPS | STAYS | NORMALS, ["y"], semi_markov, normals),
    "intercept form": Case({"ar_order": 2}, TWO | VAR | {"intercepts": LEVELS}, ["y", "z"], markov, vector),
    "mean form": Case({"ar_order": 2, "ar_form": "mean"}, TWO | VAR | {"means": LEVELS}, ["y", "z"], markov, vector),
    "mean form with durations": Case(
        SEMI | LINES,
        TWO
        | {"transition": 1 - np.eye(2), "coefficients": LEVELS}
        | {name: own[:2] for name, own in STAYS.items()}
        | ONE,
        ["y", "x"],
        semi_markov,
        about_lines,
    ),
    "mean form with covariates": Case(
        BY_X | LINES,
        {
            "initial": TWO["initial"],
            "transition_coefficients": LOGITS["transition_coefficients"][:2, :2],
            "coefficients": LEVELS,
        }
        | ONE,
        ["y", "x"],
        logits,
        about_lines,
    ),
}


def marginals(paths, joint):
    return np.einsum("p,ptk->tk", joint, np.eye(paths.max() + 1)[paths]) / joint.sum()


@pytest.mark.parametrize("name", CASES)
def test_every_call_equals_the_sum_over_paths(name):
    case = CASES[name]
    model = case.model()
    how = {"initial": "fitted"}
    paths, joint = case.joint(case.n)
    assert model.log_likelihood_ == pytest.approx(np.log(joint.sum()), rel=1e-11)
    assert_allclose(model.predict_proba(case.X, **how), marginals(paths, joint), atol=1e-11)
    assert_array_equal(model.predict(case.X, **how), paths[joint.argmax()])
    shorter = [case.joint(n) for n in range(1, case.n)] + [(paths, joint)]
    assert_allclose(model.filter(case.X, **how), [marginals(*own)[-1] for own in shorter], atol=1e-11)
    assert_allclose(model.score_samples(case.X, **how).cumsum(), [np.log(own.sum()) for _, own in shorter], atol=1e-10)
    posterior = joint / joint.sum()
    assert model.icl() - model.bic() == pytest.approx(2 * stats.entropy(posterior), abs=1e-8)

    drawn = model.sample_paths(case.X, 2000, random_state=0, **how)
    counts = np.bincount(np.ravel_multi_index(drawn.T, [paths.max() + 1] * case.n), minlength=len(paths))
    assert np.all(np.abs(counts - 2000 * posterior) <= 4.5 * np.sqrt(2000 * posterior) + 2 * (posterior > 0))

    online = model.online_filter("fitted")
    assert_allclose(
        np.vstack([online.update(case.X[row : row + 1]) for row in range(case.n)]),
        model.filter(case.X, **how),
        atol=1e-11,
    )


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_of_q_is_the_score(name):
    analysis = CASES[name].model()._result.attached()
    likelihood = analysis.likelihood
    steps = 1e-5 * np.eye(likelihood.size)
    differences = [(likelihood.height(step) - likelihood.height(-step)) / 2e-5 for step in steps]
    assert_allclose(likelihood.score(likelihood.zero), differences, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_stretches_and_logarithms_give_the_same(name, monkeypatch):
    case = CASES[name]
    model = case.model()
    long = pd.concat([case.X] * 40, ignore_index=True)
    long = long.assign(t=np.arange(len(long)) * 0.7) if "t" in long else long
    lengths = [1, 70, len(long) - 71]

    def results():
        stepped = model._with(max_iter=1, tol=0, accelerate=False).fit(long, lengths=lengths, **case.given)
        calls = model.predict_proba, model.predict, model.filter
        return [stepped.history_, *(call(long, lengths=lengths) for call in calls)]

    whole = results()
    monkeypatch.setattr(general, "_CELLS", 1)
    in_stretches = results()
    monkeypatch.setattr(general.GeneralRecursions._expected, "__defaults__", (general.LOGS,))
    for others in (in_stretches, results()):
        for found, expected in zip(others, whole, strict=True):
            assert_allclose(found, expected, rtol=1e-7, atol=1e-10)


def test_a_path_that_underflows_is_not_lost():
    """The chain cannot come back, so the first state must have lasted through 300 rows that speak against it."""
    X = np.r_[np.zeros(5), np.full(300, 6.0), np.zeros(700)][:, None] + np.random.default_rng(0).normal(size=(1005, 1))
    start = {"initial": [1, 0], "means": [0, 6], "covariances": [1, 1], "transition_rates": [[0, 0.01], [0, 0]]}
    model = em.HMM(2, continuous_time=True, start=start, max_iter=0).fit(X, time=np.arange(1005))
    assert model.log_likelihood_ == pytest.approx(stats.norm.logpdf(X).sum() - 10.04, abs=1e-3)
    assert not model.predict(X, time=np.arange(1005), initial="fitted").any()


def test_a_stay_far_longer_than_expected_has_its_true_probability():
    X = np.repeat([0.0, 50, 0], [5, 300, 4])[:, None]
    start = {"initial": [1, 0], "transition": 1 - np.eye(2), "means": [0, 50], "covariances": [1, 1]}
    start |= {"duration_means": [5, 5], "duration_sizes": [30, 30]}
    model = em.HMM(2, **SEMI, start=start, max_iter=0).fit(X)
    excess = stats.nbinom(30, 30 / 34)
    expected = excess.logpmf([4, 299]).sum() + excess.logsf(2) + len(X) * stats.norm.logpdf(0)
    assert [model.log_likelihood_, model.score_samples(X, initial="fitted").sum()] == pytest.approx([expected] * 2)


def test_log_odds_may_start_against_any_move():
    case = CASES["covariates"]
    coefficients = LOGITS["transition_coefficients"]
    start = case.params | {"transition_coefficients": coefficients - coefficients[:, :1]}
    assert case.model()._with(start=start).fit(case.X).log_likelihood_ == pytest.approx(case.model().log_likelihood_)


def test_errors_of_record_and_exact_absorption():
    rates = np.array([[0, 0.4, 0.1], [0.2, 0, 0.6], [0, 0, 0]])
    errors = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
    records = [0, 1, None, 0, 1, 2]
    times = t[:6]
    start = {"initial": [0.6, 0.4, 0], "transition_rates": generator(rates), "probabilities": errors}
    settings = {"misclassification": [(0, 1), (1, 0)], "continuous_time": True, "exact_absorption": True}
    model = em.HMM(3, start=start, max_iter=0, **settings).fit({"grade": records}, time=times)
    matrices = [linalg.expm(generator(rates) * gap) for gap in np.diff(times)]
    total = 0
    for path in product(range(2), repeat=5):
        alive = start["initial"][path[0]] * np.prod([matrices[row - 1][move] for row, move in steps(path)])
        seen = np.prod([errors[state, own] for state, own in zip(path, records, strict=False) if own is not None])
        total += alive * seen * matrices[-1][path[-1]] @ rates[:, 2]
    assert model.log_likelihood_ == pytest.approx(np.log(total), rel=1e-12)


@pytest.mark.parametrize("name", ["intercept form", "mean form"])
def test_an_autoregression_forecasts_the_mixture_over_its_paths(name):
    case = CASES[name]
    p = case.params
    paths, joint = case.joint(N)
    last = paths[:, -2] * 2 + paths[:, -1]
    weights = []
    means = []
    variances = []
    for path in product(range(2), repeat=5):  # The last two states, and three to come.
        weights.append(joint[last == path[0] * 2 + path[1]].sum() * markov(p | {"initial": np.ones(2)}, path[1:]))
        origins = p["means"][list(path)] if "means" in p else np.zeros((5, 2))
        rows = list(BOTH[-2:] - origins[:2])
        shocks = [np.zeros((2, 6))] * 2
        for step, state in enumerate(path[2:]):
            first, second = p["ar"][state]
            rows.append(first @ rows[-1] + second @ rows[-2] + (0 if "means" in p else p["intercepts"][state]))
            own = np.linalg.cholesky(p["covariances"][state]) @ np.eye(2, 6, 2 * step)
            shocks.append(first @ shocks[-1] + second @ shocks[-2] + own)
        means.append((rows + origins)[2:])
        variances.append(np.square(shocks).sum(axis=2)[2:])
    weights = np.array(weights) / sum(weights)
    forecast = case.model().forecast(case.X, 3, level=0.8, initial="fitted")
    assert_allclose(forecast.mean, np.tensordot(weights, means, 1), rtol=1e-10)
    for end, level in ((forecast.lower, 0.1), (forecast.upper, 0.9)):
        assert_allclose(np.tensordot(weights, stats.norm.cdf(end, means, np.sqrt(variances)), 1), level, atol=1e-9)


@pytest.mark.parametrize("name", ["covariates", "rates", "rates with covariates", "durations"])
def test_forecasts_and_residuals_follow_the_paths(name):
    case = CASES[name]
    paths = case.joint(5)[0]
    joint = np.array([case.chain(case.params, path) * normals(case.params, path[:3]) for path in paths])
    states = marginals(paths, joint)[3:]
    model = case.model()
    horizon = t[3:5] - t[2] if case.given else 2
    forecast = model.forecast(case.X[:3], horizon, given=DATA[3:5] if "x" in case.columns else None, initial="fitted")
    assert_allclose(forecast.states, states, atol=1e-11)
    assert_allclose(np.ravel(forecast.mean), states @ NORMALS["means"], atol=1e-10)
    level = states[0] @ stats.norm.cdf(y[3], NORMALS["means"], np.sqrt(NORMALS["covariances"]))
    assert np.ravel(model.pseudo_residuals(case.X, initial="fitted"))[3] == pytest.approx(stats.norm.ppf(level))


def with_gaps_integrated_out(case, X, n):
    """The paths through the first n rows, and their densities: given one, the rows are jointly Gaussian."""
    p = case.params
    values = X.drop(columns="x", errors="ignore").to_numpy()[:n]
    d = values.shape[1]
    order = case.settings["ar_order"]
    ar = p["ar"].reshape(2, order, d, d)
    paths = np.array(list(product(range(2), repeat=n)))
    joint = np.array([case.chain(p, path) for path in paths])
    cells = values[order:].ravel()
    seen = ~np.isnan(cells)
    for i, path in enumerate(paths if seen.any() else []):
        if "coefficients" in p:
            levels = np.vecdot(p["coefficients"][path], np.c_[np.ones(n), x[:n]])[:, None]
        else:
            levels = p.get("means", p.get("intercepts"))[path]
        origins = levels * ("ar_form" in case.settings)
        operator = np.eye(n * d).reshape(n, d, n, d)
        for row, lag in product(range(order, n), range(order)):
            operator[row, :, row - lag - 1] = -ar[path[row], lag]
        inverse = np.linalg.inv(operator.reshape(n * d, -1))[order * d :]
        means = (
            inverse @ np.r_[(values - origins)[:order], (levels - origins)[order:]].ravel() + origins[order:].ravel()
        )
        shocks = inverse[seen, order * d :]
        covariance = shocks @ linalg.block_diag(*p["covariances"][path[order:]]) @ shocks.T
        errors = (cells - means)[seen]
        joint[i] *= np.exp(-errors @ np.linalg.solve(covariance, errors) / 2) / np.sqrt(np.linalg.det(covariance))
    return paths, joint


@pytest.mark.parametrize("name", [name for name in CASES if "form" in name])
def test_the_states_use_the_values_after_a_gap(name):
    case = CASES[name]
    model = case.model()
    how = {"initial": "fitted"}
    X = case.X.copy()
    X.loc[3, [own for own in X if own != "x"]] = np.nan
    X.loc[6, "y"] = np.nan
    shorter = [with_gaps_integrated_out(case, X, n) for n in range(1, N + 1)]
    filtered = np.array([marginals(*own)[-1] for own in shorter])
    assert_allclose(model.filter(X, **how), filtered, atol=1e-11)
    assert_allclose(model.filter(pd.concat([X, X]), lengths=[N, N], **how), [*filtered, *filtered], atol=1e-11)
    for size in (1, 3, 5):
        online = model.online_filter("fitted")
        assert_allclose(
            np.vstack([online.update(X[row : row + size]) for row in range(0, N, size)]), filtered, atol=1e-11
        )
        assert online.log_likelihood == pytest.approx(model.score_samples(X, **how).sum())
    paths, joint = shorter[-1]
    assert_allclose(model.predict_proba(X, **how), marginals(paths, joint), atol=0.02)
    assert_array_equal(model.predict(X, **how), paths[joint.argmax()])

    for n in (4, 5, 6, 7):
        blanked = X.copy()
        blanked.loc[n, [own for own in X if own != "x"]] = np.nan
        forecast = model.forecast(X[:n], given=X[n : n + 1] if "x" in X else None, **how)
        assert_allclose(forecast.states[0], marginals(*with_gaps_integrated_out(case, blanked, n + 1))[-1], atol=1e-11)
