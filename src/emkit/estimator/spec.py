"""What a kind of model declares of itself. No code learns a model's kind in any other way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from emkit.errors import InputError
from emkit.estimator.view import View
from emkit.tensors import to_host


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    name: str
    """As in the registry and in model files."""
    unit: Literal["row", "sequence", "document"] = "row"
    """What its data are made of. A model of sequences takes `time` and --time."""
    objective: Literal["likelihood", "bound", "inertia"] = "likelihood"
    scores: str = "log-likelihood"
    """What its figure for a new row is, such as a lower bound."""
    takes: Sequence[str] = ()
    """The arguments of `fit` that it uses, of y, sample_weight, labels, groups and lengths."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """Why it does not take one of the others, why `select` cannot rank it, or why it cannot `stream`."""
    lacks: Mapping[str, str] = field(default_factory=dict)
    """The methods of its base class that have no meaning for it, each with the reason. It does not have them."""

    view: type[View] = View
    selection: type | None = None
    """A subclass of `ModelSelection`, if it has its own way to compare candidates."""
    device: str | None = None
    """The module with its `Passes` over rows on a GPU."""
    scikit_role: Literal["density", "regressor", "transformer", "clusterer"] = "density"
    scikit_tags: Sequence[str] = ()

    flags: Sequence[str] = ()
    """The options of `emkit fit` that it takes, beyond those that all models do."""
    methods: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The settings that each value of --method stands for."""
    usual_sizes: str | None = None
    """The default of -k. None if it has no `n_components`."""
    structures: Sequence[str] = ()
    """What --covariance all stands for, if not every structure."""

    def takes_flag(self, name: str) -> bool:
        return name in self.flags or (name == "time" and self.unit == "sequence")

    def accepted(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that were given. As in scikit-learn, a y that is not needed is ignored."""
        given = {role: to_host(value) for role, value in given.items() if value is not None}
        takes = [*self.takes, "time"] if self.unit == "sequence" else self.takes
        for role in given.keys() - {"y", *takes}:
            usual = f"{self.name} takes no {role}."
            if role == "lengths" and self.unit == "row":
                usual = f"lengths marks the sequences of an HMM; {self.name} takes rows as independent."
            if role == "time":
                usual = f"time orders the rows of a model of sequences, such as an HMM, and {self.name} is not one."
            raise InputError(self.refusals.get(role, usual))
        return {role: value for role, value in given.items() if role in takes}
