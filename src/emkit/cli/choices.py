"""From the text of the options to settings."""

import re
from typing import Any

from emkit.errors import InputError
from emkit.estimators import bayesian_mixture, settings
from emkit.estimators.factor_shapes import NOISE_OF_STRUCTURE
from emkit.estimators.persistence import estimator_class
from emkit.families import Binomial, StudentT, registry
from emkit.families.gaussian import STRUCTURES, Structure

_OF_TABLES = ("family", "interval", "covariance", "group")
_OPTIONS = {
    "mixture": (*_OF_TABLES, "gate", "ridge", "noise", "prior", "truncation", "factors"),
    "experts": ("family", "group", "formula", "gate", "shared", "ridge"),
    "hmm": (*_OF_TABLES, "formula", "shared", "ridge", "prior"),
    "bayesian": ("covariance",),
    "factors": ("method", "rotation"),
    "topics": ("method", "stop-words"),
    "kmeans": (),
}
_METHODS = {"factors": {"fa": "diagonal", "ppca": "isotropic"}, "topics": {"lda": "lda", "plsa": "plsa"}}
USUAL_K = {"experts": "1-5", "bayesian": "10", "factors": "1-5", "kmeans": "8"}


def checked(kind: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The model, and the options that were given, all of which it must take."""
    if kind not in _OPTIONS:
        raise InputError(f"--model takes {', '.join(_OPTIONS)}, not {kind!r}.")
    given = {name: value for name, value in options.items() if value}
    kind = "experts" if kind == "mixture" and "formula" in given else kind
    if kind == "experts" and "formula" not in given:
        raise InputError("--model experts needs a --formula, such as 'y ~ x'.")
    if "formula" in given and "covariance" in given:
        raise InputError("--covariance is not for a regression. For one variance, use --shared scales.")
    for name in given.keys() - _OPTIONS[kind]:
        others = " or ".join(other for other, taken in _OPTIONS.items() if name in taken)
        raise InputError(f"--{name} is for --model {others}, not for --model {kind}.")
    if "method" in given:
        settings.choice("--method", given["method"], _METHODS[kind])
    if "factors" in given and given.keys() & {"family", "gate", "truncation"}:
        raise InputError("--factors is for a Gaussian mixture, without --family, --gate or --truncation.")
    return kind, given


def estimator(kind: str, options: dict[str, Any], family: Any) -> Any:
    """For a table. Its weights always count rows."""
    if kind in ("bayesian", "kmeans"):
        return estimator_class("KMeans" if kind == "kmeans" else "BayesianGaussianMixture")()
    own = {name: value for name, value in options.items() if name not in (*_OF_TABLES, "method", "factors")}
    own |= {"weight_type": "frequency"} | ({"truncation": truncation(own["truncation"])} if "truncation" in own else {})
    if kind == "factors":
        return estimator_class("FactorAnalysis")(noise=_METHODS[kind][options.get("method", "fa")], **own)
    if kind == "mixture" and family == "gaussian" and not own.keys() & {"truncation", "gate", "ridge"}:
        return estimator_class("GaussianMixture")(n_factors=options.get("factors"), **own)
    return estimator_class({"mixture": "Mixture", "experts": "MixtureOfExperts", "hmm": "HMM"}[kind])(
        family=family, **own
    )


def covariance(kind: str, options: dict[str, Any]) -> str | None:
    """The structures to try. What "all" stands for depends on the model."""
    given = options.get("covariance")
    of_factors = NOISE_OF_STRUCTURE.keys()
    if given is None:
        return "factor" if "factors" in options else None
    if given.lower() == "all" and (kind == "bayesian" or "factors" in options):
        return ",".join(bayesian_mixture.STRUCTURES if kind == "bayesian" else of_factors)
    if ("factors" in options) != bool(of_factors & {name.strip() for name in given.split(",")}):
        raise InputError(f"--factors goes with --covariance {', '.join(of_factors)}, and those need it.")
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
