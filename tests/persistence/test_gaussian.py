import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from oracles import blobs, log_likelihood

import emkit as em
from emkit.families.gaussian import STRUCTURES

SAVED = Path(__file__).parent / "saved"
X, Z = blobs(200, 3, 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def assert_round_trip(model, path, data=X):
    model.save(path)
    text, loaded = path.read_text(), em.load(path)
    assert type(loaded) is type(model)
    assert_equal(loaded.params_, model.params_)
    assert_array_equal(loaded.history_, model.history_)
    assert_array_equal(loaded.predict(data), model.predict(data))
    assert (loaded.score(data), loaded.n_parameters_) == (model.score(data), model.n_parameters_)
    assert str(loaded.summary()).split("Verdict")[0] == str(model.summary()).split("Verdict")[0]
    loaded.save(path)
    assert path.read_text() == text
    return loaded


@pytest.mark.parametrize(
    "settings",
    [
        *({"covariance_type": name} for name in ("full", "tied", "diag", "spherical", *STRUCTURES)),
        *({"noise": True}, {"prior": True}, {"prior": {"dof": 9, "scale": np.eye(3)}}, {"assignment": "hard"}),
        *({"reg_covar": 0.1, "tol": 1e-3}, {"start": Z}, {"means_init": X[:2]}, {"start": {"means": X[:2]}}),
        *({"fixed": {"means": [[0, np.nan, np.nan], [np.nan] * 3]}}, {"fixed": {"weights": np.array([0.5, np.nan])}}),
        *({"noise": True, "fixed": {"noise_weight": 0.1}}, {"random_state": np.random.default_rng(0)}),
        *({"n_components": np.int64(1)}, {"max_iter": 0}, {"n_jobs": 2, "warm_start": True}),
    ],
    ids=lambda settings: "-".join(value if isinstance(value, str) else name for name, value in settings.items()),
)
def test_every_option_survives(path, settings):
    model = em.GaussianMixture(**{"n_components": 2, "random_state": 0, "n_init": 2} | settings).fit(X)
    loaded = assert_round_trip(model, path)
    assert_array_equal(loaded.sample(5, 0)[0], model.sample(5, 0)[0])
    assert_array_equal(loaded.covariances_, model.covariances_)
    assert loaded.bic() == model.bic()
    assert loaded.attach(X).icl() == pytest.approx(model.icl())


@pytest.mark.parametrize(
    "settings",
    [{}, {"init": X[:2]}, {"init": lambda data, k, _: data[:k]}, {"fixed": {"means": [[0] * 3, [np.nan] * 3]}}],
)
def test_k_means_survives(path, settings):
    model = em.KMeans(2, random_state=0, **settings).fit(X)
    loaded = assert_round_trip(model, path)
    assert loaded.inertia_ == model.inertia_
    assert loaded.fit(X).converged_


@pytest.mark.parametrize("settings", [{}, {"covariance_type": "diag"}, {"prior": True, "noise": True}], ids=str)
def test_names_weights_labels_and_redundant_columns_survive(path, faithful, settings):
    frame = faithful.assign(site=7.0, seconds=60 * faithful["eruptions"])[["site", "eruptions", "seconds", "waiting"]]
    labels, weights = ["long", "short", *[None] * 270], np.tile([1, 2], 136)
    with pytest.warns(em.DataWarning):
        model = em.GaussianMixture(2, random_state=0, **settings).fit(frame, sample_weight=weights, labels=labels)
    loaded = assert_round_trip(model, path, frame.iloc[:, ::-1])
    assert (list(loaded.columns_left_out_), loaded.label_names_) == (["site", "seconds"], ["long", "short"])
    assert_equal(loaded.standard_errors(), model.standard_errors())
    with pytest.raises(em.InputError, match="not the data"):
        loaded.attach(frame)


def test_a_model_made_from_parameters_survives(path):
    model = em.GaussianMixture(2, random_state=0).fit(X).marginal([1])
    model.save(path)
    assert em.load(path).cdf(0.3) == model.cdf(0.3)


def test_files_of_format_1_stay_readable(faithful):
    mixture, k_means = em.load(SAVED / "gaussian_mixture_1.json"), em.load(SAVED / "k_means_1.json")
    assert mixture.score_samples(faithful).sum() == pytest.approx(log_likelihood(mixture.params_, faithful))
    assert mixture.log_likelihood_ == pytest.approx(-1130.26396)
    assert_allclose(faithful.groupby(k_means.predict(faithful)).mean(), k_means.cluster_centers_)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "not valid JSON"),
        (lambda text: "", "not valid JSON"),
        (lambda text: "[1, 2]", "not an emkit model"),
        (lambda text: text.replace("0.355", "0.356"), "checksum"),
        (lambda text: text.replace('"sha256"', '"sum"'), "'sha256' is missing"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "newer emkit"),
    ],
)
def test_a_spoilt_file_is_named(path, spoil, message):
    path.write_text(spoil((SAVED / "gaussian_mixture_1.json").read_text()))
    with pytest.raises(em.InputError, match=rf"model\.json.*{message}"):
        em.load(path)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("gaussian_mixture", lambda model: model.update(kind="Other"), "Other"),
        ("gaussian_mixture", lambda model: model["params"].update(weights=[0.9, 0.9]), "weights"),
        ("gaussian_mixture", lambda model: model["params"].update(covariances=[[[1, 2], [2, 1]]] * 2), "covariances"),
        ("gaussian_mixture", lambda model: model["params"].pop("means"), "'means' is missing"),
        ("gaussian_mixture", lambda model: model["settings"].update(colour="red"), "colour"),
        ("gaussian_mixture", lambda model: model.update(names=["a"]), "names"),
        ("k_means", lambda model: model.update(names=["a"]), "names"),
        ("k_means", lambda model: model["settings"].update(n_clusters=3), "means"),
    ],
)
def test_content_is_checked_even_under_a_right_checksum(path, name, change, message):
    document = json.loads((SAVED / f"{name}_1.json").read_text())
    change(document["model"])
    compact = json.dumps(document["model"], sort_keys=True, separators=(",", ":"))
    path.write_text(json.dumps(document | {"sha256": hashlib.sha256(compact.encode()).hexdigest()}))
    with pytest.raises(em.InputError, match=f"damaged.*{message}"):
        em.load(path)
