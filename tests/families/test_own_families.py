"""The three ways to write a family: a log-density, a Univariate, and a whole Family."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import evaluated
from scipy import stats

import emkit as em
from emkit.families import Family, Univariate
from emkit.testing import check_family

rng = np.random.default_rng(0)
X = np.r_[rng.gumbel(0, 1, 150), rng.gumbel(12, 2, 100)][:, None]


def gumbel_density(x, loc, scale):
    return -(z := (x - loc) / scale) - np.exp(-z) - np.log(scale)


GUMBEL = em.Density(gumbel_density, {"loc": em.Real(), "scale": em.Positive()})


class Rayleigh(Univariate):
    name, censorable, support, limits = "rayleigh", True, "numbers above 0", (0.0, np.inf)

    def allows(self, values):
        return values > 0

    def constraints(self):
        return {"scales": em.Positive(self.shape)}

    def initial(self):
        return {"scales": self.typical[0]}

    def log_pdf(self, x, scales):
        return np.log(x / scales**2) - (x / scales) ** 2 / 2

    def log_cdf(self, x, scales):
        return np.log(-np.expm1(-((x / scales) ** 2) / 2))


class Waiting(Family):
    name = "waiting"

    def constraints(self):
        return {"means": em.Positive((self.n_components, 1))}

    def initial(self):
        return {"means": np.full((self.n_components, 1), self.columns[0].centre)}

    def log_density(self, params, rows):
        return np.nan_to_num(-rows.numbers.T / params["means"] - np.log(params["means"]))

    def statistics(self, params, rows, shares):
        return shares @ np.nan_to_num(rows.numbers), shares @ ~np.isnan(rows.numbers)

    def maximize(self, params, stats):
        return {"means": self.parameters["means"].impose(stats[0] / stats[1])}

    def gradient(self, params, stats):
        return {"means": stats[0] / params["means"] ** 2 - stats[1] / params["means"]}

    def sample(self, params, counts, rng, like=None):
        return rng.exponential(params["means"].repeat(counts, axis=0))


def test_one_component_is_scipys_estimate():
    params = em.Mixture(1, GUMBEL).fit(X).params_
    assert_allclose([params["loc"].item(), params["scale"].item()], stats.gumbel_r.fit(X), rtol=1e-5)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e7), (1e-4, -30)])
def test_a_density_at_awkward_units(unit, offset):
    plain, moved = (em.Mixture(2, GUMBEL, random_state=0).fit(data) for data in (X, X * unit + offset))
    assert moved.log_likelihood_ == pytest.approx(plain.log_likelihood_ - len(X) * np.log(unit), abs=1e-4)
    assert_allclose(moved.standard_errors()["loc"], plain.standard_errors()["loc"] * unit, rtol=0.01)


@pytest.mark.parametrize(("family", "name"), [(Rayleigh(), "scales"), (Waiting(), "means")])
def test_a_subclass_is_coherent_and_can_be_saved(family, name, tmp_path):
    check_family(family, {name: [1, 25]})
    model = em.Mixture(2, family, random_state=0).fit(np.abs(X))
    model.save(tmp_path / "model.json")
    assert em.load(tmp_path / "model.json", families=[family]).score(np.abs(X)) == model.score(np.abs(X))
    with pytest.raises(em.InputError, match="families="):
        em.load(tmp_path / "model.json")


def test_a_whole_family_matches_the_built_in_one():
    own, built_in = (em.Mixture(2, family, random_state=0).fit(X**2) for family in (Waiting(), "exponential"))
    assert_allclose(own.means_, built_in.means_, rtol=1e-5)


def test_unlike_densities_of_one_name_keep_their_own_supports():
    family = [em.Density(law.logpdf, {"scale": em.Positive()}) for law in (stats.expon, stats.norm)]
    start = {"weights": [0.5, 0.5], "logpdf_1.scale": 2, "logpdf_2.scale": 3}
    expected = np.log(stats.expon.pdf(X, scale=2) / 2 + stats.norm.pdf(X, scale=3) / 2)
    assert_allclose(evaluated(family, start, X).score_samples(X), expected[:, 0])


def test_the_suite_catches_a_biased_update():
    class Biased(Waiting):
        def maximize(self, params, stats):
            return {"means": stats[0] / (stats[1] + 5)}

    with pytest.raises(AssertionError):
        check_family(Biased(), {"means": [1, 25]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: em.Mixture(1, GUMBEL).fit(X).sample(), "cannot draw"),
        (lambda: em.Mixture(1, GUMBEL).fit([["<1"], ["2"], ["3"]]), "row 0"),
        (lambda: em.Density(gumbel_density, {"loc": 0.0}), "loc"),
        (lambda: em.Density(gumbel_density, ["loc"]), "parameters"),
        (lambda: em.Density(gumbel_density, {}), "parameters"),
        (lambda: em.Density(gumbel_density, {"mu": em.Real()}), "mu"),
        (lambda: em.Density("gumbel", {"loc": em.Real()}), "log_density"),
        (lambda: em.Mixture(1, em.Density(stats.expon.logpdf, {"scale": em.Positive()})).fit([[1], [-1]]), "row 1"),
    ],
)
def test_errors(call, message):
    with pytest.raises(em.InputError, match=message):
        call()
