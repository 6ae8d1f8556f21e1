"""Where, along one column, one component of a mixture takes over from another."""

import numpy as np
lazy from scipy.optimize import brentq

from emkit.arrays import Params
from emkit.data import Rows
from emkit.errors import InferenceError
from emkit.models.mixture.model import Mixture


def cutoff(model: Mixture, params: Params, a: int, b: int, probability: float) -> float:
    """The value between two components' centres at which b has this probability, given that it is one of the two."""

    def excess(x: float) -> float:
        joint = model.log_joint(params, Rows(np.array([[x]])))[0]
        return float(joint[b] - joint[a] - np.log(probability / (1 - probability)))

    ends = model.family.location(params)[[a, b], 0]
    if not excess(ends[0]) < 0 < excess(ends[1]):
        raise InferenceError(
            f"Between the centres of components {a} and {b}, the probability of {b} does not rise through "
            f"{probability}: they overlap too much for a cut-off."
        )
    return float(brentq(excess, *ends, xtol=1e-14 * abs(ends[1] - ends[0])))
