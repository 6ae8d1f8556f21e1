"""The default criterion: BIC, corrected for few rows."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import emkit as em
from emkit.families.gaussian import STRUCTURES

MODEL = em.GaussianMixture(random_state=0)
GRID = {"n_components": range(1, 10), "covariance_type": STRUCTURES}


def correction(X, k, structure):
    row = em.select(MODEL, X, n_components=[k], covariance_type=[structure], noise=[False]).rows_[0]
    return row["auto"] - row["bic"]


@pytest.mark.parametrize(("k", "structure"), [(1, "diag"), (1, "spherical"), (2, "tied"), (2, "full")])
def test_the_correction_is_the_optimism_that_a_simulation_finds(k, structure):
    """Groups so far apart that their rows are known, and too few rows for any rebate."""
    rng = np.random.default_rng(0)
    m = 10
    d = 2
    draws = rng.normal(size=(400_000, k, m, d))
    means = draws.mean(axis=2)
    centred = draws - means[:, :, None]
    covariances = centred.mT @ centred / m
    if structure == "tied":
        covariances[:] = covariances.mean(axis=1, keepdims=True)
    elif structure != "full":
        variances = covariances.diagonal(axis1=2, axis2=3)[..., None]
        covariances = np.eye(d) * (variances if structure == "diag" else variances.mean(axis=2, keepdims=True))
    precisions = np.linalg.inv(covariances)
    on_new_rows = precisions.trace(axis1=2, axis2=3) + np.einsum("sci,scij,scj->sc", means, precisions, means)
    optimism = m * (on_new_rows - d).sum(axis=1).mean()
    X = (draws[0] + 30 * np.arange(k)[:, None, None]).reshape(-1, d)
    size = em.GaussianMixture(k, covariance_type=structure).fit(X).n_parameters_ - (k - 1)
    assert correction(X, k, structure) == pytest.approx(optimism - 2 * size, rel=0.03)


def test_with_many_rows_only_the_rebate_is_left():
    X = np.random.default_rng(0).normal(size=(20_000, 2)) + 9 * (np.arange(20_000)[:, None] % 2)
    assert correction(X, 2, "tied") == pytest.approx(0, abs=0.01)
    assert correction(X, 2, "full") == pytest.approx(-3 * np.log(2), abs=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_few_rows_of_one_gaussian_get_one_component(seed):
    rng = np.random.default_rng(seed)
    d = 3 + seed
    X = rng.normal(size=(30, d)) @ rng.normal(size=(d, d)) * 10 ** rng.uniform(-2, 2, d)
    assert em.select(MODEL, X, **GRID).best_params_["n_components"] == 1


def test_a_common_factor_is_not_taken_for_groups():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, 10)) + rng.normal(size=(25, 1))
    grid = {"n_components": [1, 2, 3], "covariance_type": ["EII", "EEI", "VVV"]}
    assert em.select(MODEL, X, criterion="bic", **grid).best_params_["n_components"] > 1
    selection = em.select(MODEL, X, **grid)
    assert selection.best_params_["n_components"] == 1
    assert "plain BIC (criterion 'bic') prefers k = " in " ".join(str(selection.best_estimator_.summary()).split())


@pytest.mark.parametrize(("k", "d"), [(2, 2), (2, 4), (3, 3)])
def test_small_groups_are_still_found(k, d):
    X = np.random.default_rng(1).normal(size=(20 * k, d)) + 5 / np.sqrt(2) * np.eye(k, d).repeat(20, axis=0)
    assert em.select(MODEL, X, **GRID).best_params_["n_components"] == k


def test_plain_bic_is_plain_and_fits_every_candidate():
    X = np.random.default_rng(0).normal(size=(200, 2))
    selection = em.select(MODEL, X, n_components=range(1, 4), covariance_type=STRUCTURES, criterion="bic")
    assert not selection.table_.left_out.str.startswith("not fitted").any()
    spherical = multivariate_normal(X.mean(axis=0), X.var(axis=0).mean()).logpdf(X).sum()
    assert selection.best_score_ == pytest.approx(-2 * spherical + 3 * np.log(200))
    assert "auto" not in selection.table_


def test_other_models_of_few_rows_get_one_component():
    sizes = {"n_components": range(1, 5)}
    chosen = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(25, 3))
        chosen += [
            em.select(em.HMM(random_state=0), x, **sizes),
            em.select(em.MixtureOfExperts(random_state=0), x, x.sum(axis=1) + rng.normal(size=25), **sizes),
            em.select(em.Mixture(family="bernoulli", random_state=0), rng.integers(2, size=(25, 8)), **sizes),
        ]
    assert [selection.best_params_["n_components"] for selection in chosen] == [1] * 12


@pytest.mark.parametrize("name", ["trees", "usarrests", "iris"])
def test_the_choice_holds_on_new_rows_of_real_tables(reference, name):
    import right_answer

    assert float(right_answer.held_out(name)[1]) > (0.7 if name == "iris" else -1.5)
