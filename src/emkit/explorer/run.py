"""Where a run stands. The page keeps this and sends it back, so that the server keeps nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Params
from emkit.engine import Problem
from emkit.errors import InputError
from emkit.explorer.sample import Sample
from emkit.families import Gaussian
from emkit.families.gaussian.moments import diagonals
from emkit.models.mixture.model import Mixture

MOST_COMPONENTS = 6
MOST_ITERATIONS = 3000
ASSIGNMENTS = ("soft", "hard", "kmeans")


@dataclass(frozen=True)
class Rules:
    k: int = 2
    assignment: str = "soft"
    accelerate: bool = False
    guard: bool = False

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Rules:
        """Only soft steps can be accelerated, and k-means has no variance to guard."""
        assignment = settings.choice("assignment", given["assignment"], ASSIGNMENTS)
        return cls(
            settings.whole("k", given["k"], 1, MOST_COMPONENTS),
            assignment,
            settings.switch("accelerate", given["accelerate"]) and assignment == "soft",
            settings.switch("guard", given["guard"]) and assignment != "kmeans",
        )


@lru_cache(maxsize=64)
def _model(sample: Sample, k: int, assignment: str, guard: bool) -> Mixture:
    """k-means is hard assignment with equal weights and one variance."""
    gaussian = Gaussian("EII" if assignment == "kmeans" else "full")
    family = gaussian.adapted(sample.rows, sample.columns, k, {} if guard else None)
    fixed = {"weights": np.full(k, 1 / k)} if assignment == "kmeans" else None
    return Mixture(family.bound(k, sample.columns), fixed=fixed, hard=assignment != "soft", n_jobs=1)


@dataclass(frozen=True)
class Setting:
    """Some rules on some rows."""

    sample: Sample
    rules: Rules

    @property
    def model(self) -> Mixture:
        return _model(self.sample, self.rules.k, self.rules.assignment, self.rules.guard)

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.model, self.sample.rows)

    def under(self, **changes: Any) -> Setting:
        return Setting(self.sample, replace(self.rules, **changes))

    def suited(self, given: Any) -> Params:
        """Parameters in this model's shapes, though they may have been made under another assignment."""
        k = self.rules.k
        d = len(self.sample.columns)
        params = {name: np.array(given[name], float) for name in ("weights", "means", "covariances")}
        wanted = self.model.parameters["covariances"].shape
        covariances = params["covariances"]
        if self.rules.assignment == "kmeans" and (covariances.shape != wanted or np.ptp(covariances) > 0):
            params["covariances"] = np.full(wanted, diagonals(covariances).mean())
        elif covariances.shape == (k, d) != wanted:
            params["covariances"] = covariances[:, :, None] * np.eye(d)
        params = self.model.space.read_valid(params, "the page's parameters")
        low, high = self.sample.ranges.T
        far = np.abs(params["means"] - low) > 10 * (high - low)
        if far.any() or not (diagonals(params["covariances"]) > 0).all():
            raise InputError("The variances must be positive, and the means near the data.")
        return self.model.space.impose(params) if self.rules.assignment == "kmeans" else params


@dataclass(frozen=True)
class Position:
    params: Params
    held: Params | None = None
    """Where the responsibilities were last worked out."""

    after: str = "start"
    """Or "e", "m" or "end"."""

    anchor: Params | None = None
    since: int = 0
    """A jump goes by the steps before it. They are taken again, from the `anchor` this many iterations back."""

    @classmethod
    def read(cls, given: Mapping[str, Any], setting: Setting) -> Position:
        params, held, anchor = (given[name] and setting.suited(given[name]) for name in ("params", "held", "anchor"))
        after = settings.choice("after", given["after"], ("start", "e", "m", "end"))
        since = settings.whole("since", given["since"], 0, MOST_ITERATIONS)
        return cls(setting.suited(params), held or None, after, anchor or None, since)
