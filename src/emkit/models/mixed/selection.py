"""Choosing among mixed models."""

import math

from emkit.models.components.selection import ComponentSelection
from emkit.selection.model_selection import Candidate, ModelSelection


class MixedSelection(ComponentSelection):
    def _criterion(self) -> str:
        return ModelSelection._criterion(self)

    def _figures(self, candidate: Candidate) -> dict[str, float]:
        """Candidates with other groups have other numbers of subjects. Then the n of BIC is the visits, for all."""
        figures = super()._figures(candidate)
        groupings = {frozenset(own.estimator._parsed([]).groupings) for own in self.candidates}
        if len(groupings) == 1:
            return figures
        result = candidate.fitted.result
        extra = figures["n_parameters"] * math.log(result.n / result.n_of_bic)
        return figures | {name: figures[name] + extra for name in ("bic", "icl", "caic")} | {"sabic": math.nan}
