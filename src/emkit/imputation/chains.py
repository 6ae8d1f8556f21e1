"""From a table's variables to one set of draws for their gaps.

A chain first draws every gap under a joint normal model, which is all that Gaussian columns need. Any others then take
turns with those, each under its own regression on the rest. The joint start puts the turns near their limit, which
they could be slow to reach where closely related columns are missing together.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from emkit.arrays import Array
from emkit.imputation.normal import JointNormal
from emkit.imputation.variables import CONDITIONALS, Variable

_TURNS = 4


class Sampler:
    def __init__(self, variables: Sequence[Variable], n_jobs: int | None) -> None:
        blocks = [variable.standardised(variable.values) for variable in variables]
        spans = [slice(*ends) for ends in pairwise(accumulate((block.shape[1] for block in blocks), initial=0))]
        self.incomplete = [(own, span) for own, span in zip(variables, spans, strict=True) if len(own.gaps)]
        self.joint = JointNormal(np.ascontiguousarray(np.hstack(blocks)), n_jobs)
        self.gaussian_gaps = self.joint.unknown.copy()
        self.regressed = [(own, span) for own, span in self.incomplete if own.family in CONDITIONALS]
        for _, span in self.regressed:
            self.gaussian_gaps[:, span] = False

    def draw(self, rng: np.random.Generator) -> dict[int, Array]:
        """By position in the table, the values for each column's gaps."""
        Z = self.joint.completed(rng)
        drawn = self._take_turns(Z, rng)
        for variable, span in self.incomplete:
            if variable.position not in drawn:
                drawn[variable.position] = variable.in_support(variable.unstandardised(Z[variable.gaps, span.start]))
        return drawn

    def _take_turns(self, Z: Array, rng: np.random.Generator) -> dict[int, Array]:
        drawn: dict[int, Array] = {}
        models = [
            CONDITIONALS[own.family](own.values[own.known], Z.shape[1] - (span.stop - span.start), rng)
            for own, span in self.regressed
        ]
        for _ in range(_TURNS if len(self.incomplete) > 1 else 1):
            for (variable, span), model in zip(self.regressed, models, strict=True):
                others = np.delete(Z, span, axis=1)
                model.fit(others.take(variable.known, axis=0))
                drawn[variable.position] = variable.in_support(model.draw(others[variable.gaps]))
                Z[variable.gaps, span] = variable.standardised(drawn[variable.position])
            if models and self.gaussian_gaps.any():
                self.joint.redraw(Z, self.gaussian_gaps, rng)
        return drawn
