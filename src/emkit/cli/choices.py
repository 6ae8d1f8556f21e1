"""From the text of the options to settings."""

import re
from typing import Any

from emkit.errors import InputError
from emkit.families import Binomial, StudentT, registry
from emkit.families.gaussian import STRUCTURES, Structure

_OPTIONS = {
    "mixture": ("gate", "ridge", "noise", "prior", "truncation"),
    "experts": ("formula", "gate", "shared", "ridge"),
    "hmm": ("formula", "shared", "ridge", "prior"),
}


def kind_of(kind: str, options: dict[str, Any]) -> str:
    return "experts" if kind == "mixture" and options.get("formula") else kind


def settings(kind: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, all of which the model must take."""
    if kind not in _OPTIONS:
        raise InputError(f"--model takes {', '.join(_OPTIONS)}, not {kind!r}.")
    given = {name: value for name, value in options.items() if value}
    if kind == "experts" and "formula" not in given:
        raise InputError("--model experts needs a --formula, such as 'y ~ x'.")
    for name in given.keys() - _OPTIONS[kind := kind_of(kind, given)]:
        others = " or ".join(other for other, taken in _OPTIONS.items() if name in taken)
        raise InputError(f"--{name} is for --model {others}, not for --model {kind}.")
    return given


def candidates(components: str | None, covariance: str | None, all_structures: bool) -> dict[str, Any]:
    if re.fullmatch(r"\d{1,9}(x\d{1,9})+", components or "") and covariance is None:
        return {"n_components": [tuple(map(int, str(components).split("x")))]}
    span = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", components or "1-9")
    if span is None or not 1 <= int(span[1]) <= int(span[2] or span[1]):
        raise InputError(f"-k takes a number such as 3, or a range such as 1-9, not {components!r}.")
    grid: dict[str, Any] = {"n_components": range(int(span[1]), int(span[2] or span[1]) + 1)}
    if covariance is None and not all_structures:
        return grid
    covariance = covariance or ("all" if span[2] else "full")
    names = STRUCTURES if covariance.lower() == "all" else [name.strip() for name in covariance.split(",")]
    for name in names:
        Structure.named(name, "--covariance")
    return grid | {"covariance_type": names}


def pair(text: str, option: str, example: str) -> list[str]:
    if len(parts := [part.strip() for part in text.split(",")]) != 2:
        raise InputError(f"{option} takes two values such as {example}, not {text!r}.")
    return parts


def truncation(text: str | None) -> list[str | None] | None:
    return None if text is None else [end or None for end in pair(text, "--truncation", "0,10 or 0,")]


def family(text: str | None) -> Any:
    """Such as "poisson", "auto", "age=gaussian,boys=binomial:children", "t:4" or "exponential+gaussian"."""
    if text is None or text.strip().lower() in ("gaussian", "auto"):
        return "gaussian" if text is None else text.strip().lower()
    if "=" not in text:
        return _one_family(text)
    items = [item.rpartition("=") for item in text.split(",")]
    if not all(name.strip() for name, _, _ in items):
        raise InputError(f"--family takes one family, or one for each column as in a=poisson,b=gaussian, not {text!r}.")
    names = [name.strip() for name, _, _ in items]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"--family names the column {twice[0]!r} twice.")
    return {name.strip(): _one_family(own) for name, _, own in items}


def _one_family(text: str) -> Any:
    if "+" in text:
        return [_one_family(member) for member in text.split("+")]
    name, _, detail = (part.strip() for part in text.partition(":"))
    if name.lower() == "binomial":
        if not detail:
            raise InputError("In --family, give the trials: binomial:10, or binomial:COLUMN.")
        return Binomial(int(detail) if detail.isdecimal() else detail)
    if name.lower() == "t" and detail:
        return StudentT(float(detail) if re.fullmatch(r"\d+\.?\d*", detail) else detail)
    registry.named(text.strip())
    return name.lower()
