"""Hidden Markov models: plain EM steps from one start, Viterbi, smoothing, a default fit, and memory."""

import numpy as np
from harness import PEER_PYTHON, Table, best_time, duration, isolated, ratio, require_equal
from memory import peak_during

N_STEPS, N_SYMBOLS = 10, 8
SHAPES = [(1_000_000, 2, 1), (1_000_000, 4, 1), (200_000, 16, 1), (50_000, 64, 1), (1_000_000, 4, 20_000), (3000, 3, 1)]


def draw(family, n, k):
    """A sticky chain whose emissions overlap, and its parameters, which are also the start."""
    rng = np.random.default_rng(0)
    states = rng.integers(k, size=n + 1)[np.cumsum(rng.random(n) < 0.1)]
    chain = {"initial": np.full(k, 1 / k), "transition": 0.9 * np.eye(k) + 0.1 / k}
    if family == "gaussian":
        means = 2.0 * np.arange(k)[:, None]
        return means[states] + rng.normal(size=(n, 1)), chain | {"means": means, "covariances": np.ones((k, 1))}
    chances = rng.dirichlet(np.ones(N_SYMBOLS), k)
    return (rng.random((n, 1)) > chances.cumsum(axis=1)[states, :-1]).sum(axis=1)[:, None], chain | {
        "probabilities": chances
    }


def _timed(fit, viterbi, smooth):
    return [best_time(call, 0.4)[0] for call in (fit, viterbi, smooth)]


def emkit(family, n, k, n_sequences):
    import emkit as em

    (X, start), given = draw(family, n, k), {"lengths": np.full(n_sequences, n // n_sequences)}
    model = em.HMM(k, family, start=start, accelerate=False, tol=0, max_iter=N_STEPS)
    fit, *others = _timed(
        lambda: model.fit(X, **given), lambda: model.predict(X, **given), lambda: model.predict_proba(X, **given)
    )
    return model.history_[1], fit / N_STEPS, *others


def hmmlearn(family, n, k, n_sequences):
    from hmmlearn.hmm import CategoricalHMM, GaussianHMM

    (X, start), lengths = draw(family, n, k), np.full(n_sequences, n // n_sequences)
    settings = {"n_iter": 1, "init_params": "", "implementation": "scaling"}
    model = GaussianHMM(k, covars_prior=0, **settings) if family == "gaussian" else CategoricalHMM(k, **settings)

    def step():
        model.startprob_, model.transmat_ = start["initial"], start["transition"]
        if family == "gaussian":
            model.means_, model.covars_ = start["means"], start["covariances"]
        else:
            model.emissionprob_ = start["probabilities"]
        model.fit(X, lengths)

    times = _timed(step, lambda: model.predict(X, lengths), lambda: model.predict_proba(X, lengths))
    return model.score(X, lengths), *times


def dynamax(family, n, k, n_sequences):
    """Its step is timed as the compiled E-step and M-step alone. Its emissions keep their weak priors."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model import CategoricalHMM, DiagonalGaussianHMM

    X, start = draw(family, n, k)
    flat = {"initial_probs_concentration": 1 + 1e-9, "transition_matrix_concentration": 1 + 1e-9}
    chain = {"initial_probs": start["initial"], "transition_matrix": start["transition"]}
    if family == "gaussian":
        model, own = (
            DiagonalGaussianHMM(k, 1, **flat),
            {"emission_means": start["means"], "emission_scale_diags": start["covariances"]},
        )
    else:
        model, own = CategoricalHMM(k, 1, N_SYMBOLS, **flat), {"emission_probs": start["probabilities"][:, None]}
    params, properties = model.initialize(jax.random.PRNGKey(0), **jax.tree.map(jax.numpy.asarray, chain | own))
    X, state = jax.numpy.asarray(X.reshape(n_sequences, -1, 1)), model.initialize_m_step_state(params, properties)

    def compiled(function):
        run = jax.jit(function)
        return lambda: jax.block_until_ready(run(params, X))

    def step(params, X):
        return model.m_step(params, properties, jax.vmap(lambda x: model.e_step(params, x))(X)[0], state)[0]

    viterbi = compiled(lambda params, X: jax.vmap(lambda x: model.most_likely_states(params, x))(X))
    smooth = compiled(lambda params, X: jax.vmap(lambda x: model.smoother(params, x).smoothed_probs)(X))
    stepped = compiled(step)()
    return float(jax.vmap(lambda x: model.marginal_log_prob(stepped, x))(X).sum()), *_timed(
        compiled(step), viterbi, smooth
    )


def default_fit(library):
    X, _ = draw("gaussian", 100_000, 4)
    if library == "emkit":
        from emkit import HMM

        seconds, model = best_time(lambda: HMM(4, random_state=0).fit(X))
        return seconds, model.log_likelihood_
    from hmmlearn.hmm import GaussianHMM

    seconds, model = best_time(lambda: GaussianHMM(4, n_iter=100, random_state=0, implementation="scaling").fit(X))
    return seconds, model.score(X)


def extra_memory():
    from emkit import HMM

    X, _ = draw("gaussian", 10_000_000, 8)
    HMM(8, random_state=0).fit(X[:20_000])
    return peak_during(lambda: HMM(8, random_state=0).fit(X))


def step_row(*case):
    ours = isolated(emkit, *case)
    peers = {peer.__name__: isolated(peer, *case, python=PEER_PYTHON) for peer in (hmmlearn, dynamax)}
    for name, theirs in peers.items():
        if theirs:
            require_equal(ours[0], theirs[0], name, 1e-8 if name == "hmmlearn" else 1e-3)
    fastest = [min((theirs[i] for theirs in peers.values() if theirs), default=None) for i in (1, 2, 3)]
    return duration(ours[1]), *map(ratio, fastest, ours[1:], strict=False)


def default_row():
    ours = isolated(default_fit, "emkit")
    theirs = isolated(default_fit, "hmmlearn", python=PEER_PYTHON)
    gain = f"{ours[1] - theirs[1]:+,.1f}" if theirs else "-"
    return duration(ours[0]), ratio(theirs and theirs[0], ours[0]), gain, f"{isolated(extra_memory) / 1e6:,.0f} MB"


TABLES = [
    Table(
        "hmm-steps",
        ["emissions", "sequences x steps, states", "emkit's step", "step", "Viterbi", "smoothing"],
        [(family, *size) for family in ("gaussian", "categorical") for size in SHAPES],
        step_row,
        lambda family, n, k, n_sequences: [family, f"{n_sequences:,} x {n // n_sequences:,}, {k}"],
    ),
    Table(
        "hmm-default-fit",
        [
            "emkit",
            "hmmlearn (n_iter=100) takes",
            "emkit's log-likelihood is higher by",
            "extra memory for 10,000,000 steps, 8 states",
        ],
        [()],
        default_row,
    ),
]
