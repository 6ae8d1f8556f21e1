"""From an estimator's settings to those of the EM loop."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Protocol, runtime_checkable

import numpy as np

from emkit import persistence, settings
from emkit.arrays import FilePath, Params
from emkit.encoding import Observations
from emkit.engine import MAX_ITER, Iteration, Settings
from emkit.engine.checkpoint import Checkpoint
from emkit.errors import InputError
from emkit.families import registry

Callback = Callable[[Iteration], object]
_FREE_TO_CHANGE = ("max_iter", "n_jobs", "verbose", "verbose_interval", "device")


def loop_settings(known: Mapping[str, Any], callback: Callback | None = None) -> Settings:
    """A setting that the model does not have takes its usual default."""
    settings.whole("verbose_interval", known.get("verbose_interval", 1), 1)
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function or None, but is {callback!r}.")
    return Settings(
        settings.whole("max_iter", known.get("max_iter", MAX_ITER), 0),
        settings.amount_or_auto("tol", known.get("tol", "auto")),
        settings.switch("accelerate", known.get("accelerate", True)),
        callback,
    )


def narrated(rules: Settings, known: Mapping[str, Any], in_words: Callable[[Iteration], str]) -> Settings:
    """As in scikit-learn, to standard output: every `verbose_interval` iterations, or each if there is none."""
    interval = known.get("verbose_interval", 1)
    print("Fitting.", flush=True)

    def report(iteration: Iteration) -> object:
        if iteration.iteration % interval == 0:
            print(f"Iteration {iteration.iteration}, {in_words(iteration)}", flush=True)
        return rules.callback and rules.callback(iteration)

    return replace(rules, callback=report)


@runtime_checkable
class Background(Protocol):
    """A fitted model that can be the `prior` of another."""

    def _as_prior(self) -> Params: ...


def described(known: Mapping[str, Any]) -> dict[str, Any]:
    own = {name: registry.described(value) if name == "family" else value for name, value in known.items()}
    return own | {name: value._as_prior() for name, value in own.items() if isinstance(value, Background)}


def resumable(
    rules: Settings, path: FilePath | None, kind: str, known: Mapping[str, Any], observed: Observations
) -> tuple[Settings, np.random.Generator]:
    """The settings with any checkpoint, and the generator of the search."""
    rng = settings.generator(random_state := known.get("random_state"))
    if path is None:
        return rules, rng
    seed = int(random_state if isinstance(random_state, Integral) else rng.integers(2**63))
    binding = {name: value for name, value in described(known).items() if name not in _FREE_TO_CHANGE}
    checkpoint = Checkpoint(path, {"the model": kind} | persistence.plain(binding | observed.identity), seed)
    return replace(rules, checkpoint=checkpoint), np.random.default_rng(checkpoint.seed)
