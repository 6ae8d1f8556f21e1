import json
from pathlib import Path

import numpy as np
import pytest
from damage import DAMAGES, ORIGINALS, allocating_at_most, damaged, loads_or_is_refused, original, write
from every_model import POINTS, fitted, outputs
from hypothesis import given, settings

import emkit as em
from emkit.persistence.files import LARGEST_FILE
from emkit.registry import MODELS

TESTS = Path(__file__).parents[1]
FIXTURES = sorted(TESTS.glob("persistence/saved/*.json"))


def changed(name, changes):
    model = damaged(original(name)[0], [])
    for place, value in changes.items():
        *above, last = (int(key) if key.isdecimal() else key for key in place.split("."))
        owner = model
        for key in above:
            owner = owner[key]
        owner[last] = value
    return model


def test_every_kind_has_a_file_that_later_releases_must_open():
    assert {json.loads(path.read_text())["model"]["kind"] for path in FIXTURES} == set(MODELS)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_a_kept_file_opens_and_saves_again(path, tmp_path):
    saved, model = json.loads(path.read_text())["model"], em.load(path)
    assert type(model).__name__ == saved["kind"]
    assert str(model.summary())
    model.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text())["model"]["params"] == saved["params"]


@pytest.mark.parametrize("kind", MODELS)
def test_the_page_names_every_key(kind):
    page, model = (TESTS.parent / "docs" / "model-files.md").read_text(encoding="utf-8"), original(kind)[0]
    assert [key for key in (kind, *model, *model["record"]) if f"`{key}`" not in page] == []


@pytest.mark.parametrize("name", ORIGINALS)
def test_damage_gives_a_usable_model_or_a_refusal(name, tmp_path):
    model, X = original(name)
    assert loads_or_is_refused(tmp_path / "model.json", model, X)

    @settings(max_examples=15, derandomize=True, deadline=None, database=None)
    @given(DAMAGES)
    def check(damages):
        loads_or_is_refused(tmp_path / "model.json", damaged(model, damages), X)

    check()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("GaussianMixture", {"record": 0}),
        ("GaussianMixture", {"record.n": 0}),
        ("GaussianMixture", {"record.finding": []}),
        ("GaussianMixture", {"record.errors.values": {}}),
        ("GaussianMixture", {"record.errors.values.weights.0": -1}),
        ("GaussianMixture", {"settings.n_components": 10_000}),
        ("Mixture", {"schema.sources.0.trials_at": 1.0}),
        ("KMeans", {"names.0": []}),
        ("KMeans", {"settings.n_components": 10_000}),
        ("splines", {"design.gate.learned.codings": [1]}),
        ("array with noise", {"n_features": 10**9}),
        ("nested", {"family.settings.pairs.1.1": 10**9}),
        ("TopicModel", {"settings.n_components": 2000}),
    ],
)
def test_damage_that_is_refused(name, changes, tmp_path):
    path = write(tmp_path / "model.json", changed(name, changes))
    with allocating_at_most(10e6), pytest.raises(em.InputError, match="is damaged"):
        em.load(path)


@pytest.mark.parametrize("n_columns", [100, 1000])
def test_a_small_file_cannot_claim_large_covariances(n_columns, tmp_path):
    model, at = original("GaussianMixture")[0], list(range(n_columns))
    claims = {
        "settings.n_components": 10**8 // n_columns**2,
        "names": None,
        "n_features": n_columns,
        "columns": model["columns"][:1] * n_columns,
        "schema.sources": [model["schema"]["sources"][0] | {"position": j} for j in at],
        "redundancy.kept": at,
        "params.weights": [1e-4] * 10_000,
    }
    path = write(tmp_path / "model.json", changed("GaussianMixture", claims))
    with allocating_at_most(30e6), pytest.raises(em.InputError, match="is damaged"):
        em.load(path)


@pytest.mark.parametrize("depth", [65, 500, 100_000])
def test_deep_nesting(depth, tmp_path):
    (path := tmp_path / "model.json").write_text("[" * depth + "]" * depth)
    with pytest.raises(em.InputError, match="more than 64 levels"):
        em.load(path)


def test_a_huge_file_is_not_read(tmp_path):
    with (path := tmp_path / "model.json").open("wb") as file:
        file.truncate(LARGEST_FILE + 1)
    with allocating_at_most(1e6), pytest.raises(em.InputError, match="1,073,741,825 bytes"):
        em.load(path)


@pytest.mark.parametrize("kind", ["GaussianMixture", "KMeans"])
def test_a_model_from_a_gpu_needs_none(kind, tmp_path):
    model = em.load(write(tmp_path / "model.json", changed(kind, {"settings.device": "cuda:1"})))
    assert model.device == "cuda:1"
    np.testing.assert_array_equal(outputs(model, POINTS), outputs(fitted(kind), POINTS))
    assert model.score(POINTS) == fitted(kind).score(POINTS)


@pytest.mark.parametrize("name", ["online mixture", "online topics"])
def test_an_online_fit_is_saved_and_goes_on(name, tmp_path):
    model, X = ORIGINALS[name]()
    assert model.stop_reason_ is em.StopReason.ONLINE
    model.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    np.testing.assert_array_equal(outputs(loaded, X), outputs(model, X))
    assert loaded.partial_fit(X).score(X) > model.score(X)
