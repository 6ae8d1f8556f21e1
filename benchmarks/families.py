"""Plain EM steps of other families, and of Gaussians with gaps, through each library's own fit."""

import numpy as np
from harness import PEER_PYTHON, Table, best_time, duration, isolated, ratio, require_equal
from inputs import clusters, shape, shape_label
from steps import estimator

N_STEPS = 10


def draw(family, n, d, k):
    """Data, and the parameters that they come from, which are also the start."""
    rng = np.random.default_rng(0)
    z = rng.integers(k, size=n)
    if family == "poisson":
        rates = rng.uniform(1, 20, (k, d))
        return rng.poisson(rates[z]).astype(float), {"rates": rates}
    if family == "gamma":
        shapes, scales = rng.uniform(2, 10, (k, d)), rng.uniform(0.5, 2, (k, d))
        return rng.gamma(shapes[z], scales[z]), {"shapes": shapes, "scales": scales}
    if family == "bernoulli":
        chances = rng.uniform(0.1, 0.9, (k, d))
        return (rng.random((n, d)) < chances[z]).astype(float), {"probabilities": chances}
    chances = rng.dirichlet(np.full(4, 2.0), (k, d))
    return (rng.random((n, d, 1)) > chances.cumsum(axis=2)[z][:, :, :-1]).sum(axis=2), {"probabilities": chances}


def emkit(family, n, d, k):
    import emkit as em

    X, start = draw(family, n, d, k)
    model = em.Mixture(
        k, family, start=start | {"weights": np.full(k, 1 / k)}, accelerate=False, tol=0, max_iter=N_STEPS
    )
    return (
        best_time(lambda: model.fit(X))[0],
        model.log_likelihood_ / n,
        best_time(lambda: model.predict_proba(X), 0.3)[0],
    )


def pomegranate(family, n, d, k):
    import torch
    from pomegranate.distributions import Bernoulli, Gamma, Poisson
    from pomegranate.gmm import GeneralMixtureModel

    X, start = draw(family, n, d, k)
    X = torch.from_numpy(X)
    kind = {"poisson": Poisson, "gamma": Gamma, "bernoulli": Bernoulli}[family]
    values = [start["shapes"], 1 / start["scales"]] if family == "gamma" else list(start.values())

    def fit():
        components = [kind(*(torch.tensor(value[c]) for value in values)) for c in range(k)]
        return GeneralMixtureModel(components, torch.full((k,), 1 / k).double(), max_iter=N_STEPS, tol=-np.inf).fit(X)

    seconds, model = best_time(fit)
    return seconds, float(model.log_probability(X).mean()), best_time(lambda: model.predict_proba(X), 0.3)[0]


def stepmix(family, n, d, k):
    """It takes no start, so ours is put in place of its own."""
    from stepmix.stepmix import StepMix

    X, start = draw(family, n, d, k)

    class Started(StepMix):
        def _initialize_parameters(self, X, random_state):
            super()._initialize_parameters(X, random_state)
            self.weights_, self._mm.parameters["pis"] = np.full(k, 1 / k), start["probabilities"].reshape(k, -1)

    quiet = {"verbose": 0, "progress_bar": 0, "abs_tol": 0.0, "rel_tol": 0.0}
    seconds, model = best_time(lambda: Started(k, measurement="categorical", max_iter=N_STEPS, **quiet).fit(X))
    return seconds, model.score(X), best_time(lambda: model.predict_proba(X), 0.3)[0]


def with_gaps(n, d, k, structure, share):
    X, means = clusters(n, d, k)
    X[np.random.default_rng(1).random(X.shape) < share] = np.nan
    return best_time(lambda: estimator("emkit", means, structure).fit(X))[0]


def family_row(peer, *case):
    ours = isolated(emkit, *case)
    theirs = isolated(peer, *case, python=PEER_PYTHON)
    if theirs:
        require_equal(ours[1], theirs[1], peer.__name__, 1e-5)
    return duration(ours[0] / N_STEPS), peer.__name__, *(ratio(theirs and theirs[i], ours[i]) for i in (0, 2))


def gap_row(*case):
    complete, incomplete = (isolated(with_gaps, *case, share) for share in (0, 0.1))
    return duration(incomplete / N_STEPS), ratio(incomplete, complete)


SIZES = {"poisson": [(1, 3), (8, 5)], "gamma": [(1, 3), (5, 5)], "bernoulli": [(10, 4), (30, 5)]}
TABLES = [
    Table(
        "families",
        ["family", "rows x d, k", "emkit's step", "peer", "its step", "its predict_proba"],
        [
            (stepmix, "categorical", 100_000, 20, 5),
            *((pomegranate, family, 1_000_000, d, k) for family, sizes in SIZES.items() for d, k in sizes),
        ],
        family_row,
        lambda _, family, *size: [family, shape(*size)],
    ),
    Table(
        "gaps",
        ["rows x d, k", "step", "against no gaps"],
        [(200_000, 10, 5, "full"), (20_000, 50, 5, "full"), (100_000, 20, 12, "full"), (200_000, 10, 5, "diag")],
        gap_row,
        shape_label,
    ),
]
