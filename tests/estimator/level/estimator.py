"""All that a new kind of model has to write beside its mathematics."""

from dataclasses import dataclass

from level.model import RandomWalk

from emkit.estimator import Estimator, ModelSpec


@dataclass(eq=False, repr=False)
class LocalLevel(Estimator):
    tied: bool = False
    """Whether the steps and the noise have one variance."""
    n_init: int = 1
    random_state: int | None = None

    spec = ModelSpec(name="LocalLevel", unit="sequence")

    def _build(self, encoding):
        return RandomWalk(self.tied)
