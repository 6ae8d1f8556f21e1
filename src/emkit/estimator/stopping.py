"""From an estimator's settings to those of the EM loop."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from emkit import persistence, progress, settings
from emkit.arrays import FilePath
from emkit.encoding import Observations
from emkit.engine import MAX_ITER, Iteration, Settings
from emkit.engine.checkpoint import Checkpoint
from emkit.errors import InputError
from emkit.families import registry

Callback = Callable[[Iteration], object]
_FREE_TO_CHANGE = ("max_iter", "n_jobs", "verbose", "verbose_interval", "device")


def loop_settings(known: Mapping[str, Any], callback: Callback | None = None) -> Settings:
    """A setting that the model does not have takes its usual default."""
    interval = settings.whole("verbose_interval", known.get("verbose_interval", 10), 1)

    def report(iteration: Iteration) -> object:
        if iteration.iteration % interval == 0:
            progress.say(f"Iteration {iteration.iteration}: objective {iteration.objective:.6f}")
        return callback and callback(iteration)

    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function or None, but is {callback!r}.")
    return Settings(
        settings.whole("max_iter", known.get("max_iter", MAX_ITER), 0),
        settings.amount_or_auto("tol", known.get("tol", "auto")),
        settings.switch("accelerate", known.get("accelerate", True)),
        report if known.get("verbose") else callback,
    )


def described(known: Mapping[str, Any]) -> dict[str, Any]:
    return {name: registry.described(value) if name == "family" else value for name, value in known.items()}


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
