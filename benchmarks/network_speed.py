"""Default fits of the networks, against plain PyTorch loops that train the same networks to the same bound."""

import math
import time
from functools import cache
from itertools import count, pairwise

import numpy as np
from harness import Table, duration, isolated, ratio
from network_accuracy import sheet
lazy import torch
lazy from torch import nn

import emkit as em

N_ROWS, D, BATCH = 20_000, 10, 256
PATIENCE = 1.5  # The loop may take this many times emkit's time.


def network(n_inputs, width, n_outputs):
    """As in emkit: a linear map, plus two hidden layers."""
    layers = [own for sizes in pairwise([n_inputs, width, width]) for own in (nn.Linear(*sizes), nn.SiLU())]
    linear, deep = nn.Linear(n_inputs, n_outputs), nn.Sequential(*layers, nn.Linear(width, n_outputs, bias=False))
    return lambda x: linear(x) + deep(x), [*linear.parameters(), *deep.parameters()]


def autoencoder():
    """A one-draw bound for each row, and its parameters."""
    (encoder, first), (decoder, second) = network(D, 64, 4), network(2, 64, D)
    log_noise = nn.Parameter(torch.zeros(D))

    def bounds(x):
        mean, log_deviation = encoder(x).chunk(2, dim=1)
        z = mean + log_deviation.exp() * torch.randn_like(mean)
        misfit = (x - decoder(z)) ** 2 / log_noise.exp() + log_noise + math.log(2 * math.pi)
        divergence = mean**2 + (2 * log_deviation).exp() - 1 - 2 * log_deviation
        return -(misfit.sum(1) + divergence.sum(1)) / 2

    return bounds, [*first, *second, log_noise]


def diffusion():
    """It learns the joint density alone, where emkit's network also learns the conditionals."""
    knots = torch.arange(-4, 14, 2)
    denoiser, parameters = network(D + len(knots), 128, D)
    low, high = torch.tensor([-8 / 2.5, 12 / 2.5]).sigmoid()

    def bounds(x):
        u = low + (high - low) * torch.rand(len(x), 1)
        t, density = 2 + 2.5 * u.logit(), u * (1 - u) / (2.5 * (high - low))
        alpha, sigma, noise = t.sigmoid().sqrt(), (-t).sigmoid().sqrt(), torch.randn_like(x)
        v = denoiser(torch.cat([alpha * x + sigma * noise, ((t - knots) / 2).tanh()], 1)) * (4 - t).sigmoid().sqrt()
        gain = v * (alpha * noise - sigma * x - v / 2) * alpha**2 / density
        return (gain - (x**2 + math.log(2 * math.pi)) / 2).sum(1)

    return bounds, parameters


def ours(kind):
    """The time, and the bound per row on fresh rows."""
    X = sheet(N_ROWS)
    getattr(em, kind)(max_iter=1).fit(X[:100])
    start = time.process_time()
    model = getattr(em, kind)(random_state=0).fit(X)
    seconds = time.process_time() - start
    fresh = model._new_problem(sheet(5000, seed=1), {})[0]
    return seconds, fresh.evaluate(model.params_).objective / fresh.n


def plain(kind, rate, target, most_seconds):
    """The time of its steps until it reaches the target or runs out of time, and its best bound."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    X = sheet(N_ROWS)
    train, fresh = (torch.tensor((own - X.mean(0)) / X.std(0)).float() for own in (X, sheet(5000, seed=1)))
    bounds, parameters = autoencoder() if kind == "VariationalAutoencoder" else diffusion()
    optimiser = torch.optim.Adam(parameters, rate)
    seconds, best = 0.0, -math.inf
    for epoch in count(1):
        start = time.process_time()
        for batch in torch.randperm(N_ROWS).split(BATCH):
            optimiser.zero_grad()
            (-bounds(train[batch]).mean()).backward()
            optimiser.step()
        seconds += time.process_time() - start
        if epoch % 10 == 0:
            with torch.no_grad(), torch.random.fork_rng():
                torch.manual_seed(1)
                draws = [bounds(fresh).mean().item() for _ in range(4 if kind == "VariationalAutoencoder" else 48)]
            best = max(best, np.mean(draws) - np.log(X.std(0)).sum())
            if best >= target or seconds > most_seconds:
                return seconds, best


@cache
def ours_alone(kind):
    return isolated(ours, kind)


def row(kind, rate):
    if (found := ours_alone(kind)) is None:
        return ["-"] * 5
    seconds, bound = found
    theirs, reached = isolated(plain, kind, rate, bound, PATIENCE * seconds)
    over = "" if reached >= bound else "over "
    return duration(seconds), f"{bound:.2f}", over + duration(theirs), f"{reached:.2f}", over + ratio(theirs, seconds)


TABLES = [
    Table(
        "network-speed",
        ["model", "the loop's rate", "emkit's fit", "its bound", "the loop", "its best bound", "ratio"],
        [(kind, rate) for kind in ("VariationalAutoencoder", "Diffusion") for rate in (0.001, 0.005)],
        row,
    )
]
