"""Draws from the model, and from the model given the data."""

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.kernels.kalman.means import propagate
from emkit.models.state_space.constraints import semidefinite_root
from emkit.models.state_space.first_state import FirstState
from emkit.models.state_space.recursions.passes import Series, sparse
from emkit.models.state_space.recursions.smoothing import smoothed_means
from emkit.models.state_space.system import System


def intercepts(system: System, rows: Rows) -> Array:
    """What is added to the states' signal in each row. It is NaN where a covariate is missing."""
    if rows.covariates is None:
        return np.broadcast_to(system.offsets, rows.values.shape)
    return system.offsets + rows.covariates @ system.coefficients.T


def drawn(system: System, first: FirstState, like: Rows, known: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Values and states. A diffuse state has no distribution, so each sequence starts it where `known` says."""
    bounds = Series.of(like).bounds
    m = system.n_states
    firsts = (
        system.first_mean + rng.standard_normal((len(bounds) - 1, m)) @ semidefinite_root(system.first_covariance).T
    )
    firsts[:, first.diffuse] = known[..., first.diffuse]
    states = system.drift + rng.standard_normal((len(like), m)) @ semidefinite_root(system.disturbance).T
    states[bounds[:-1]] = firsts
    propagate(*sparse(system.transition), bounds, states)
    noise = rng.standard_normal(like.values.shape) * np.sqrt(system.noise)
    return states @ system.loadings.T + intercepts(system, like) + noise, states


def drawn_given(system: System, first: FirstState, rows: Rows, rng: np.random.Generator) -> tuple[Array, Array]:
    """Values and states given the observed cells, by the simulation smoother of Durbin and Koopman (2002)."""
    values, states = drawn(system, first, rows, system.first_mean, rng)
    differences = Rows(rows.values - values, sequence_starts=rows.sequence_starts)
    centred = System.zeros(len(system.noise), system.n_states, 0)._replace(
        noise=system.noise, disturbance=system.disturbance, first_covariance=system.first_covariance
    )
    centred.loadings[:] = system.loadings
    centred.transition[:] = system.transition
    correction = smoothed_means(centred, first, Series.of(differences))
    return values + correction @ system.loadings.T, states + correction
