"""From the text of the options to settings."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from emkit import settings
from emkit.data.formulas.random_terms import has_random_terms
from emkit.errors import InputError
from emkit.estimator import Estimator, ModelSpec
from emkit.families import Binomial, StudentT, registry
from emkit.families.gaussian import STRUCTURES, Structure
from emkit.models.factors.shapes import NOISE_OF_STRUCTURE
from emkit.registry import MODELS, commands, estimator_class


def _kinds(command: str) -> Iterator[type[Estimator]]:
    return (estimator_class(name) for name, kind in MODELS.items() if kind.command == command)


def checked(command: str, options: dict[str, Any]) -> tuple[type[Estimator], dict[str, Any]]:
    """The model, and the options that were given, all of which it takes."""
    if command not in commands():
        raise InputError(f"--model takes {', '.join(commands())}, not {command!r}.")
    given = {name: value for name, value in options.items() if value}
    if command == "mixture" and "formula" in given:
        command = "mixed" if has_random_terms(given["formula"]) else "experts"
    if command == "mixed" and "formula" not in given:
        raise InputError("--model mixed needs a --formula, such as 'y ~ t + (1 + t | id)'.")
    if command == "experts" and "formula" not in given:
        raise InputError("--model experts needs a --formula, such as 'y ~ x'.")
    if "drop-incomplete" in given and not given.keys() & {"formula", "gate", "transition-formula"}:
        raise InputError("--drop-incomplete is for --formula or --gate. Other gaps are part of the likelihood.")
    if "ar-form" in given and "ar-order" not in given:
        raise InputError("--ar-form needs an --ar-order.")
    if "misclassification" in given and command == "hmm":
        given.setdefault("family", "categorical")
    if "cure" in given and "formula" not in given:
        raise InputError("--cure needs a --formula, such as 'Surv(time, event) ~ x'.")
    if "formula" in given and "covariance" in given:
        raise InputError("--covariance is not for a regression. For one variance, use --shared scales.")
    if command == "mixture" and "factors" not in given and given.get("family", "").strip().lower() == "gaussian":
        del given["family"]
    for kind in _kinds(command):
        if all(map(kind.spec.takes_flag, given)):
            if "method" in given:
                settings.choice("--method", given["method"], kind.spec.methods)
            return kind, given
    for name in given:
        takers = [other for other in commands() if any(kind.spec.takes_flag(name) for kind in _kinds(other))]
        if command not in takers:
            raise InputError(f"--{name} is for --model {' or '.join(takers)}, not for --model {command}.")
    raise InputError("--factors is for a Gaussian mixture, without --family, --gate or --truncation.")


def estimator(kind: type[Estimator], options: dict[str, Any], **others: Any) -> Estimator:
    """With those of the options and the `others` that are among its settings."""
    asked = {name.replace("-", "_"): value for name, value in options.items()} | others
    asked |= {"n_factors": options.get("factors")}
    asked |= {
        "missing": "drop" if options.get("drop-incomplete") else "raise",
        "n_nodes": options.get("nodes", "auto"),
        "direct_effects": options.get("direct-effect"),
        "truncation": truncation(options.get("truncation")),
        **kind.spec.methods.get(options.get("method", ""), {}),
    }
    asked |= {"hidden": _widths(options["hidden"])} if "hidden" in options else {}
    asked |= {name: _pairs_of_states(options[name], name) for name in ("moves", "misclassification") if name in options}
    asked |= {"initial": _initial(options["initial"])} if "initial" in options else {}
    default = kind()
    return default._with(**{name: asked[name] for name in default.get_params() if name in asked})


def _widths(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"none|\d{1,9}(,\d{1,9})*", text.lower().replace(" ", "")):
        raise InputError(f"--hidden takes the widths of layers, such as 64,64, or none, not {text!r}.")
    return tuple(map(int, re.findall(r"\d+", text)))


def _pairs_of_states(text: str, option: str) -> list[list[str]]:
    items = [] if text.strip().lower() == "none" else text.split(",")
    pairs = [[state.strip() for state in item.split(":")] for item in items]
    if any(len(own) != 2 for own in pairs):
        raise InputError(f"--{option} takes pairs of states such as 0:1,1:2, or none, not {text!r}.")
    return pairs


def _initial(text: str) -> str | list[float]:
    """A word, or probabilities."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        return text.strip().lower()


def covariance(spec: ModelSpec, options: dict[str, Any]) -> str | None:
    """The structures to try. What "all" stands for depends on the model."""
    given = options.get("covariance")
    of_factors = NOISE_OF_STRUCTURE.keys()
    if given is None:
        return "factor" if "factors" in options else None
    if given.lower() == "all" and (spec.structures or "factors" in options):
        return ",".join(spec.structures or of_factors)
    if ("factors" in options) != bool(of_factors & {name.strip() for name in given.split(",")}):
        raise InputError(f"--factors goes with --covariance {', '.join(of_factors)}, and those need it.")
    return given


def candidates(components: str | None, covariance: str | None, all_structures: bool) -> dict[str, Any]:
    if components is None:
        return {}
    if re.fullmatch(r"\d{1,9}(x\d{1,9})+", components) and covariance is None:
        return {"n_components": [tuple(map(int, components.split("x")))]}
    span = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", components)
    if span is None or not 1 <= int(span[1]) <= int(span[2] or span[1]):
        raise InputError(f"-k takes a number such as 3, or a range such as 1-9, not {components!r}.")
    grid: dict[str, Any] = {"n_components": range(int(span[1]), int(span[2] or span[1]) + 1)}
    if covariance is None and not all_structures:
        return grid
    covariance = covariance or ("all" if span[2] else "full")
    names = STRUCTURES if covariance.lower() == "all" else [name.strip() for name in covariance.split(",")]
    for name in set(names) - NOISE_OF_STRUCTURE.keys():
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
    given = by_column(text.split(","), "--family", "a=poisson,b=gaussian")
    return {name: _one_family(own) for name, own in given.items()}


def by_column(items: Sequence[str], option: str, example: str) -> dict[str, str]:
    """From items such as "a=poisson"."""
    found: dict[str, str] = {}
    for item in items:
        name, _, value = (part.strip() for part in item.rpartition("="))
        if not name:
            raise InputError(f"{option} takes one for each column, as in {example}, not {item!r}.")
        if name in found:
            raise InputError(f"{option} names the column {name!r} twice.")
        found[name] = value
    return found


def _one_family(text: str) -> Any:
    if "+" in text:
        return [_one_family(member) for member in text.split("+")]
    name, _, detail = (part.strip() for part in text.partition(":"))
    if name.lower() == "binomial" and detail:
        return Binomial(int(detail) if detail.isdecimal() else detail)
    if name.lower() == "t" and detail:
        return StudentT(float(detail) if re.fullmatch(r"\d+\.?\d*", detail) else detail)
    registry.named(text.strip())
    return name.lower()
