"""The work of `emkit predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from emkit.arrays import Array
from emkit.cli.reading import read, read_groups
from emkit.cli.terminal import Terminal
from emkit.data.files import TableFile
from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators import persistence
from emkit.estimators.gaussian_mixture import GaussianMixture
from emkit.estimators.hmm import HMM
from emkit.estimators.kmeans import KMeans
from emkit.estimators.mixture import Mixture


def load(path: Path) -> Any:
    return persistence.load(path, [GaussianMixture, HMM, KMeans, Mixture])


def matching_columns(model: Any, source: TableFile, group: str | None, terminal: Terminal) -> Table:
    """By name, or in the file's order for a model that was fitted to an array."""
    if hasattr(model, "feature_names_in_"):
        names = model.feature_names_in_.tolist()
        return read(source, names, as_text=getattr(model, "levels_", ()))
    used = [name for name in source.measurements()[0] if name not in source.resolve([group] if group else [])]
    if len(used) != model.n_features_in_:
        raise InputError(
            f"The model has {model.n_features_in_} columns without names, but {source.path} has {len(used)}: {used}."
        )
    terminal.say(f"The model's columns have no names. Using, in this order: {', '.join(used)}")
    return replace(source.table(used), names=None)


def groups(model: Any, source: TableFile, group: str | None, terminal: Terminal) -> Array | None:
    """By the column that is named, or else by the one that the fit used, if the file has it."""
    if not isinstance(model, HMM):
        if group is not None:
            raise InputError("--group is for a hidden Markov model, and this is none.")
        return None
    remembered = model._fitted.group
    present = remembered and remembered.casefold() in (name.casefold() for name in source.names)
    if remembered and not present and group is None:
        terminal.say(f"{source.path} has no column {remembered!r}, so its rows are taken as one sequence.")
    return read_groups(source, group or (remembered if present else None))
