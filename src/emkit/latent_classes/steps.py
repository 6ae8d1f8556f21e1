"""The three steps, in order."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array
from emkit.data import columns_of, serial_blas
from emkit.data.cells.missing import MissingSetting
from emkit.errors import InferenceError, InputError
from emkit.inference.criteria import relative_entropy
from emkit.latent_classes.corrections import METHODS
from emkit.latent_classes.measurement import Measurement
from emkit.latent_classes.result import Estimates, ThreeStep
from emkit.latent_classes.structure import Structure, specified
from emkit.models.mixture.view import MixtureView

MOST_SCORES = 200_000_000
_ENOUGH_ROWS = 30
_NAMES = {"bch": "BCH", "ml": "ML", "two_step": "Two-step", "naive": "Naive"}


def three_step(
    model: Any,
    X: Any,
    *,
    outcome: str | None = None,
    covariates: str | None = None,
    family: Any = "auto",
    method: str = "auto",
    assignment: str = "modal",
    reference: int = 0,
    shared: list[str] | None = None,
    missing: str = "raise",
    missing_values: MissingSetting = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> ThreeStep:
    """Relate fitted classes to covariates or to a distal outcome, without letting those change the classes.

    The estimates are corrected for errors of classification, and their standard errors include the uncertainty of the
    classes' own fit, under its weights or survey design.

    Parameters
    ----------
    model : a fitted mixture, without a gate or noise
    X : data frame
        The rows of the fit, in the same order, with the outcome and the covariates.
    outcome : str, optional
        A column, whose gaps are left out. Or a formula such as "y ~ age", for a regression in each class.
    covariates : str, optional
        Terms such as "~ age + sex", for a multinomial logistic regression of the class.
    family : str or Family
        That of the outcome. "auto" chooses from what it holds.
    method : {"auto", "bch", "ml", "two_step", "naive"}
        "auto" is "bch" if there is an outcome, and otherwise "ml". "naive" makes no correction.
    assignment : {"modal", "proportional"}
        Whether a row is assigned to its most probable class, or to each by its probability.
    reference : int
        The class against which odds are taken.
    shared : list of str, optional
        The terms of the outcome's formula that have one coefficient for all classes.
    missing : {"raise", "drop"}
        Whether a row that lacks a column of a formula is refused, or left out of the last step.
    missing_values : list or dict, optional
        Codes that stand for a gap. By default, those of the model.
    sample_weight, groups : optional
        Only for a loaded model, which does not hold its data: as they were given to `fit`.

    Returns
    -------
    ThreeStep

    Examples
    --------
    >>> import emkit as em
    >>> students = em.read("examples/students.sav")
    >>> model = em.Mixture(3, "categorical", random_state=0).fit(students.loc[:, "alcohol":"theft"])
    >>> em.three_step(model, students, outcome="grade").wald_test().dof
    2
    """
    settings.choice("method", method, ("auto", *METHODS))
    settings.choice("assignment", assignment, ("modal", "proportional"))
    method = method if method != "auto" else "ml" if outcome is None else "bch"
    first = Measurement(model, X, {"sample_weight": sample_weight, "groups": groups})
    k, n = first.posterior.shape
    reference = settings.whole("reference", reference, 0, k - 1)
    codes = model._fitted.settings.get("missing_values") if missing_values is None else missing_values
    known = {"family": family, "gate": covariates, "shared": shared, "missing": missing, "missing_values": codes}
    known["n_jobs"] = model.n_jobs
    estimator = specified(k, columns_of(X), outcome, known, needs_gate=method in ("ml", "two_step"))
    structure = Structure(estimator, X, outcome, first)
    if both := _shared_columns(first, structure):
        raise InputError(f"Column {both[0]!r} is one of those that define the classes, so it cannot also test them.")
    limits.require_cells("Classes x parameters x rows", k * structure.fitted.space.size * n, MOST_SCORES)

    with serial_blas(first.observed.n_cells):
        assigned = _modal(first) if assignment == "modal" and method != "two_step" else first.posterior
        solution, terms, sensitivity = METHODS[method](first, structure, assigned)
        influence = np.zeros((len(terms), n)) if sensitivity is None else first.influence(sensitivity)
        influence[:, structure.kept] += terms
        root = solution.root @ first.covariance_root(influence)

    estimator._state = replace(structure.fitted, params=solution.coordinates.origin)
    entropy = first.model.entropy(first.params, first.rows)
    facts = [
        ("Method", _NAMES[method] + ("" if method == "two_step" else f", {assignment} assignment")),
        ("Observations", f"{structure.rows.n if first.rows.frequencies else len(structure.rows):,.10g}"),
        *([("Left out for gaps", f"{structure.n_left_out:,}")] if structure.n_left_out else []),
        ("Relative entropy", f"{relative_entropy(entropy, first.weights.sum(), k):.3f}"),
    ]
    few = np.flatnonzero(structure.sizes < _ENOUGH_ROWS)
    notes = [
        f"Caution: class {c} has about {structure.sizes[c]:.0f} rows, so its errors may be too small." for c in few
    ]
    estimates = Estimates.of(solution, root, structure.has_outcome)
    return ThreeStep(cast(MixtureView, estimator._view), estimates, reference, first.result.design_dof, facts, notes)


def _shared_columns(first: Measurement, structure: Structure) -> list[str | int]:
    items = {column.name for column in first.model.family.columns}
    return [name for name in structure.fitted.encoding.names if name in items]


def _modal(first: Measurement) -> Array:
    assigned = (first.posterior.argmax(axis=0) == np.arange(len(first.posterior))[:, None]).astype(float)
    if not (sizes := assigned @ first.weights).all():
        raise InferenceError(
            f"Class {sizes.argmin()} is no row's most probable one. Use assignment='proportional', or fewer classes."
        )
    return assigned
