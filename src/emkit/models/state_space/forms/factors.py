"""Dynamic factors. The states are the factors, and then those of the steps before."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit import settings
from emkit.errors import CannotFitError, InputError
from emkit.models.state_space.constraints import Linear, Variance
from emkit.models.state_space.encoding import SeriesEncoding
from emkit.models.state_space.forms.form import MOST_STATES, Form, fixed_setting
from emkit.models.state_space.system import Place, System
from emkit.wording import counted

_FIRST_VARIANCE = 6.0  # Of a random walk: 5 a step before the first row, as in Zuur and others (2003).


def factor_form(encoding: SeriesEncoding, known: Mapping[str, Any]) -> Form:
    q = settings.whole("n_components", known["n_components"], 1, MOST_STATES)
    order = settings.whole("ar_order", known["ar_order"], 1, MOST_STATES // q)
    walks = settings.choice("dynamics", known["dynamics"], ("stationary", "random_walk")) == "random_walk"
    if walks and order > 1:
        raise InputError("ar_order is for dynamics='stationary'. A random walk depends on its last step alone.")
    series = encoding.series_names
    if q > (p := len(series)):
        raise CannotFitError(f"{counted(q, 'factor')} need at least as many series, but there are {p}.")
    m = q * order
    factors = [f"factor_{i}" for i in range(q)]
    states = factors + [f"{name} lag {lag}" for lag in range(1, order) for name in factors]
    constants = System.zeros(p, m, len(encoding.covariate_names))
    constants.transition[:] = np.eye(m) if walks else np.eye(m, k=-q)
    constants.disturbance[:q, :q] = np.eye(q)
    dynamics = "random walks" if walks else f"autoregression of order {order}"
    title = f"Dynamic factors: {counted(q, 'factor')} of {p:,} series; {dynamics}"
    form = Form(constants, title, states, dict(zip(factors, np.eye(q, m), strict=True)), fixed_setting(known["fixed"]))

    triangle = np.where(np.tri(p, q, dtype=bool), np.nan, 0)
    form.add("loadings", Linear((p, q)), Place("loadings", np.s_[:, :q]), [series, factors], triangle)
    form.add("noise_variances", Variance(p), Place("noise"), [series])
    if not walks:
        lagged = [f"{name} lag {lag + 1}" for lag in range(order) for name in factors]
        form.add("transition", Linear((q, m)), Place("transition", np.s_[:q]), [factors, lagged])
    initial = known["initial"]
    if walks and settings.is_auto(initial):
        initial = {"mean": np.zeros(q), "covariance": _FIRST_VARIANCE * np.eye(q)}
    form.add_first_state(initial, encoding)
    form.add_offsets(known["intercept"], encoding)
    form.add_coefficients(encoding)
    return form.finished()
