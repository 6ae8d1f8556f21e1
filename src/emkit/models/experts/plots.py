"""The picture of a mixture of regressions: its predictions over a grid of one input."""

from dataclasses import replace

import numpy as np

from emkit.data import Table
from emkit.encoding.planning import trial_columns
from emkit.errors import InputError
from emkit.estimator import Request, positions
from emkit.presentation.plots import experts
from emkit.presentation.plots.canvas import label

CAPTION = "Each regression, fading where it has little weight, and the range in which new responses are expected."


def band(request: Request) -> None:
    """Along one input, with the others at their median or their commonest level."""
    canvas = request.canvas
    view = request.view
    estimator = view.estimator
    encoding = view.encoding
    observed = request.observed(needed=True)
    if not (names := encoding.input_names()):
        raise InputError("The model has no predictor to plot against. Use kind='trace'.")
    levels = encoding.design.levels
    first_number = sorted(encoding.design.terms["experts"].levels or names, key=lambda name: name in levels)[:1]
    along = positions(names, first_number if request.columns is None else request.columns)[0]
    rows = view.fitted.rows(observed.table, observed.rows)
    response = encoding.columns[0]
    at = rows.spaced_at(2000)
    inputs = observed.table.of_columns(names)
    inputs = Table(inputs.values[at], names, levels=inputs.levels)
    inputs = inputs.numeric(spared=[j for j in inputs.levels if not inputs.reads_as_numbers(j)])
    distinct = [np.unique(own, return_counts=True) for own in inputs.values.T]
    x = inputs.values[:, along]
    coded = [j in inputs.levels or name in levels for j, name in enumerate(names)]
    typical = [
        own[counts.argmax()] if is_coded else np.sort(inputs.values[:, j])[len(at) // 2]
        for j, ((own, counts), is_coded) in enumerate(zip(distinct, coded, strict=True))
    ]
    grid = (
        distinct[along][0]
        if coded[along] or names[along] in trial_columns(estimator.family, names)
        else np.linspace(x.min(), x.max(), 240)
    )
    values = np.tile(np.array(typical, float), (len(grid), 1))
    values[:, along] = grid
    new = replace(inputs, values=values)
    held = " (others at typical values)" if len(names) > 1 else ""
    axis_names = (label(names[along]) + held, label(response.name))
    ticks = inputs.levels.get(along, ())
    if response.levels:
        chances = estimator.level_probabilities(new)
        curves = experts.Curves(grid, chances, np.ones(chances.shape), None)
        experts.band(
            canvas,
            curves,
            experts.Points(*np.empty((4, 0))),
            list(map(str, response.levels)),
            (axis_names[0], f"probability of {axis_names[1]}"),
            ticks,
        )
        return
    some = rows[at]
    responses = some.points[:, 0]
    lower, upper = estimator.predict_quantiles(new, [(1 - experts.BAND) / 2, (1 + experts.BAND) / 2]).T
    overall = np.array([lower, estimator.predict(new), upper])
    if encoding.predicts_proportion:
        responses = responses / np.maximum(some.trials[:, 0], 1)
    shown = None if encoding.predicts_proportion else overall  # A proportion's range depends on its trials.
    curves = experts.Curves(grid, estimator.predict_experts(new), estimator.gate_probabilities(new), shown)
    open_ends = (
        np.zeros(len(at)) if some.upper is None else np.isinf(some.upper[:, 0]) - 1.0 * np.isinf(some.values[:, 0])
    )
    points = experts.Points(x, responses, view.assigned(rows, at), open_ends)
    captions = [name if isinstance(name, str) else f"component {name}" for name in view.component_names()]
    experts.band(canvas, curves, points, captions if len(captions) > 1 else ["mean"], axis_names, ticks)
