"""PyTorch's tensors of every kind, wherever an array is taken. The device path is run on the CPU."""

import numpy as np
import pytest
from every_model import CLASSES, COUNTS, POINTS, made, outputs
from numpy.testing import assert_allclose

import emkit as em
from emkit.data.out_of_core.device import to_gpu
from emkit.tensors import is_on_device

torch = pytest.importorskip("torch")

X = np.round(POINTS.to_numpy() * 8) / 8  # Exact in bfloat16.
START = {"means": X[[0, 10]], "weights": np.array([0.5, 0.5])}
WEIGHTS = 1 + np.arange(120) % 3


class Image(torch.Tensor):
    pass


class OnAppleGPU(torch.Tensor):
    device = torch.device("mps")


class OnCUDA(torch.Tensor):
    """It says that it is on a GPU, and like one there, it is closed to NumPy."""

    device = torch.device("cuda")

    def __array__(self, *_, **__):
        raise TypeError("can't convert cuda:0 device type tensor to numpy.")


def floats(values):
    return torch.tensor(np.asarray(values), dtype=torch.float32)


FORMS = {
    "plain": floats,
    "gradients": lambda values: floats(values).requires_grad_(),
    "parameter": lambda values: torch.nn.Parameter(floats(values)),
    "bfloat16": lambda values: floats(values).bfloat16(),
    "subclass": lambda values: floats(values).as_subclass(Image),
    "mps": lambda values: floats(values).as_subclass(OnAppleGPU),
    "cuda": lambda values: floats(values).as_subclass(OnCUDA),
    "cuda-bfloat16-gradients": lambda values: floats(values).bfloat16().requires_grad_().as_subclass(OnCUDA),
}
every_form = pytest.mark.parametrize("form", FORMS)


def assert_same(model, other):
    for name, value in model.params_.items():
        assert_allclose(value, other.params_[name], rtol=1e-6, atol=1e-6)


@every_form
@pytest.mark.parametrize("kind", ["GaussianMixture", "KMeans"])
def test_as_rows_and_weights(form, kind):
    rows = FORMS[form](X)
    model = made(kind).fit(rows, sample_weight=FORMS[form](WEIGHTS))
    expected = made(kind).fit(X, sample_weight=WEIGHTS)
    assert_same(model, expected)
    found = outputs(model, rows)
    assert is_on_device(rows) == isinstance(found, torch.Tensor) == form.startswith("cuda")
    assert_allclose(found, outputs(expected, X), rtol=1e-5)
    assert model.score(rows) == pytest.approx(expected.score(X))


@every_form
def test_as_starts_and_other_settings(form, tmp_path):
    def fits(given):
        yield made("GaussianMixture", start={name: given(value) for name, value in START.items()}).fit(X)
        yield made("GaussianMixture", start=given(CLASSES)).fit(X, labels=given(CLASSES))
        yield made("GaussianMixture", means_init=given(X[[0, 10]]), precisions_init=given([np.eye(4)] * 2)).fit(X)
        yield made("GaussianMixture", fixed={"means": given(X[[0, 10]])}, prior={"mean": given(X[0])}).fit(X)
        yield made("BayesianGaussianMixture", mean_prior=given(X[0]), n_init=1).fit(X)
        yield made("KMeans", init=given(X[[0, 10]])).fit(X)
        yield made("HMM", initial=given([0.5, 0.5]), start={"means": given(X[[0, 10]])}).fit(X)

    for model, expected in zip(fits(FORMS[form]), fits(np.asarray), strict=True):
        assert_same(model, expected)
        model.save(tmp_path / "model.json")
        assert_same(em.load(tmp_path / "model.json"), expected)


@every_form
@pytest.mark.parametrize(("kind", "values"), [("GaussianMixture", X), ("TopicModel", COUNTS.to_numpy())])
def test_in_partial_fit(form, kind, values):
    def fitted(given):
        model = made(kind, n_init=1)
        for part in (slice(80), slice(80, None)):
            model.partial_fit(given(values[part]), sample_weight=given(WEIGHTS[part]))
        return model

    assert_same(fitted(FORMS[form]), fitted(np.asarray))


@pytest.mark.parametrize("form", ["gradients", "bfloat16", "mps"])
def test_models_without_a_device_path(form):
    given = FORMS[form]
    for kind, values in [("HMM", X), ("FactorAnalysis", X), ("TopicModel", COUNTS.to_numpy())]:
        assert_same(made(kind, n_init=1).fit(given(values)), made(kind, n_init=1).fit(values))
    assert_same(*(made("HMM", n_init=1).fit([own(X[:50]), own(X[50:])]) for own in (given, np.asarray)))
    assert_same(*(em.MixtureOfExperts(1).fit(own(X[:, 1:]), own(X[:, 0])) for own in (given, np.asarray)))
    assert_allclose(made("GaussianMixture").fit(X).impute(given(X)), X)


@pytest.mark.parametrize("values", [X[::-1], POINTS[list("dcba")], X.astype(">f8"), (X * 8 + 99).astype(np.uint16)])
def test_any_array_is_copied_to_a_device(values, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("emkit.fitting.device.to_gpu", lambda values, _: to_gpu(values, "cpu").as_subclass(OnCUDA))
    assert_same(made("GaussianMixture", device="cuda").fit(values), made("GaussianMixture").fit(values))


@pytest.mark.parametrize("spoil", [torch.Tensor.to_sparse, lambda own: own.to("meta"), lambda own: own * 1j])
def test_a_tensor_that_holds_no_table_is_refused(spoil):
    with pytest.raises(em.InputError, match="must be dense and hold real numbers"):
        made("GaussianMixture").fit(spoil(floats(X)))
