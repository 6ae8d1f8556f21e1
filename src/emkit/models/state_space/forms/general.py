"""The model in which every matrix is a parameter."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit import settings
from emkit.models.state_space.constraints import Covariance, Linear, Variance
from emkit.models.state_space.encoding import SeriesEncoding
from emkit.models.state_space.forms.form import MOST_STATES, Form, fixed_setting
from emkit.models.state_space.system import Place, System
from emkit.wording import counted


def general_form(encoding: SeriesEncoding, known: Mapping[str, Any]) -> Form:
    m = settings.whole("n_components", known["n_components"], 1, MOST_STATES)
    series = encoding.series_names
    p = len(series)
    states = [f"state_{i}" for i in range(m)]
    fixed = fixed_setting(known["fixed"])
    form = Form(
        System.zeros(p, m, len(encoding.covariate_names)),
        f"State-space model: {counted(m, 'state')}, {p:,} series",
        states,
        dict(zip(states, np.eye(m), strict=True)),
        fixed,
    )
    # Any linear map of the states gives the same model. Unless the user has chosen among those, take the states whose
    # disturbances are standard, turned so that [Z; T] has zeros above its diagonal.
    held = {}
    if not (fixed.keys() & {"loadings", "transition", "state_covariance"} or isinstance(known["initial"], Mapping)):
        staircase = np.where(np.tri(p + m, m, dtype=bool), np.nan, 0)
        held = {"loadings": staircase[:p], "transition": staircase[p:], "state_covariance": np.eye(m)}
    form.add("transition", Linear((m, m)), Place("transition"), [states, states], held.get("transition"))
    if settings.switch("drift", known["drift"]) or "drift" in fixed:
        form.add("drift", Linear(m), Place("drift"), [states])
    form.add("state_covariance", Covariance(m), Place("disturbance"), [states, states], held.get("state_covariance"))
    form.add("loadings", Linear((p, m)), Place("loadings"), [series, states], held.get("loadings"))
    form.add("noise_variances", Variance(p), Place("noise"), [series])
    form.add_first_state(known["initial"], encoding)
    form.add_offsets(known["intercept"], encoding)
    form.add_coefficients(encoding)
    return form.finished()
