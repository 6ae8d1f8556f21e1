"""Models as versioned JSON. Loading reads numbers and names, and never runs code."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from emkit import registry
from emkit.arrays import FilePath
from emkit.data.disk.atomic import replacing, require_replaceable
from emkit.errors import InputError
from emkit.families import Family
from emkit.families.registry import MissingFamilyError
from emkit.tensors import to_host

FORMAT = "emkit-model"
VERSION = 3
LARGEST_FILE = 1 << 30
DEEPEST = 64
_SIGNS_OF_DAMAGE = KeyError, IndexError, AttributeError, TypeError, ValueError, OverflowError, RecursionError


def plain(value: Any) -> Any:
    """The value in JSON's own types, with null for a number that is not finite."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, list | tuple | range | Set):
        return [plain(item) for item in (sorted(value, key=str) if isinstance(value, Set) else value)]
    if hasattr(value, "left") and hasattr(value, "right"):  # A category such as pandas.cut makes.
        return str(value)
    if hasattr(value, "__array__"):
        array = np.asarray(to_host(value))
        return array.tolist() if array.dtype.kind in "fiub" and np.isfinite(array).all() else plain(array.tolist())
    return None  # Such as a random generator, which a fitted model no longer needs.


def _checksum(model: Any) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def require_target(path: FilePath) -> None:
    require_replaceable(Path(path), "an emkit model", lambda head: f'"{FORMAT}"'.encode() in head)


def write(path: FilePath, model: Mapping[str, Any]) -> None:
    require_target(path)
    content = plain(model)
    text = json.dumps({"format": FORMAT, "version": VERSION, "sha256": _checksum(content), "model": content})
    if len(text) >= LARGEST_FILE:
        raise InputError(f"The model would take {len(text):,} bytes; a model file may have {LARGEST_FILE:,}.")
    with replacing(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def _is_too_deep(document: Any) -> bool:
    level: list[Any] = [[document]]
    for _ in range(DEEPEST + 1):
        contents = (own.values() if isinstance(own, dict) else own for own in level)
        level = [item for items in contents for item in items if isinstance(item, (list, dict))]
    return bool(level)


def _parsed(path: FilePath) -> Any:
    try:
        with open(path, "rb") as file:  # A pipe or a device has no size to check.
            text = file.read() if Path(path).is_file() else file.read(LARGEST_FILE)
        if not _is_too_deep(document := json.loads(text)):
            return document
    except ValueError as problem:
        raise InputError(f"{path} is damaged, or is not an emkit model: it is not valid JSON ({problem}).") from None
    except RecursionError:
        pass
    raise InputError(f"{path} is damaged: it is nested more than {DEEPEST} levels deep, which is the limit.")


def load(
    path: FilePath, class_of: Callable[[str], Any] = registry.estimator_class, families: Sequence[Family] = ()
) -> Any:
    if (size := Path(path).stat().st_size) > LARGEST_FILE:
        raise InputError(f"{path} has {size:,} bytes; a model file may have {LARGEST_FILE:,}.")
    document = _parsed(path)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'{path} is not an emkit model: it has no "format": "{FORMAT}".')
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path} was saved by a newer emkit, in format version {version}; this one reads up to {VERSION}. "
            "Upgrade emkit."
        )
    try:
        if version not in range(1, VERSION + 1) or document["sha256"] != _checksum(document["model"]):
            raise InputError("its content does not match its checksum or its version")
        kind = document["model"]["kind"]
        if kind not in registry.MODELS:
            raise InputError(f"it holds a {kind!r}, which this emkit does not know; a newer one may")
        return class_of(kind)._from_saved(_migrated(document["model"], version), families)
    except MissingFamilyError:
        raise
    except _SIGNS_OF_DAMAGE as problem:
        detail = f"{problem} is missing" if isinstance(problem, KeyError) else str(problem).rstrip(".")
        raise InputError(f"{path} is damaged: {detail}.") from None


def _migrated(model: dict[str, Any], version: Any) -> dict[str, Any]:
    """Version 1 had no covariates, and groups only for an HMM. All that version 3 added has a default."""
    return {"design": None, "grouped": False, "group": None} | model if version == 1 else model
