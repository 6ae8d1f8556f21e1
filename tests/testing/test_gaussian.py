import numpy as np
import pytest

from emkit import testing
from emkit.families.gaussian import STRUCTURES, Gaussian


def truth(code):
    def turned(angle):
        return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    volumes = {"E": [1, 1], "V": [0.6, 1.5]}[code[0]]
    shapes = {"I": [1, 1], "E": [2, 2], "V": [2, 0.6]}[code[1]]
    angles = {"I": [0, 0], "E": [0.5, 0.5], "V": [0.5, -0.4]}[code[2]]
    covariances = np.array(
        [v * turned(a) @ np.diag([s, 1 / s]) @ turned(a).T for v, s, a in zip(volumes, shapes, angles, strict=True)]
    )
    return {"means": [[0, 0], [5, 3]], "covariances": covariances.diagonal(0, 1, 2) if code[2] == "I" else covariances}


@pytest.mark.parametrize("code", STRUCTURES)
@pytest.mark.parametrize("check", testing.CHECKS, ids=lambda check: check.__name__)
def test_the_gaussian_family_is_coherent(check, code):
    check(testing.Trial(Gaussian(code), truth(code), columns=2))


class Inflated(Gaussian):
    def maximize(self, params, stats):
        best = super().maximize(params, stats)
        return best | {"covariances": 1.05 * best["covariances"]}


class WrongGradient(Gaussian):
    def gradient(self, params, stats):
        return {name: 2 * value for name, value in super().gradient(params, stats).items()}


class DeafToWeights(Gaussian):
    def expectation(self, params, log_weights, hard, rows):
        expect = super().expectation(params, log_weights, hard, rows)
        return lambda rows: expect(rows.unweighted())


class AbsoluteFloor(Gaussian):
    def constraints(self):
        return super().constraints() | {
            "covariances": self.structure.constraint(self.n_components, 2, np.full(2, 1e-6))
        }


class WrongSampler(Gaussian):
    def sample(self, params, counts, rng, like=None):
        return super().sample(params, counts, rng) + 0.5


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (Inflated, "changes the objective|score is not zero"),
        (WrongGradient, "not the score"),
        (DeafToWeights, "Weights change"),
        (AbsoluteFloor, "depends on the data's scale"),
        (WrongSampler, "from the truth"),
    ],
)
def test_a_broken_family_fails(broken, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_family(broken(), truth("VVV"), columns=2)
