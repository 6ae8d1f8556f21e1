"""What all ready-made estimators share: their settings, their results by name, and saving."""

import inspect
import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from numbers import Integral
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.containers import as_table
from emkit.data.table import Table
from emkit.engine.checkpoint import Checkpoint
from emkit.engine.loop import Iteration, Settings
from emkit.engine.stopping import LastGainRule, StopReason
from emkit.errors import DataWarning, InputError, NoFitError
from emkit.estimators import persistence, settings
from emkit.estimators.inferences import Inferences
from emkit.estimators.record import Record, warn
from emkit.families import registry
from emkit.families.family import Family
from emkit.parameters import Space

FilePath = str | os.PathLike[str]
_FREE_TO_CHANGE = ("max_iter", "n_jobs", "verbose", "verbose_interval", "device")


@dataclass
class Fitted:
    """Everything that a fit leaves behind. It is set in one assignment, so a failed fit changes nothing."""

    model: Any
    params: Params
    names: list[str] | None
    n_features: int
    settings: dict[str, Any]
    """As they were at the fit."""
    record: Record | None = None
    """None for a model that was made from parameters."""
    online: Any = field(default=None, kw_only=True)
    """What `partial_fit` goes on from."""


@cache
def _setting_names(kind: type) -> list[str]:
    return list(inspect.signature(kind).parameters)


def _described(known: Mapping[str, Any]) -> dict[str, Any]:
    return {name: registry.described(value) if name == "family" else value for name, value in known.items()}


class Estimator(Inferences):
    max_iter: int
    tol: float | str
    verbose: int
    random_state: Any
    _state: Fitted

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _setting_names(type(self))}

    def _with(self, **changes: Any) -> Self:
        """An unfitted copy with some other settings."""
        known = self.get_params(deep=False)
        if unknown := sorted(set(changes) - set(known)):
            raise InputError(f"{type(self).__name__} has no setting {unknown[0]!r}; it has {list(known)}.")
        return type(self)(**known | changes)

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    @property
    def _fitted(self) -> Any:
        if "_state" not in vars(self):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    @property
    def _record(self) -> Record:
        if self._fitted.record is None:
            raise NoFitError("This model was made from parameters, and has not been fitted to any data.")
        return self._fitted.record

    @property
    def _estimate(self) -> tuple[Space, Params]:
        return self._fitted.model.space, self._fitted.params

    def _loop_settings(
        self, accelerate: bool, callback: Callable[[Iteration], object] | None, interval: int = 10
    ) -> Settings:
        def report(iteration: Iteration) -> object:
            if iteration.iteration % interval == 0:
                print(f"Iteration {iteration.iteration}: objective {iteration.objective:.6f}", file=sys.stderr)
            return callback and callback(iteration)

        if callback is not None and not callable(callback):
            raise InputError(f"callback must be a function or None, but is {callback!r}.")
        max_iter = settings.whole("max_iter", self.max_iter, 0)
        tol = settings.amount_or_auto("tol", self.tol)
        return Settings(
            max_iter, tol, accelerate, report if self.verbose else callback, LastGainRule(tol) if tol else None
        )

    def _resumable(self, rules: Settings, path: FilePath | None, **data: Any) -> tuple[Settings, np.random.Generator]:
        """The loop's settings, and the generator of the search. `data` are some facts that tell these from others."""
        rng = settings.generator(self.random_state)
        known = self.get_params(deep=False)
        if path is None:
            return rules, rng
        seed = int(self.random_state if isinstance(self.random_state, Integral) else rng.integers(2**63))
        known = {name: value for name, value in _described(known).items() if name not in _FREE_TO_CHANGE}
        identity = {"the model": type(self).__name__} | persistence.plain(known | data)
        checkpoint = Checkpoint(path, identity, seed)
        return replace(rules, checkpoint=checkpoint), np.random.default_rng(checkpoint.seed)

    def _warn(self) -> None:
        for note in self._record.notes:
            warn(note, DataWarning)
        self._record.warn(self._loop_settings(False, None).stops_on_purpose(self.stop_reason_))

    def _generator(self, random_state: Any) -> np.random.Generator:
        """Without a seed of its own, each call goes on with the model's, and so draws afresh."""
        if random_state is None and "_sampler" not in vars(self):
            self._sampler = settings.generator(self.random_state)
        return self._sampler if random_state is None else settings.generator(random_state)

    def _table(self, X: Any) -> Table:
        """New data, with its columns matched to those of the fit."""
        return self._matched(X, self._fitted.names, self._fitted.n_features)

    def _matched(self, X: Any, names: Sequence[str] | None, n_features: int) -> Table:
        table = as_table(X, names)
        if (found := table.values.shape[1]) != n_features:
            raise InputError(
                f"X has {found} features, but {type(self).__name__} is expecting {n_features} features as input."
            )
        return table

    @property
    def params_(self) -> Params:
        """A dict of the estimates, in the shapes that `start` and `fixed` take."""
        return self._public(self._fitted.params)

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, as AIC and BIC count them."""
        return self._size

    @property
    def n_features_in_(self) -> int:
        return int(self._fitted.n_features)

    @property
    def feature_names_in_(self) -> Array:
        if self._fitted.names is None:
            raise AttributeError("The data of the fit had no column names.")
        return np.array(self._fitted.names, dtype=object)

    @property
    def log_likelihood_(self) -> float:
        """The total over all observations at `params_`, with every constant, and without any prior."""
        if self._record.variational:
            raise NoFitError("A variational fit has a lower_bound_, and no log-likelihood.")
        self._record.require_whole_pass()
        return self._record.log_likelihood

    @property
    def history_(self) -> Array:
        """The objective at the start of the final run and after each of its iterations."""
        return self._record.history.copy()

    @property
    def stop_reason_(self) -> StopReason:
        """Why the final run ended."""
        return self._record.stop_reason

    @property
    def converged_(self) -> bool:
        """Whether the iterations reached their limit. `diagnose` says what kind of point that is."""
        return self._record.stop_reason is StopReason.CONVERGED

    @property
    def n_iter_(self) -> int:
        """The iterations of the final run."""
        return len(self._record.history) - 1

    @property
    def n_passes_(self) -> int:
        """Passes over the data, including those of the search."""
        return self._record.n_passes

    @property
    def n_starts_(self) -> int:
        """How many starts and moves the search tried."""
        return self._record.n_starts

    @property
    def n_best_(self) -> int:
        """How many of them reached the optimum that was returned."""
        return self._record.n_best

    @abstractmethod
    def _describe(self) -> dict[str, Any]:
        """The fitted state in numbers and names, apart from its settings and its record."""

    @abstractmethod
    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> Fitted:
        """The reverse of `_describe`, which checks all that it reads."""

    def write_predictions(self, X: Any, path: FilePath, *, groups: Any = None) -> None:
        """Write each row's component and probabilities as CSV or Parquet, a batch at a time.

        X is a `scan`, whose own columns are written too, or a Dask collection.
        """
        from emkit.estimators import predictions

        predictions.write(self, X, path, groups)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `emkit.load`. The file holds none of the data."""
        fitted = self._fitted
        record = fitted.record and persistence.describe_record(fitted.record)
        kind = next(cls.__name__ for cls in type(self).__mro__ if cls.__module__.startswith("emkit."))
        known = _described(fitted.settings)
        persistence.write(path, {"kind": kind, "settings": known, **self._describe(), "record": record})

    @classmethod
    def _from_saved(cls, saved: Mapping[str, Any], own: Sequence[Family]) -> Self:
        known = dict(saved["settings"])
        estimator = cls(**known | ({"family": registry.restored(known["family"], own)} if "family" in known else {}))
        fitted = estimator._restore(saved, own)
        if saved["record"] is not None:
            fitted.record = persistence.restore_record(saved["record"], fitted.model.space, fitted.params)
        estimator._state = fitted
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, like a saved file, leaves the data behind."""
        state = dict(vars(self))
        if "_state" in state and self._state.record is not None:
            state["_state"] = replace(self._state, record=self._state.record.detached())
            state["_state"].online = self._state.online and replace(self._state.online, kept=None)
        return state
