"""The work of `emkit predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from emkit.cli.reading import read
from emkit.cli.terminal import Terminal
from emkit.data.files import TableFile
from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators import persistence
from emkit.estimators.gaussian_mixture import GaussianMixture
from emkit.estimators.kmeans import KMeans
from emkit.estimators.mixture import Mixture


def load(path: Path) -> Any:
    return persistence.load(path, [GaussianMixture, KMeans, Mixture])


def matching_columns(model: Any, source: TableFile, terminal: Terminal) -> Table:
    """By name, or in the file's order for a model that was fitted to an array."""
    if hasattr(model, "feature_names_in_"):
        names = model.feature_names_in_.tolist()
        return read(source, names, as_text=getattr(model, "levels_", ()))
    used, _ = source.measurements()
    if len(used) != model.n_features_in_:
        raise InputError(
            f"The model has {model.n_features_in_} columns without names, but {source.path} has {len(used)}: {used}."
        )
    terminal.say(f"The model's columns have no names. Using, in this order: {', '.join(used)}")
    return replace(source.table(used), names=None)
