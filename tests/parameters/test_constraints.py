"""Every constraint's count, chart, chain rule and intervals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit

import emkit as em
from emkit.parameters import Coordinates, Shared, Space

NAN = np.nan
MATRIX = np.array([[4, 1, -0.2], [1, 2, 0.1], [-0.2, 0.1, 0.5]])
ROWS = [[0.2, 0.3, 0.5], [0.6, 0.1, 0.3]]
ONE_ENTRY = [[NAN, NAN, NAN], [NAN, NAN, NAN], [-0.2, NAN, NAN]]
# A constraint, a value, what is fixed of it, and the number of free parameters.
CASES = {
    "real": (em.Real(), [0, -3, 40], None, 3),
    "real scalar": (em.Real(), 0, None, 1),
    "real, one fixed": (em.Real(), [[1, 2], [3, 4]], [[NAN, 2], [NAN, NAN]], 3),
    "positive": (em.Positive(), [1e-3, 5], None, 2),
    "probability": (em.Probability(), [0.01, 0.5, 0.9], None, 3),
    "probability, one fixed": (em.Probability(), [0.01, 0.5], [0.01, NAN], 1),
    "simplex": (em.Simplex(), ROWS[0], None, 2),
    "transition": (em.Simplex(), ROWS, None, 4),
    "transition, one fixed": (em.Simplex(), ROWS, [[NAN, NAN, 0.5], [NAN] * 3], 3),
    "matrix": (em.PositiveDefinite(3), MATRIX, None, 6),
    "matrix, one entry fixed": (em.PositiveDefinite(), MATRIX, ONE_ENTRY, 5),
    "matrices": (em.PositiveDefinite(), [MATRIX, 2 * MATRIX], None, 12),
    "matrices, one fixed": (em.PositiveDefinite(), [MATRIX, MATRIX], [MATRIX, NAN * MATRIX], 6),
    "shared variances": (Shared(em.Positive((1, 2)), (3, 2)), [[1, 2]] * 3, None, 2),
    "shared matrix": (Shared(em.PositiveDefinite((1, 3, 3)), (2, 3, 3)), [MATRIX] * 2, None, 6),
}


def assert_sound_chart(space, origin, size):
    coordinates, rng = Coordinates(space, origin), np.random.default_rng(0)

    def flat(z):
        return space.flatten(coordinates.params(z))

    def jacobian(z):
        return np.transpose([flat(z + step) - flat(z - step) for step in 1e-6 * np.eye(size)]) / 2e-6

    assert space.size == coordinates.size == len(set(coordinates.names)) == size
    assert_allclose(flat(np.full(size, 1e-13)), space.flatten(origin), atol=1e-10)
    assert_allclose(coordinates.jacobian(), jacobian(np.zeros(size)), rtol=1e-6, atol=1e-7)
    assert np.linalg.matrix_rank(coordinates.jacobian(), rtol=1e-7) == size
    z, gradient = rng.normal(0, 0.1, size), rng.normal(size=len(space.flatten(origin)))
    assert space.violation(coordinates.params(z)) is None
    assert_allclose(coordinates.pullback(z, space.unflatten(gradient)), gradient @ jacobian(z), atol=1e-6)
    held = ~space.flatten({name: c.free for name, c in space.constraints.items()})
    assert_array_equal(flat(z)[held], space.flatten(origin)[held])


@pytest.mark.parametrize(("constraint", "value", "fixed", "size"), CASES.values(), ids=CASES)
def test_chart_and_chain_rule(constraint, value, fixed, size):
    space = Space({"x": constraint.shaped_like(value)}).holding(fixed and {"x": fixed})
    assert_sound_chart(space, space.read_valid({"x": value}, "start"), size)


# The covariance parameters of three components in three dimensions (Celeux and Govaert, 1995).
STRUCTURES = {"EII": 1, "VII": 3, "EEI": 3, "VEI": 5, "EVI": 7, "VVI": 9, "EEE": 6}
STRUCTURES |= {"VEE": 8, "EVE": 10, "VVE": 12, "EEV": 12, "VEV": 14, "EVV": 16, "VVV": 18}


@pytest.mark.parametrize(("code", "size"), STRUCTURES.items())
def test_chart_of_each_covariance_structure(code, size):
    rows = np.random.default_rng(0).normal(size=(90, 3)) @ MATRIX
    model = em.GaussianMixture(3, covariance_type=code, start=np.arange(90) % 3, max_iter=0).fit(rows)
    assert_sound_chart(model._fitted.space, model._fitted.params, 2 + 9 + size)


def test_a_probability_on_the_boundary_has_no_coordinate():
    space = Space({"p": em.Probability(2), "w": em.Simplex(3)})
    coordinates = Coordinates(space, {"p": np.array([1, 0.5]), "w": np.array([0.4, 0.6, 0])})
    assert (space.size, coordinates.names) == (4, ["p[1]", "w[0]"])


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (em.Real(), [-0.1, 0.5]),
        (em.Positive(), 0.2 * np.exp([-1.5, 1.5])),
        (em.Probability(), expit(logit(0.2) + np.array([-0.3, 0.3]) / 0.16)),
    ],
    ids=repr,
)
def test_intervals_are_symmetric_on_the_unconstrained_scale(constraint, expected):
    assert_allclose(constraint.interval(np.array(0.2), np.array(0.3)), expected)


def test_simplex_maximum_respects_fixed_entries():
    simplex = em.Simplex(3).holding(np.array([NAN, 0.5, NAN]))
    assert_allclose(simplex.maximize(np.array([1.0, 7, 3]), np.ones(3) / 3), [0.125, 0.5, 0.375])


@pytest.mark.parametrize(
    ("constraint", "value", "words"),
    [
        (em.Real(), np.inf, "finite"),
        (em.Real(2), [1, 2, 3], "shape"),
        (em.Real(), "one", "number"),
        (em.Positive(), -1, "positive"),
        (em.Probability(), 1.01, "between 0 and 1"),
        (em.Simplex(2), [0.5, 0.6], "sum to 1"),
        (em.Simplex(2), [-0.5, 1.5], "at least 0"),
        (em.PositiveDefinite(2), [[1, 2], [2, 1]], "positive definite"),
        (em.PositiveDefinite(2), [[1, 0.5], [0, 1]], "symmetric"),
    ],
)
def test_invalid_values_are_named(constraint, value, words):
    with pytest.raises(em.InputError, match=words):
        Space({"x": constraint}).read_valid({"x": value}, "start")


@pytest.mark.parametrize(
    ("constraint", "fixed"),
    [
        (em.Simplex(3), [0.7, 0.7, NAN]),
        (em.Simplex(2), [0.2, 0.2]),
        (em.PositiveDefinite(2), [[1, 0], [1, 1]]),
    ],
)
def test_impossible_fixed_values_are_refused(constraint, fixed):
    with pytest.raises(em.InputError, match=r"fixed\['x'\] must"):
        Space({"x": constraint}).holding({"x": fixed})
