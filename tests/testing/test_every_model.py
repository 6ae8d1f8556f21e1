"""The coherence suite on every kind of model, through the estimators' public calls alone.

The checks are those that `emkit.testing` makes of a family. A new kind of model needs one entry in `CASES`.
"""

from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from every_model import NETWORKS, outputs
from numpy.testing import assert_allclose, assert_array_equal

import emkit as em

N_UNITS, LENGTH = 40, 15  # The rows come in blocks, which for an HMM are its sequences.
N_ROWS = N_UNITS * LENGTH
MEANS = np.array([[0.0, 1.0, 0.0], [4.0, -2.0, 3.0]])
RATES = np.array([[1.0, 9.0, 3.0], [7.0, 2.0, 8.0]])
LINES = np.array([[0.0, 1.0], [6.0, -1.0]])
TRANSITION = np.array([[0.9, 0.1], [0.2, 0.8]])
LOADINGS = np.array([[2.0], [1.5], [1.0], [0.6], [0.2]])
TOPICS = np.array([[0.5, 0.3, 0.15, 0.05, 0.0, 0.0], [0.0, 0.0, 0.05, 0.15, 0.3, 0.5]])


def classes(rng):
    return (rng.random(N_ROWS) < 0.4).astype(int)


def points(rng):
    return MEANS[classes(rng)] + rng.normal(size=(N_ROWS, 3))


def chains(rng):
    states = classes(rng).reshape(N_UNITS, LENGTH)
    for t in range(1, LENGTH):
        states[:, t] = rng.random(N_UNITS) < TRANSITION[states[:, t - 1], 1]
    return MEANS[states.ravel()] + rng.normal(size=(N_ROWS, 3))


def lines(rng):
    x = rng.normal(size=N_ROWS)
    intercepts, slopes = LINES[classes(rng)].T
    return np.c_[x, intercepts + slopes * x + rng.normal(size=N_ROWS)]


def trajectories(rng):
    x = rng.normal(size=N_ROWS)
    unit = np.arange(N_ROWS) // LENGTH
    intercepts, slopes = LINES[classes(rng)[unit]].T
    return np.c_[x, intercepts + rng.normal(0, 0.5, N_UNITS)[unit] + slopes * x + rng.normal(size=N_ROWS), unit]


def factors(rng):
    return rng.normal(size=(N_ROWS, 1)) @ LOADINGS.T + rng.normal(size=(N_ROWS, len(LOADINGS)))


def series(rng):
    cycle = rng.normal(size=(N_UNITS, LENGTH)) * np.r_[1 / 0.6, np.ones(LENGTH - 1)]
    for t in range(1, LENGTH):
        cycle[:, t] += 0.8 * cycle[:, t - 1]
    return cycle.reshape(-1, 1) @ LOADINGS.T + rng.normal(size=(N_ROWS, len(LOADINGS)))


def walks(rng):
    inputs = rng.normal(size=(N_ROWS, 2))
    levels = rng.normal(size=(N_UNITS, LENGTH)).cumsum(axis=1).ravel()
    return np.c_[levels + inputs @ LINES[1] + rng.normal(size=N_ROWS), inputs]


def documents(rng):
    return rng.multinomial(40, rng.dirichlet([0.5, 0.5], N_ROWS) @ TOPICS)


@dataclass(frozen=True)
class Case:
    """`truth` is the parameter `name` that `draw` uses, and `error` is about four of its standard errors."""

    kind: str
    settings: dict
    draw: object
    name: str
    truth: np.ndarray
    error: float
    lacks: tuple = ()

    @property
    def X(self):
        values = self.draw(np.random.default_rng(0))
        return pd.DataFrame(values, columns=list("abcdef")[: values.shape[1]])

    def structure(self, X):
        if self.kind == "MixedModel":
            return {"groups": np.arange(len(X)) // LENGTH}
        return {"lengths": [LENGTH] * (len(X) // LENGTH)} if getattr(em, self.kind).spec.unit == "sequence" else {}

    def made(self, **settings):
        size = {} if self.kind == "StructuralSeries" else {"n_components": 2}
        return getattr(em, self.kind)(**size | {"random_state": 0} | self.settings | settings)


GAPS, STREAMS, LIKELIHOOD, UNITS = "gaps", "streams", "likelihood", "units"
CASES = {
    "gaussian": Case("GaussianMixture", {}, points, "means", MEANS, 0.26),
    "poisson": Case(
        "Mixture", {"family": "poisson"}, lambda rng: rng.poisson(RATES[classes(rng)]), "rates", RATES, 0.7, (UNITS,)
    ),
    "experts": Case("MixtureOfExperts", {"formula": "b ~ a"}, lines, "coefficients", LINES, 0.3, (GAPS,)),
    "mixed": Case("MixedModel", {"formula": "b ~ a + (1 | c)"}, trajectories, "coefficients", LINES, 0.5),
    "hmm": Case("HMM", {}, chains, "means", MEANS, 0.28),
    "state space": Case("StateSpace", {"n_components": 1}, series, "loadings", LOADINGS, 0.3),
    "dynamic factors": Case("DynamicFactors", {"n_components": 1}, series, "loadings", LOADINGS, 0.3),
    "structural": Case("StructuralSeries", {"formula": "a ~ b + c"}, walks, "coefficients", LINES[1], 0.25, (UNITS,)),
    "bayesian": Case("BayesianGaussianMixture", {}, points, "means", MEANS, 0.26, (LIKELIHOOD,)),
    "factors": Case("FactorAnalysis", {"n_components": 1}, factors, "loadings", LOADINGS, 0.3),
    "kmeans": Case("KMeans", {}, points, "means", MEANS, 0.26, (GAPS, LIKELIHOOD)),
    "lda": Case(
        "TopicModel", {"doc_topic_prior": 0.5}, documents, "topics", TOPICS, 0.03, (GAPS, STREAMS, LIKELIHOOD, UNITS)
    ),
    "plsa": Case(
        "TopicModel", {"method": "plsa"}, documents, "topics", TOPICS, 0.03, (GAPS, STREAMS, LIKELIHOOD, UNITS)
    ),
}


def every_case(having=None):
    return pytest.mark.parametrize("name", [name for name, case in CASES.items() if having not in case.lacks])


@cache
def fitted(name):
    case = CASES[name]
    return case.made().fit(case.X, **case.structure(case.X))


def blurred(params, share=0.35):
    """A poor start: each parameter mixed with its own reverse, which keeps every constraint."""
    return {
        name: (1 - share) * value + share * value[::-1] if np.ndim(value) else value for name, value in params.items()
    }


def stepped(name, X=None, start=None, n_steps=3, **given):
    """After a few textbook steps, so that fits to equivalent data must agree."""
    case = CASES[name]
    X = case.X if X is None else X
    model = case.made(start=blurred(fitted(name).params_) if start is None else start, max_iter=n_steps, tol=0)
    if "accelerate" in model.get_params():
        model.set_params(accelerate=False)
    return model.fit(X, **given or case.structure(X))


def assert_same(model, other):
    assert_allclose(model.history_, other.history_, rtol=1e-9)
    for name, value in model.params_.items():
        assert_allclose(value, other.params_[name], rtol=1e-7, atol=1e-9, err_msg=name)


def rows_of(units):
    return np.arange(N_ROWS).reshape(N_UNITS, LENGTH)[units].ravel()


def test_every_estimator_has_a_case():
    exported = (getattr(em, name) for name in em.__all__)
    estimators = {each.__name__ for each in exported if isinstance(each, type) and hasattr(each, "fit")}
    # A network takes no exact steps. tests/models/neural has the checks that suit it.
    assert estimators - set(NETWORKS) == {case.kind for case in CASES.values()}


@every_case(STREAMS)
def test_split_batches_equal_one_batch(name, tmp_path):
    X = CASES[name].X
    groups = {"groups": "unit"} if CASES[name].structure(X) else {}
    X = X.assign(unit=np.arange(N_ROWS) // LENGTH) if groups else X
    X[: 7 * LENGTH].to_parquet(tmp_path / "1.parquet", index=False)
    X[7 * LENGTH :].to_parquet(tmp_path / "2.parquet", index=False)
    assert_same(stepped(name, em.scan(tmp_path), sample_weight=None, **groups), stepped(name))


@every_case()
def test_integer_weights_equal_repeated_rows(name):
    case = CASES[name]
    times = np.random.default_rng(1).integers(0, 4, N_UNITS)
    weighted = stepped(name, sample_weight=np.repeat(times, LENGTH), **case.structure(case.X))
    assert_same(weighted, stepped(name, case.X.iloc[rows_of(np.repeat(np.arange(N_UNITS), times))]))


@every_case()
def test_the_order_of_independent_units_does_not_matter(name):
    order = rows_of(np.random.default_rng(1).permutation(N_UNITS))
    assert_same(stepped(name, CASES[name].X.iloc[order]), stepped(name))


@every_case(LIKELIHOOD)
def test_the_objective_is_the_sum_of_the_rows_scores(name):
    case = CASES[name]
    model = stepped(name)
    structure = case.structure(case.X)
    scores = model.score_samples(case.X, **(structure | {"initial": "fitted"} if "lengths" in structure else {}))
    assert_allclose([model.log_likelihood_, model.history_[-1]], scores.sum(), rtol=1e-10)


@every_case(GAPS)
def test_blank_rows_leave_the_optimum_where_it_is(name):
    case = CASES[name]
    padded = case.X.reindex(range(N_ROWS + LENGTH))
    model = case.made(start=blurred(fitted(name).params_)).fit(padded, **case.structure(padded))
    # The Bayesian mixture's bound treats a blank row as any other, and so only comes near.
    tolerance = 0.05 if LIKELIHOOD in case.lacks else 1e-4
    assert_allclose(model.params_[case.name], fitted(name).params_[case.name], atol=tolerance)


@every_case()
def test_every_step_ascends(name):
    history = np.array(stepped(name, n_steps=25).history_)
    assert np.all(np.diff(history) >= -1e-12 * np.abs(history[1:]))
    assert history[-1] > history[0] + 10


@every_case()
def test_the_fit_is_a_peak(name):
    """No step from it gains, and a small move either way loses."""
    model = fitted(name)
    key = CASES[name].name
    again = stepped(name, start=model.params_, n_steps=25)
    assert again.history_[-1] == pytest.approx(model.history_[-1], rel=1e-4 if key == "topics" else 1e-9)
    for share in (0.01,) if key == "topics" else (-0.01, 0.01):  # Topics lie on their boundary.
        moved = model.params_ | {key: blurred(model.params_, share)[key]}
        assert stepped(name, start=moved, n_steps=1).history_[0] < again.history_[-1]


@every_case(UNITS)
def test_other_units_change_only_the_jacobian(name):
    case = CASES[name]
    scale = 1e-5
    moved = case.made().fit((case.X + 1e4) * scale, **case.structure(case.X))
    n_modelled = N_ROWS if "formula" in case.settings else case.X.size
    objective = fitted(name).history_[-1]
    expected = objective * scale**2 if case.kind == "KMeans" else objective - n_modelled * np.log(scale)
    assert moved.history_[-1] == pytest.approx(expected, rel=1e-7, abs=0)


@every_case()
def test_a_saved_model_is_the_same_model(name, tmp_path):
    model = fitted(name)
    model.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    np.testing.assert_equal(dict(loaded.params_), dict(model.params_))
    assert_array_equal(outputs(loaded, CASES[name].X), outputs(model, CASES[name].X))


@every_case()
def test_the_fit_recovers_the_truth_and_the_start_does_not(name):
    case = CASES[name]

    def worst(params):
        found = params[case.name]
        arrangements = [found, -found] if case.name == "loadings" else permutations(found)
        return min(np.abs(np.array(each) - case.truth).max() for each in arrangements)

    assert worst(fitted(name).params_) < case.error
    assert worst(stepped(name, n_steps=200).params_) < case.error
    assert worst(blurred(fitted(name).params_)) > case.error
