"""Families by name, and as settings that can be saved."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

from emkit.errors import InputError
from emkit.families.categories import Bernoulli, Categorical, Multinomial
from emkit.families.columns import Columns
from emkit.families.counts import Binomial, NegativeBinomial, Poisson
from emkit.families.directions import VonMises, VonMisesFisher
from emkit.families.factors import Factors
from emkit.families.family import Family
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.adapted import AdaptedGaussian
from emkit.families.loglinear import Joint, Ordinal
from emkit.families.lognormal import Lognormal
from emkit.families.nested import Nested
from emkit.families.stack import Stack
from emkit.families.student import StudentT
from emkit.families.univariate.beta import Beta
from emkit.families.univariate.gamma import Gamma
from emkit.families.univariate.positive import Exponential, Weibull
from emkit.families.zero_inflated import ZeroInflated

_CONTINUOUS = (Gaussian, StudentT, Lognormal, Exponential, Gamma, Weibull, Beta, Factors, VonMises, VonMisesFisher)
_DISCRETE = (Poisson, NegativeBinomial, Bernoulli, Binomial, Categorical, Ordinal, Multinomial)
FAMILIES: dict[str, Any] = {family.name: family for family in _CONTINUOUS + _DISCRETE}
_SAVED = FAMILIES | {"columns": Columns, "stack": Stack, "nested": Nested, "zero_inflated": ZeroInflated}
_SAVED |= {"adapted_gaussian": AdaptedGaussian, "joint": Joint}
_ZERO_INFLATED = "zero_inflated_"


def named(family: Any) -> Family:
    if isinstance(family, Family):
        return family
    name = str(family).lower()
    if (inner := name.removeprefix(_ZERO_INFLATED)) not in FAMILIES:
        raise InputError(
            f"A family must be a Family or one of {list(FAMILIES)}, perhaps after {_ZERO_INFLATED!r}, "
            f"but is {family!r}."
        )
    return FAMILIES[name]() if inner == name else ZeroInflated(FAMILIES[inner]())


def described(value: Any) -> Any:
    """The value, with every family in it as its name and settings."""
    if isinstance(value, Family):
        name = next((name for name, kind in _SAVED.items() if type(value) is kind), None)
        return {"family": name or value.name, "own": name is None, "settings": described(value.settings())}
    if isinstance(value, Mapping):
        return {"pairs": [[described(key), described(item)] for key, item in value.items()]}
    if is_dataclass(value) and not isinstance(value, type):
        return described(asdict(value))
    return [described(item) for item in value] if isinstance(value, list | tuple) else value


def restored(saved: Any, own: Sequence[Family]) -> Any:
    """The reverse. A file holds no code, so the user's `own` families have to be given again."""
    if isinstance(saved, list):
        return [restored(item, own) for item in saved]
    if not isinstance(saved, dict):
        return saved
    if "pairs" in saved:
        return {tuple(key) if isinstance(key, list) else key: restored(item, own) for key, item in saved["pairs"]}
    settings = restored(saved["settings"], own)
    if not saved["own"]:
        return _SAVED[saved["family"]](**settings)
    for family in own:
        if family.name == saved["family"]:
            return family.with_settings(settings)
    raise MissingFamilyError(
        f"The model has a family of your own, {saved['family']!r}. Pass it as load(path, families=[...])."
    )


class MissingFamilyError(InputError):
    pass
