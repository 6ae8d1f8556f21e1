"""Each kind of hidden Markov model, against a likelihood built from SciPy's densities."""

import numpy as np
import pytest
from chain_oracles import draw_states
from numpy.testing import assert_allclose
from scipy import stats

import emkit as em
from emkit.families import Binomial, StudentT

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")

N_SEQUENCES, LENGTH = 24, 25
LENGTHS = [LENGTH] * N_SEQUENCES
STATES = draw_states([0.4, 0.6], [[0.9, 0.1], [0.2, 0.8]], LENGTHS, np.random.default_rng(0))
SIMPLEXES = ("initial", "transition", "weights_within")


def normal(p):
    return stats.norm(p["means"], np.sqrt(p["covariances"]))


# Each has its true parameters and its distribution, given parameters that broadcast.
FAMILIES = {
    "gaussian": ({"means": [0, 3], "covariances": [1, 2]}, normal),
    "poisson": ({"rates": [2, 8]}, lambda p: stats.poisson(p["rates"])),
    "exponential": ({"means": [1, 12]}, lambda p: stats.expon(scale=p["means"])),
    "gamma": ({"shapes": [2, 6], "scales": [1, 2]}, lambda p: stats.gamma(p["shapes"], scale=p["scales"])),
    "weibull": ({"shapes": [2, 3], "scales": [1, 4]}, lambda p: stats.weibull_min(p["shapes"], scale=p["scales"])),
    "beta": ({"alphas": [2, 8], "betas": [6, 3]}, lambda p: stats.beta(p["alphas"], p["betas"])),
    "bernoulli": ({"probabilities": [0.1, 0.85]}, lambda p: stats.bernoulli(p["probabilities"])),
    "binomial": ({"probabilities": [0.2, 0.6]}, lambda p: stats.binom(10, p["probabilities"])),
    "negative_binomial": (
        {"means": [3, 25], "sizes": [3, 6]},
        lambda p: stats.nbinom(p["sizes"], p["sizes"] / (p["sizes"] + p["means"])),
    ),
    "t": (
        {"means": [0, 5], "scale_matrices": [1, 2], "df": [4, 4]},
        lambda p: stats.t(p["df"], p["means"], np.sqrt(p["scale_matrices"])),
    ),
}


def drawn(name, seed=1):
    truth, distribution = FAMILIES[name]
    return distribution({key: np.array(v)[STATES] for key, v in truth.items()}).rvs(random_state=seed)[:, None]


def density(name, X):
    def at(params):
        own = FAMILIES[name][1]({key: np.ravel(values) for key, values in params.items()})
        return np.where(np.isnan(X), 1, own.pdf(X) if hasattr(own, "pdf") else own.pmf(X))

    return at


def log_likelihood(params, emitted, steady):
    transition, total = params["transition"], 0.0
    message = np.linalg.matrix_power(transition, 4096)[0] if steady else params["initial"]
    for step in emitted(params).reshape(N_SEQUENCES, LENGTH, -1).swapaxes(0, 1):
        message = message * step
        mass = message.sum(axis=1, keepdims=True)
        message, total = message / mass @ transition, total + np.log(mass).sum()
    return total


def check(model, emitted, held=(), log_prior=lambda _: 0.0, simplexes=SIMPLEXES):
    """The fit rose all the way to a stationary point, and its errors are those of the curvature there."""
    params, errors, steady = model.params_, model.standard_errors(), model.initial == "stationary"
    assert np.diff(model.history_).min(initial=0) > -1e-9
    assert model.log_likelihood_ == pytest.approx(log_likelihood(params, emitted, steady), abs=1e-8)
    assert model.diagnose().verdict == "maximum"
    free = [
        (name, at)
        for name, values in params.items()
        for at in np.ndindex(values.shape)
        if name not in held and (name, at) not in held and not (name in simplexes and at[-1] == values.shape[-1] - 1)
    ]
    assert model.n_parameters_ == len(free)
    sizes, h = np.array([errors[name][at] for name, at in free]), 2e-3

    def height(shift):
        moved = {name: values.copy() for name, values in params.items()}
        for (name, at), by in zip(free, shift * sizes, strict=True):
            moved[name][at] += by
            if name in simplexes:
                moved[name][(*at[:-1], -1)] -= by
        return log_likelihood(moved, emitted, steady) + log_prior(moved)

    steps, hessian = h * np.eye(len(free)), np.empty((len(free), len(free)))
    up, down, middle = np.array([height(a) for a in steps]), np.array([height(-a) for a in steps]), height(0)
    assert_allclose((up - down) / (2 * h), 0, atol=5e-3)
    alone = up + down - 2 * middle
    for i, j in zip(*np.triu_indices(len(free)), strict=True):
        both = height(steps[i] + steps[j]) + height(-steps[i] - steps[j]) - 2 * middle
        hessian[i, j] = hessian[j, i] = (both - alone[i] - alone[j]) / (2 * h**2)
    assert_allclose(np.sqrt(np.diag(np.linalg.inv(-hessian))), 1, rtol=2e-3)


def fit(X, family="gaussian", sample_weight=None, lengths=LENGTHS, **settings):
    model = em.HMM(2, family, **{"random_state": 0, "n_init": 2} | settings)
    return model.fit(X, sample_weight=sample_weight, lengths=lengths)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family(name, gaps):
    X = np.where(gaps & (np.arange(len(STATES)) % 7 == 0)[:, None], np.nan, drawn(name))
    family = {"binomial": Binomial(10), "t": StudentT(df=4)}.get(name, name)
    check(fit(X, family), density(name, X), held=["df"])


def test_symbols():
    X = np.random.default_rng(0).binomial(2, 0.2 + 0.55 * STATES)
    check(
        fit(X[:, None], "categorical"),
        lambda p: p["probabilities"].reshape(2, 3).T[X],
        simplexes=(*SIMPLEXES, "probabilities"),
    )


def test_lognormal_emissions_are_gaussian_on_logarithms():
    X = drawn("gaussian")
    plain, model = fit(X), fit(np.exp(X), "lognormal")
    assert model.log_likelihood_ == pytest.approx(plain.log_likelihood_ - X.sum(), abs=1e-5)
    assert_allclose(model.standard_errors()["transition"], plain.standard_errors()["transition"], rtol=1e-3)


def test_mixed_columns():
    size, count = drawn("gaussian"), drawn("poisson", 2)
    model = fit({"size": size[:, 0], "count": count[:, 0]}, {"size": "gaussian", "count": "poisson"})

    def emitted(params):
        params = {name.split(".")[-1]: values for name, values in params.items()}
        return density("gaussian", size)(params) * density("poisson", count)(params)

    check(model, emitted)


@pytest.mark.parametrize(("name", "shift"), [("gaussian", 9), ("poisson", 30)])
def test_a_mixture_in_each_state(name, shift):
    rng = np.random.default_rng(0)
    centres = 2 + shift * (rng.random(len(STATES)) < 0.4) + 0.45 * shift * STATES
    X = (rng.normal(centres) if name == "gaussian" else rng.poisson(centres))[:, None]
    model = fit(X, name, n_mix=2, n_init="auto")
    check(model, lambda p: (density(name, X)(p).reshape(-1, 2, 2) * p["weights_within"]).sum(axis=2))
    assert np.mean(np.diff(model.predict(X, lengths=LENGTHS)) != 0) < 0.25


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("initial", ["stationary", "uniform", [0.3, 0.7]])
def test_initial_distributions(initial, accelerate):
    X = drawn("gaussian")
    model = fit(X, initial=initial, accelerate=accelerate)
    check(model, density("gaussian", X), held=["initial"])
    expected = {"stationary": model.initial_ @ model.transition_, "uniform": 0.5}.get(str(initial), initial)
    assert_allclose(model.initial_, expected)


@pytest.mark.parametrize("initial", ["estimated", "stationary"])
def test_a_prior(initial):
    X, steady = drawn("bernoulli"), initial == "stationary"

    def log_prior(p):
        own = np.log(p["probabilities"] * (1 - p["probabilities"])).sum()
        return (own + np.log(p["transition"]).sum() + (not steady) * np.log(p["initial"]).sum()) / 2

    check(fit(X, "bernoulli", initial=initial, prior=True), density("bernoulli", X), ["initial"] * steady, log_prior)


@pytest.mark.parametrize("initial", ["estimated", "stationary"])
@pytest.mark.parametrize(
    ("fixed", "held"),
    [
        ({"transition": [[0.9, 0.1], [0.2, 0.8]]}, ["transition"]),
        ({"transition": [[np.nan, np.nan], [0.2, 0.8]]}, [("transition", (1, 0))]),
        ({"rates": [8, np.nan]}, [("rates", (0, 0))]),
    ],
)
def test_fixed_values(fixed, held, initial):
    X = drawn("poisson")
    model = fit(X, "poisson", fixed=fixed, initial=initial)
    check(model, density("poisson", X), held + ["initial"] * (initial == "stationary"))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_search_numbers_the_states_to_suit_fixed_transitions(sign):
    transition, rng = [[0.95, 0.05], [0.5, 0.5]], np.random.default_rng(1)
    states = draw_states([0.5, 0.5], transition, [600], rng)
    X = (rng.normal(size=600) + 5 * states)[::sign, None]
    for seed in range(5):
        model = fit(X, lengths=None, fixed={"transition": transition}, n_init=1, random_state=seed)
        assert_allclose(model.params_["means"].ravel(), [0, 5], atol=0.4)


@pytest.mark.parametrize("settings", [{}, {"initial": "stationary"}, {"prior": True}])
def test_weights_are_repeated_sequences(settings):
    X, times = drawn("gaussian"), np.arange(N_SEQUENCES) % 4
    copies = np.repeat(X.reshape(N_SEQUENCES, -1), times, axis=0).reshape(-1, 1)
    weighted, repeated = (
        fit(X, sample_weight=times, **settings),
        fit(copies, lengths=[LENGTH] * times.sum(), **settings),
    )
    assert weighted.log_likelihood_ == pytest.approx(repeated.log_likelihood_, abs=1e-4)
    errors = weighted.standard_errors(), repeated.standard_errors()
    for name, values in weighted.params_.items():
        assert_allclose(values, repeated.params_[name], atol=1e-4)
        assert_allclose(errors[0][name], errors[1][name], rtol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"initial": "stationary"}, {"prior": True}, {"family": "t"}])
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e6)])
def test_units_change_nothing(scale, shift, settings):
    X = drawn("t")
    plain, moved = fit(X, **settings), fit(X * scale + shift, **settings)
    assert moved.log_likelihood_ + len(X) * np.log(scale) == pytest.approx(plain.log_likelihood_, abs=1e-4)
    assert_allclose(moved.predict_proba(X * scale + shift), plain.predict_proba(X), atol=1e-4)
    for name, unit in ("transition", 1), ("means", scale):
        assert_allclose(moved.standard_errors()[name], plain.standard_errors()[name] * unit, rtol=1e-3)
