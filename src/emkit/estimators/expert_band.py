"""The picture of a mixture of regressions: its predictions over a grid of one input."""

from dataclasses import replace
from typing import Any

import numpy as np

from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators.observations import Observations
from emkit.presentation.plots import experts
from emkit.presentation.plots.canvas import Canvas, label


def usual_input(estimator: Any) -> list[str]:
    """The experts' first predictor that is a number, if there is one."""
    design = estimator._fitted.layout.design
    names = estimator._input_names
    if not names:
        raise InputError("The model has no predictor to plot against. Use kind='trace'.")
    return sorted(design.terms["experts"].levels or names, key=lambda name: name in design.levels)[:1]


def draw_band(canvas: Canvas, estimator: Any, observed: Observations, along: int) -> None:
    """Along one input, with the others at their median or their commonest level."""
    fitted = estimator._fitted
    names = estimator._input_names
    rows = fitted.rows(observed.table, observed.rows)
    levels = fitted.layout.design.levels
    response = fitted.layout.columns[0]
    at = rows.spaced_at(2000)
    inputs = replace(observed.table, names=fitted.names).of_columns(names)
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
        if coded[along] or names[along] in estimator._trials(names)
        else np.linspace(x.min(), x.max(), 240)
    )
    values = np.tile(np.array(typical, float), (len(grid), 1))
    values[:, along] = grid
    new = replace(inputs, values=values)
    held = " (other predictors at typical values)" * (len(names) > 1)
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
    lower, upper = estimator.predict_quantiles(new, [(1 - experts.BAND) / 2, (1 + experts.BAND) / 2]).T
    overall = np.array([lower, estimator.predict(new), upper])
    curves = experts.Curves(grid, estimator.predict_experts(new), estimator.gate_probabilities(new), overall)
    some = rows[at]
    model = fitted.model
    joint = model.log_joint(fitted.params, some) if model.independent else model.log_joint(fitted.params, rows)[at]
    open_ends = (
        np.zeros(len(at)) if some.upper is None else np.isinf(some.upper[:, 0]) - 1.0 * np.isinf(some.values[:, 0])
    )
    points = experts.Points(x, some.points[:, 0], joint.argmax(axis=1), open_ends)
    captions = [name if isinstance(name, str) else f"expert {name}" for name in estimator._component_names()]
    experts.band(canvas, curves, points, captions if len(captions) > 1 else ["mean"], axis_names, ticks)
