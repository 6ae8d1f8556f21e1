"""New sequences from a hidden Markov model, at the times and covariates of some given rows."""

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.errors import InferenceError
from emkit.families.autoregression import series
from emkit.kernels.chains import stepwise
from emkit.models.components import matching, sequences
from emkit.models.hmm.recursions.general import GeneralRecursions
lazy from emkit.models.hmm.model import HiddenMarkov


def _drawn_states(model: HiddenMarkov, params: Params, initial: Array, like: Rows, rng: np.random.Generator) -> Array:
    chain = model.transitions.chain_to_come(params, like)
    if model.transitions.homogeneous:
        states = np.empty(len(like), np.int64)
        stepwise.draw_chain(sequences.starts_of(like), initial, chain.transition, rng.random(len(states)), states)
        return states

    def blind(rows: Rows) -> Array:
        return np.zeros((model.n_components, len(rows)))

    return GeneralRecursions(blind, chain.starting_from(initial), like.labelled(None), memory=0).drawn_paths(1, rng)[0]


def sample(
    model: HiddenMarkov, params: Params, initial: Array, like: Rows, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The values, and their states."""
    states = _drawn_states(model, params, initial, like, rng)
    if (family := model.autoregression) is None:
        values = matching.drawn_from(model.family, params, states, rng, None if like.covariates is None else like)
        for state in np.flatnonzero(model.silent):
            values[states == state] = np.nan
    else:
        steps = np.flatnonzero(sequences.positions(like) >= family.lags.order)
        firsts = like.with_cells(series.first_rows(family, params, states, like, rng))
        values = series.drawn(family, params, states, firsts, steps, rng)
    return values, states


def replicate(model: HiddenMarkov, params: Params, data: Rows, rng: np.random.Generator) -> Rows:
    """For the parametric bootstrap: with the data's gaps, and any rows that the likelihood is conditional on."""
    if model.transitions.exactly_entered.any():
        raise InferenceError("The data do not say when new sequences would have rows. Use method='bootstrap'.")
    like = sequences.repeated(data)
    states = _drawn_states(model, params, model.transitions.initial(params), like, rng)
    if (family := model.autoregression) is None:
        values = matching.drawn_from(model.family, params, states, rng, like)
        return matching.observed_like(Rows(values, labels=states), like)
    values = series.drawn(family, params, states, like, np.flatnonzero(family.lags.standard(like)[:, 0]), rng)
    return family.lags.attached(matching.observed_like(Rows(values, labels=states), like), again=True)
