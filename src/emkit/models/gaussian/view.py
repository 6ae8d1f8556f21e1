"""A fitted Gaussian mixture as users see it: with every column, even one that was left out."""

import numpy as np

from emkit.arrays import Array, Params
from emkit.models.factors import shapes as factor_shapes
from emkit.models.gaussian import shapes
from emkit.models.mixture.view import ClusteredView


class GaussianView(ClusteredView):
    def title(self) -> str:
        return f"Gaussian mixture: {self.size_in_words()}, with {self.structure({})}"

    def public(self, params: Params) -> Params:
        redundancy = self.encoding.redundancy
        if "loadings" in params:
            return super().public(factor_shapes.public(params, redundancy))
        covariances = redundancy.restore_covariances(params["covariances"])
        return super().public(params | {"means": redundancy.restore(params["means"]), "covariances": covariances})

    def shaped(self, values: Params) -> Params:
        redundancy = self.encoding.redundancy
        if "loadings" in values:
            return super().shaped(factor_shapes.shaped(values, redundancy))
        covariances = redundancy.placed(shapes.on_diagonal(values["covariances"]), np.nan)
        return super().shaped(
            values | {"means": redundancy.placed(values["means"], np.nan), "covariances": covariances}
        )

    def covariances(self) -> Array:
        """Of the columns that are kept: matrices, or their diagonals."""
        return factor_shapes.covariances(self.params) if "loadings" in self.params else self.params["covariances"]
