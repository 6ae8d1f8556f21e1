"""Model files that are damaged in their structure, under a checksum that is right."""

import contextlib
import copy
import hashlib
import json
import tracemalloc
import warnings
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from every_model import COUNTS, LINES, MIXED, PLAIN, POINTS, fitted, made
from hypothesis import strategies as st

import emkit as em

VALUES = [
    *(None, True, False, 0, 1, -1, 2, 3, 500, 10_000, 10**9, 10**30, 10**400, 0.5, 1.0, -1e308, 1e308, 1e-320),
    *("", "a", "auto", "full", "cuda", "gaussian", "categorical", "estimate", "b ~ a * a", "\ud800"),
    *([], [[]], [None], [0], [1, 0], ["a", "a"], [[1.0]], [10**9, 10**9], {}, {"a": 1}, {"pairs": []}),
]
CHANGES = ("replace", "replace", "replace", "remove", "repeat", "wrap", "graft")
DAMAGES = st.lists(
    st.tuples(st.integers(0, 9999), st.sampled_from(CHANGES), st.integers(0, 9999)), min_size=1, max_size=3
)


def _in_batches(model, X):
    for _ in range(3):
        model.partial_fit(X.iloc[:40] if not hasattr(model, "params_") else X.iloc[40:50])
    return model


def _fit(kind, X, settings, **given):
    return lambda: (made(kind, n_init=1, **settings).fit(X, **given), X)


ORIGINALS = {kind: lambda kind=kind: (fitted(kind), PLAIN[kind][1]) for kind in PLAIN} | {
    "array with noise": _fit("GaussianMixture", MIXED[["a", "b", "same"]].to_numpy(), {"noise": True, "device": "cpu"}),
    "mixed table": _fit("Mixture", MIXED, {"family": {"a": "t", "n": "poisson", "kind": "categorical"}, "gate": "~ b"}),
    "splines": _fit("MixtureOfExperts", LINES, {"formula": "b ~ poly(a, 2)", "gate": "~ bs(a, df=3)"}),
    "nested": _fit("HMM", MIXED[["a", "b", "unit"]], {"n_mix": 2}, groups="unit"),
    "plsa": _fit("TopicModel", COUNTS, {"method": "plsa"}),
    "k-means with a device": _fit("KMeans", POINTS, {"device": "cpu"}),
    "online mixture": lambda: (_in_batches(made("GaussianMixture"), POINTS), POINTS),
    "online topics": lambda: (_in_batches(made("TopicModel"), COUNTS), COUNTS),
}


@cache
def original(name):
    """The content of its file, and data that suit it."""
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        model, X = ORIGINALS[name]()
        model.save(path := Path(folder, "model.json"))
        _use(em.load(path), X, path)  # Imports and compilation are then out of the way.
        return json.loads(path.read_text())["model"], X


def write(path, model):
    checksum = hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    path.write_text(json.dumps({"format": "emkit-model", "version": 2, "sha256": checksum, "model": model}))
    return path


def _places(owner):
    """Of a list only the first two items, so that the numbers do not outweigh the structure."""
    for key in list(owner) if isinstance(owner, dict) else range(min(len(owner), 2)):
        yield owner, key
        if isinstance(owner[key], dict | list):
            yield from _places(owner[key])


def damaged(model, damages):
    model = copy.deepcopy(model)
    for where, change, which in damages:
        places = list(_places(model))
        (owner, key), (donor, donated) = places[where % len(places)], places[which % len(places)]
        if change == "remove":
            del owner[key]
        elif change == "repeat" and isinstance(owner[key], list | str):
            owner[key] = owner[key] * 2
        elif change == "wrap":
            owner[key] = [owner[key]]
        else:
            owner[key] = copy.deepcopy(donor[donated] if change == "graft" else VALUES[which % len(VALUES)])
    return model


def _use(model, X, path):
    assert model.params_
    calls = [lambda: str(model.summary()), lambda: str(model.diagnose()), lambda: model.save(path)]
    calls += [lambda name=name: getattr(model, name)(X) for name in ("predict", "score") if hasattr(model, name)]
    calls += [getattr(model, name) for name in ("bic", "standard_errors") if hasattr(model, name)]
    if hasattr(model, "sample"):
        calls.append(lambda: model.sample(X if hasattr(model, "gate_probabilities") else 2))
    for call in calls:
        with contextlib.suppress(em.InputError, em.InferenceError):
            call()


@contextlib.contextmanager
def allocating_at_most(n_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] <= n_bytes
    finally:
        tracemalloc.stop()


def loads_or_is_refused(path, model, X):
    """Whether it loaded. If so, each use gives a result or one of emkit's own errors."""
    write(path, model)
    with warnings.catch_warnings(action="ignore"):
        with allocating_at_most(30e6):
            try:
                loaded = em.load(path)
            except em.InputError:
                loaded = None
        if loaded is not None:
            _use(loaded, X, path)
    return loaded is not None
