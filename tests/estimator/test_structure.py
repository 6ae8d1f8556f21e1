"""What keeps one way through the code."""

import inspect

import pytest

import emkit as em
from emkit.registry import MODELS


@pytest.mark.parametrize("kind", MODELS)
def test_an_estimator_has_few_classes_above_it(kind):
    assert sum(base.__module__.startswith("emkit") for base in getattr(em, kind).__mro__[1:]) <= 3


@pytest.mark.parametrize(("kind", "name"), [("KMeans", "standard_errors"), ("BayesianGaussianMixture", "bic")])
def test_what_a_model_lacks_is_absent_and_says_why(kind, name):
    assert not hasattr(getattr(em, kind)(), name)
    with pytest.raises(em.InferenceError, match="GaussianMixture"):
        getattr(getattr(em, kind)(), name)


def public_calls():
    for name in em.__all__:
        owner = getattr(em, name)
        if inspect.isfunction(owner):
            yield name, owner
        elif name in (*MODELS, "Fit", "Selection"):
            for method in dir(owner):
                call = getattr(owner, method, None)
                is_method = callable(call) and inspect.isroutine(call)
                if is_method and not method.startswith("_") and call.__module__.startswith("emkit"):
                    yield f"{name}.{method}", call


def test_public_calls_have_numpy_docstrings():
    for name, call in public_calls():
        signature = inspect.signature(call)
        assert "Parameters\n" in call.__doc__ or signature.parameters.keys() <= {"self"}, name
        assert "Returns\n" in call.__doc__ or "Raises\n" in call.__doc__ or signature.return_annotation is None, name
    for kind in MODELS:
        assert all(f"{part}\n" in getattr(em, kind).__doc__ for part in ("Parameters", "Attributes", "References"))
