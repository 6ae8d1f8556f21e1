"""Standard errors of Gaussian mixtures: against references, across units, and between routes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emkit as em
from emkit.models.mixture.model import Mixture

CASES = [
    "faithful_waiting_E_k2",
    "faithful_waiting_V_k2",
    "faithful_VVV_k2",
    "faithful_EEE_k3",
    "diabetes_VVV_k3",
]
STRUCTURES = [
    "EII",
    "VII",
    "EEI",
    "VEI",
    "EVI",
    "VVI",
    "EEE",
    "VEE",
    "EVE",
    "VVE",
    "EEV",
    "VEV",
    "EVV",
    "VVV",
]
UNITS = [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e9)]


def assert_errors(found, expected, units=1.0, rtol=1e-3):
    factors = {"weights": 1, "means": units, "covariances": np.outer(units, units)}
    assert found.keys() == expected.keys()
    for name in expected:
        assert_allclose(found[name] / factors[name], expected[name], rtol=rtol, err_msg=name)


@pytest.mark.parametrize(("scale", "offset"), [*UNITS, ([1e-6, 1e6, 1], 0)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_reference_errors_by_every_route_and_in_any_units(reference, name, scale, offset):
    case, rows = reference.case(name), reference.frame(name).to_numpy(float)
    units, best = np.resize(scale, rows.shape[1]), case["parameters"]
    start = best | {
        "means": best["means"] * units + offset,
        "covariances": best["covariances"] * np.outer(units, units),
    }
    model = em.GaussianMixture(case["model"]["k"], covariance_type=case["model"]["covariance"], start=start)
    model.fit(rows * units + offset)
    assert model.diagnose().verdict == "maximum"
    for route in ("auto", "oakes", "sem", "hessian"):
        assert_errors(model.standard_errors(route), case["standard_errors"], units)


def two_clusters():
    rng = np.random.default_rng(0)
    shape = np.array([[1, 0.5, 0], [0, 0.7, 0.2], [0, 0, 0.4]])
    return np.r_[rng.normal(size=(120, 3)) @ shape, rng.normal(size=(180, 3)) @ shape.T * 1.3 + [3, 2, 1]]


def fit_two(rows, **options):
    return em.GaussianMixture(2, start=np.arange(300) // 120 > 0, **options).fit(rows)


@pytest.mark.parametrize("code", STRUCTURES)
def test_routes_and_units_agree_for_every_structure(code):
    model = fit_two(two_clusters(), covariance_type=code)
    errors = model.standard_errors()
    assert np.isfinite(errors["means"]).all()
    for route in ("oakes", "hessian"):
        assert_errors(model.standard_errors(route), errors, rtol=1e-4)
    if model._fitted.model.exact_m_step:
        assert_errors(model.standard_errors("sem"), errors, rtol=1e-4)
    else:
        with pytest.raises(em.InferenceError, match="exact M-step"):
            model.standard_errors("sem")
    for scale, offset in UNITS[1:]:
        moved = fit_two(scale * two_clusters() + offset, covariance_type=code)
        assert_errors(moved.standard_errors(), errors, scale)


@pytest.mark.parametrize(
    "options",
    [
        {"prior": True},
        {"fixed": {"weights": [0.4, 0.6]}},
        {"fixed": {"means": [[0, np.nan, np.nan], [np.nan] * 3]}},
        {"fixed": {"covariances": [np.eye(3), np.full((3, 3), np.nan)]}},
    ],
    ids=["prior", "weights", "mean", "covariance"],
)
def test_routes_agree_under_a_prior_or_fixed_values(options):
    model = fit_two(two_clusters(), **options)
    errors = model.standard_errors()
    for route in ("oakes", "hessian"):
        assert_errors(model.standard_errors(route), errors, rtol=1e-4)
    for name, error in errors.items():
        assert (np.isnan(error) == np.isfinite(options.get("fixed", {}).get(name, np.nan))).all()
    assert ("fixed" in str(model.summary())) == ("fixed" in options)


def test_errors_of_104_parameters_take_no_e_step_but_the_check_of_the_data(monkeypatch):
    rng, calls, e_step = np.random.default_rng(0), [], Mixture.e_step
    labels = rng.integers(5, size=100_000)
    monkeypatch.setattr(Mixture, "e_step", lambda *arguments: calls.append(1) or e_step(*arguments))
    model = em.GaussianMixture(5, start=labels).fit(rng.normal(4 * np.eye(5)[labels]))
    calls.clear()
    errors = model.standard_errors()
    assert model.n_parameters_ == 104
    assert len(calls) == 1
    assert_allclose(errors["means"], 20_000**-0.5, rtol=0.1)


def test_whole_weights_equal_repeated_rows(faithful):
    weights = np.random.default_rng(0).integers(1, 4, len(faithful))
    weighted = em.GaussianMixture(2, random_state=0).fit(faithful, sample_weight=weights)
    repeated = em.GaussianMixture(2, random_state=0).fit(np.repeat(faithful, weights, axis=0))
    for method in ("auto", "louis", "sandwich"):
        assert_errors(weighted.standard_errors(method), repeated.standard_errors(method), rtol=1e-5)


def test_other_weights_need_their_kind_declared():
    rng = np.random.default_rng(0)
    values, weights = rng.exponential(size=(200, 1)), rng.uniform(0.5, 9, 200)
    with pytest.raises(em.InferenceError, match="weight_type"):
        em.GaussianMixture(1).fit(values, sample_weight=weights).standard_errors()
    survey = em.GaussianMixture(1, weight_type="sampling").fit(values, sample_weight=weights)
    linearised = np.linalg.norm(weights * (values[:, 0] - survey.means_.item())) / weights.sum()
    assert_allclose(survey.standard_errors()["means"], linearised, rtol=1e-5)


def test_sandwich_errors_of_a_wrong_model():
    values = np.random.default_rng(0).exponential(size=(400, 1))
    errors = em.GaussianMixture(1).fit(values).standard_errors("sandwich")
    assert_allclose(errors["means"], values.std() / 20, rtol=1e-5)
    assert_allclose(errors["covariances"], np.std((values - values.mean()) ** 2) / 20, rtol=1e-5)


@pytest.mark.parametrize(("method", "like"), [("bootstrap", "sandwich"), ("parametric_bootstrap", "auto")])
def test_bootstrap_errors_are_near_the_asymptotic_ones(faithful, method, like):
    model = em.GaussianMixture(2, random_state=0).fit(faithful)
    assert_errors(model.standard_errors(method, random_state=0), model.standard_errors(like), rtol=0.2)


def test_resampled_components_are_matched_to_those_of_the_fit(faithful):
    model = em.GaussianMixture(2, random_state=0).fit(faithful)
    swapped = {name: value[::-1].copy() for name, value in model.params_.items()}
    assert_allclose(model._fitted.model.align(swapped, model.params_)["means"], model.means_)


def test_a_loaded_model_keeps_its_errors_and_needs_the_data_for_more(faithful, tmp_path):
    model = em.GaussianMixture(2, random_state=0).fit(faithful)
    model.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    assert_errors(loaded.standard_errors(), model.standard_errors(), rtol=1e-12)
    with pytest.raises(em.InferenceError, match="attach"):
        loaded.information()
    with pytest.raises(em.InputError, match="not the data"):
        loaded.attach(faithful[:100])
    assert_allclose(loaded.attach(faithful).information().rate, model.information().rate)


def test_hard_assignment_has_no_errors(faithful):
    with pytest.raises(em.InferenceError, match="Hard assignment"):
        em.GaussianMixture(2, assignment="hard", random_state=0).fit(faithful).standard_errors()


def test_the_summary_shows_the_errors_as_text_and_as_html(faithful):
    model = em.GaussianMixture(2, random_state=0).fit(faithful.rename(columns={"waiting": "<b>"}))
    summary, error = model.summary(), f"{model.standard_errors()['means'][0, 1]:.4f}"
    assert error in next(line for line in str(summary).splitlines() if line.startswith("means[0, <b>]"))
    assert f"<td>{error}</td>" in summary._repr_html_()
    assert "<b>" not in summary._repr_html_()
