"""The checks. Each takes a `Trial`, and raises AssertionError with what is wrong."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

from emkit.arrays import Params
from emkit.data import Column, Rows
from emkit.data.batches import add
from emkit.engine import EMRun, Problem
from emkit.engine.differences import slope
from emkit.families import Family
from emkit.inference.analysis import Analysis
from emkit.inference.local_likelihood import LocalLikelihood
from emkit.inference.observed_information import louis, oakes
from emkit.parameters import Coordinates
from emkit.persistence import plain
from emkit.testing.trial import Trial


def _assert_same(trial: Trial, found: Params, expected: Params, claim: str) -> None:
    space = trial.model.space
    errors = np.abs(space.flatten(found) - space.flatten(expected)) / space.scale(expected)
    if not errors.max() < (1e-5 if trial.model.family.takes_newton_steps else 1e-7):  # Differences have fewer digits.
        raise AssertionError(f"{claim}: found {found}, expected {expected}")


def split_batches_equal_one_batch(trial: Trial) -> None:
    """The statistics and the log-likelihood must add up over batches.

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """
    model = trial.model
    rows = trial.rows
    start = trial.start
    stats, whole = model.e_step(start, rows)
    parts = [model.e_step(start, rows[s]) for s in (slice(7), slice(7, None))]
    assert_allclose(parts[0][1] + parts[1][1], whole, rtol=1e-10, err_msg="Log-likelihoods do not add up")
    added = type(stats)(*add(tuple(parts[0][0]), tuple(parts[1][0])))
    _assert_same(trial, model.m_step(start, added), model.m_step(start, stats), "Statistics do not add up")


def integer_weights_equal_repeated_rows(trial: Trial) -> None:
    """A row of weight m must count as m rows.

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """
    times = trial.rng.integers(0, 4, len(trial.rows))
    both = trial.rows.weighted(times.astype(float)), trial.rows[np.repeat(np.arange(len(times)), times)]
    problems = list(map(trial.problem, both))
    weighted, repeated = (problem.evaluate(trial.start) for problem in problems)
    assert_allclose(weighted.objective, repeated.objective, rtol=1e-10, err_msg="Weights change the log-likelihood")
    _assert_same(trial, problems[0].update(weighted), problems[1].update(repeated), "Weights change the M-step")


def fast_pass_equals_its_parts(trial: Trial) -> None:
    """A fused E-step must agree with `log_density` and `statistics`, which other models use.

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """
    family = trial.model.family
    start = trial.start
    joint = family.log_density(start, trial.rows) + np.log(start["weights"])[:, None]
    marginal = np.logaddexp.reduce(joint, axis=0)
    stats, log_likelihood = trial.model.e_step(start, trial.rows)
    assert_allclose(log_likelihood, marginal.sum(), rtol=1e-10, err_msg="The E-step disagrees with log_density")
    by_parts = stats._replace(components=family.statistics(start, trial.rows, np.exp(joint - marginal)))
    found, expected = (trial.model.m_step(start, own) for own in (by_parts, stats))
    _assert_same(trial, found, expected, "The E-step disagrees with statistics")


def incomplete_code_equals_ordinary_code(trial: Trial) -> None:
    """The code for gaps must agree where nothing is missing, and give a blank row a likelihood of 1.

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """
    rows = trial.rows
    start = trial.start
    ordinary = trial.problem()
    wary = trial.problem(rows.with_cells(rows.values, rows.upper, gaps=True))
    states = ordinary.evaluate(start), wary.evaluate(start)
    claim = "The code for gaps has another likelihood"
    assert_allclose(states[1].objective, states[0].objective, rtol=1e-10, err_msg=claim)
    _assert_same(trial, wary.update(states[1]), ordinary.update(states[0]), "The code for gaps takes another step")
    blank = Rows(np.full((1, rows.values.shape[1]), np.nan), gaps=True)
    assert_allclose(trial.model.family.log_density(start, blank), 0, atol=1e-9, err_msg="A blank row is not neutral")


def every_step_ascends(trial: Trial) -> None:
    """Each EM step must keep the constraints, and must not lower the objective.

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """
    problem = trial.problem()
    run = EMRun(problem, trial.start)
    for n_done in range(25):
        run.step()
        if not run.plain_gain >= -1e3 * problem.rounding(run.state.objective):
            raise AssertionError(f"Step {n_done + 1} changes the objective by {run.plain_gain:.3g}")
        if broken := problem.space.violation(run.state.params):
            raise AssertionError(f"After step {n_done + 1}, {broken}")


def score_equals_numerical_gradient(trial: Trial) -> None:
    """The gradient of Q must be that of the log-likelihood (Fisher's identity).

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """
    likelihood = LocalLikelihood(trial.problem(), trial.problem().evaluate(trial.start))
    steps = likelihood.value_steps / 100
    numerical = slope(likelihood.height, likelihood.zero, steps)
    score = likelihood.score(likelihood.zero)
    assert_allclose(score * steps, numerical * steps, rtol=1e-4, atol=1e-8, err_msg="gradient is not the score")


def score_vanishes_at_the_fit(trial: Trial) -> None:
    """The iterations must end where the score is zero.

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """
    likelihood = LocalLikelihood(trial.problem(), trial.fit(trial.truth).state)
    score = likelihood.basis.T @ likelihood.score(likelihood.zero)
    assert_allclose(score, 0, atol=1e-3, err_msg="maximize ends where the score is not zero")


def closed_form_information_equals_differences(trial: Trial) -> None:
    """Where the family has an `expansion`, its information must agree with differences of the score.

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """
    likelihood = LocalLikelihood(trial.problem(), trial.problem().evaluate(trial.truth))
    if likelihood.closed_forms:
        difference = likelihood.basis.T @ (louis(likelihood) - oakes(likelihood)) @ likelihood.basis
        assert_allclose(difference, 0, atol=1e-4, err_msg="expansion does not give the information")


def declared_maps_change_only_the_jacobian(trial: Trial) -> None:
    """A shift or rescaling that the family allows moves the log-likelihood by the Jacobian alone, step for step.

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """

    def history(scale: Any, shift: float) -> np.ndarray:
        old = trial.rows
        rows = old.with_cells(old.values * scale + shift, None if old.upper is None else old.upper * scale + shift)
        model = trial.model_for(rows)
        start = model.from_partition(rows, trial.start_labels, model.from_partition(rows, trial.start_labels))
        run = EMRun(Problem(model, rows), start)
        for _ in range(3):
            run.step()
        n_exact = (rows.exact().values == rows.exact().values).sum(axis=0)
        return np.array(run.history) + np.sum(n_exact * np.log(scale))

    column_scales = 10.0 ** np.arange(trial.rows.values.shape[1])
    maps = {"shift": (1.0, 1e6), "scale": (1e-6, 0.0), "column_scales": (column_scales, 0.0)}
    for name in trial.model.family.equivariance:
        claim = f"The fit depends on the data's {name}"
        assert_allclose(history(*maps[name]), history(1.0, 0.0), rtol=1e-7, err_msg=claim)


def coordinates_and_saved_parameters_round_trip(trial: Trial) -> None:
    """Coordinates must cover the free parameters, and values must survive JSON.

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """
    space = trial.model.space
    start = trial.start
    coordinates = Coordinates(space, start)
    assert coordinates.size == space.size, "The number of coordinates is not the number of parameters"
    _assert_same(trial, coordinates.params(np.full(space.size, 1e-300)), start, "The coordinates' origin has moved")
    moved = coordinates.params(trial.rng.normal(0, 0.1, space.size))
    assert space.violation(moved) is None, "The coordinates leave the constraints"
    restored = space.read_valid(json.loads(json.dumps(plain(moved))), "saved")
    assert np.array_equal(space.flatten(restored), space.flatten(moved)), "Parameters do not survive JSON"


def fit_recovers_the_truth_and_the_start_does_not(trial: Trial) -> None:
    """The fit must lie within a few standard errors of the truth, unlike a poor start.

    Parameters
    ----------
    trial : Trial
        The family, with data drawn from it.
    """
    result = trial.fit()
    space = trial.model.space
    aligned = trial.problem().evaluate(trial.model.align(result.state.params, trial.truth))
    analysis = Analysis(trial.problem(), replace(result, state=aligned), None)
    errors = space.flatten(analysis.errors(analysis.covariance_root("auto")).values)

    def worst(params: Params) -> float:
        return float(np.nanmax(np.abs(space.flatten(params) - space.flatten(trial.truth)) / errors))

    assert worst(aligned.params) < 4.5, f"The fit is {worst(aligned.params):.1f} standard errors from the truth"
    assert worst(trial.start) > 4.5, "Even a poor start passes, so this shows nothing: move the true components apart"


CHECKS: list[Callable[[Trial], None]] = [
    split_batches_equal_one_batch,
    integer_weights_equal_repeated_rows,
    fast_pass_equals_its_parts,
    incomplete_code_equals_ordinary_code,
    every_step_ascends,
    score_equals_numerical_gradient,
    score_vanishes_at_the_fit,
    closed_form_information_equals_differences,
    declared_maps_change_only_the_jacobian,
    coordinates_and_saved_parameters_round_trip,
    fit_recovers_the_truth_and_the_start_does_not,
]


def check_family(family: Family, truth: Mapping[str, Any], columns: int | Sequence[Column] = 1) -> None:
    """Run every check on data drawn from a mixture of the family.

    They are run again with missing cells and, for one column of a family that takes them, with intervals.

    Parameters
    ----------
    family : Family
        The family to test.
    truth : dict
        The parameters to draw from. The components should be well apart.
    columns : int or sequence of Column
        Their number or, if the family needs levels or trials, a description of each.

    Raises
    ------
    AssertionError
        With what is wrong, at the first check that fails.
    """
    kinds = [{}, {"gaps": True}, {"intervals": True}] if family.censorable and columns == 1 else [{}, {"gaps": True}]
    for kind in kinds:
        for check in CHECKS:
            check(Trial(family, truth, columns, **kind))
