"""The array API path. array-api-strict's second device cannot be read by NumPy, just as a GPU cannot."""

import tracemalloc
from contextlib import contextmanager

import array_api_strict as xp
import numpy as np
import pytest
from oracles import same_partition
from streamed import assert_alike, frame
from wide_data import many_groups

import emkit as em
from emkit.data.out_of_core import device

DEVICE = xp.Device("device1")
TABLE = frame()
X, WEIGHTS = TABLE[["u", "v", "size"]].to_numpy() + 1e5, TABLE["w"].to_numpy(float)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(device, "_BLOCK_CELLS", 1)
    monkeypatch.setattr("emkit.fitting.device.sample_size", lambda n_columns: 500)


def put(values):
    return xp.asarray(values, device=DEVICE)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("structure", ["full", "tied", "diag", "spherical", "VEV"])
def test_gaussian_steps_are_those_in_memory(structure, weights):
    estimator = em.GaussianMixture(2, covariance_type=structure, random_state=0, max_iter=2, tol=0)
    estimator = estimator._with(start=estimator.fit(X).params_, max_iter=6, accelerate=False)
    expected = estimator._with().fit(X, sample_weight=weights)
    found = estimator.fit(put(X), sample_weight=None if weights is None else put(weights))
    assert_alike(found.params_, expected.params_)
    np.testing.assert_allclose(found.history_, expected.history_, rtol=1e-10)
    for name in ("predict", "predict_proba", "score_samples"):
        result = getattr(found, name)(put(X))
        assert result.device == DEVICE
        np.testing.assert_allclose(device.to_host(result), getattr(expected, name)(X), atol=1e-8)
    assert found.score(put(X)) == pytest.approx(expected.score(X))


@pytest.mark.parametrize("apart", [0.4, 300])
@pytest.mark.parametrize("structure", ["diag", "spherical"])
def test_many_components_of_many_columns_take_the_same_steps_in_little_memory(structure, apart):
    rows, labels = many_groups(2100, apart=apart)
    estimator = em.GaussianMixture(32, covariance_type=structure, max_iter=2, tol=0, accelerate=False)
    estimator = estimator._with(start=estimator._with(start=labels, max_iter=0).fit(rows).params_)
    expected = estimator._with().fit(rows)
    found = estimator.fit(on_device := put(rows))
    np.testing.assert_allclose(found.means_, expected.means_, rtol=1e-12, atol=1e-9)
    np.testing.assert_allclose(found.covariances_, expected.covariances_, rtol=1e-9)
    np.testing.assert_allclose(found.history_, expected.history_, rtol=1e-10)
    tracemalloc.start()
    probabilities = found.predict_proba(on_device)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1024 * 32 * 48 * 8 / 2  # Half of one block's deviations from every mean.
    np.testing.assert_allclose(device.to_host(probabilities), expected.predict_proba(rows), atol=1e-9)


@pytest.mark.parametrize("model", [em.KMeans(32), em.GaussianMixture(32, covariance_type="diag")], ids=repr)
def test_a_large_codebook_is_found(model, monkeypatch):
    monkeypatch.setattr("emkit.fitting.device.sample_size", lambda n_columns: 2800)
    rows, labels = many_groups(4000)
    found = model._with(random_state=0).fit(on_device := put(rows.astype(np.float32)))
    assert found.n_starts_ == 1
    assert same_partition(device.to_host(found.predict(on_device)), labels)


def test_a_default_fit_of_float32_with_a_constant_column_and_its_errors():
    values = np.c_[TABLE[["u", "v"]], np.ones(len(X))].astype(np.float32)
    with pytest.warns(em.DataWarning):
        found, expected = (em.GaussianMixture(2, random_state=0).fit(own) for own in (put(values), values))
    assert found.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-5)
    assert_alike(found.standard_errors(), expected.standard_errors(), 1e-4)


def test_k_means():
    found, expected = (em.KMeans(3, start={"means": X[[0, 1500, 2900]]}).fit(own) for own in (put(X), X))
    assert found.inertia_ == pytest.approx(expected.inertia_, rel=1e-10)
    assert found.labels_.device == DEVICE
    np.testing.assert_array_equal(device.to_host(found.labels_), expected.labels_)
    np.testing.assert_allclose(device.to_host(found.transform(put(X))), expected.transform(X), atol=1e-8)
    assert found.score(put(X)) == pytest.approx(-expected.inertia_)


def test_only_a_sample_of_the_rows_leaves_the_device(monkeypatch):
    sizes, original = [], device.to_host
    for module in ("emkit.data.out_of_core.device", "emkit.fitting.device"):
        monkeypatch.setattr(f"{module}.to_host", lambda array: sizes.append(array.size) or original(array))
    em.GaussianMixture(2, random_state=0).fit(put(X)).standard_errors()
    assert sum(size for size in sizes if size > 100) < 520 * 3


def test_device_copies_an_array_over(monkeypatch):
    monkeypatch.setattr("emkit.fitting.device.to_gpu", lambda values, name: put(values))
    found, expected = (
        em.GaussianMixture(2, random_state=0, device=own).fit(TABLE[["u", "v"]]) for own in ("cuda", None)
    )
    assert found.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-5)
    assert list(found.feature_names_in_) == ["u", "v"]


@pytest.mark.parametrize(
    ("estimator", "values", "message"),
    [
        (em.GaussianMixture(2), np.where(np.arange(3000)[:, None] == 2000, np.nan, X), "row 2000, column 0"),
        (em.GaussianMixture(2, noise=True), X, "without noise"),
        (em.GaussianMixture(2, device="tpu"), X, "device must be"),
        (em.HMM(2), X, "does not run on a device"),
    ],
)
def test_refusals(estimator, values, message):
    with pytest.raises(em.InputError, match=message):
        estimator.fit(put(values))


def test_the_memory_of_a_pass_does_not_grow_with_the_rows():
    def peak(n_rows):
        values = np.random.default_rng(0).normal(size=(n_rows, 48))
        start = {"weights": np.full(4, 1 / 4), "means": values[:4], "covariances": np.tile(np.eye(48), (4, 1, 1))}
        peaks = []

        def measure(_):
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.start()

        try:
            em.GaussianMixture(4, start=start, accelerate=False, tol=0, max_iter=3).fit(put(values), callback=measure)
        finally:
            tracemalloc.stop()
        return peaks[-1]

    # The sums of 40 more blocks would be 3 MB.
    assert abs(peak(44 * 1024) - peak(4 * 1024)) < 300_000


def test_all_work_is_done_with_the_rows_device_as_the_current_one(monkeypatch):
    """As CuPy needs it on a second GPU."""
    rows = put(np.c_[X, np.ones(len(X))])
    depth = []
    made_inside = []
    new = type(rows)._new

    @contextmanager
    def selected(self):
        depth.append(self)
        yield
        depth.pop()

    def watched(*given, **named):
        made_inside.append(bool(depth))
        return new(*given, **named)

    monkeypatch.setattr(device.DeviceRows, "selected", selected)
    monkeypatch.setattr(type(rows), "_new", staticmethod(watched))
    with pytest.warns(em.DataWarning):
        model = em.GaussianMixture(2, n_init=1, random_state=0).fit(rows, sample_weight=WEIGHTS)
    model.predict_proba(rows)
    model.icl()
    em.KMeans(2, n_init=1, random_state=0).fit(rows).transform(rows)
    assert set(made_inside) == {True}
