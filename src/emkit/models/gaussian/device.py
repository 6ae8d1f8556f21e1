"""A Gaussian mixture's passes over rows that stay on a device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.encoding import Encoding
from emkit.errors import InputError
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.moments import Moments
from emkit.fitting.device import DevicePasses, Resident
from emkit.kernels import portable
from emkit.models.mixture.model import Mixture, MixtureStats


class Passes(DevicePasses):
    def __init__(self, model: Mixture, resident: Resident, encoding: Encoding) -> None:
        if not isinstance(model.family, Gaussian) or not model.independent or model.noisy:
            raise InputError("On a device, emkit fits k-means and Gaussian mixtures, without noise, factors or groups.")
        super().__init__(model, resident, encoding)

    def cells_per_row(self, d: int) -> int:
        return self.model.n_components * d

    def _gaussians(self, params: Params) -> list[Any]:
        roots = self.model.family.roots(params)
        whitening = np.linalg.inv(roots).mT if roots.ndim == 3 else 1 / roots[:, None]
        peaks = self.model.family.peaks(params) + self.model.log_weights(params)
        return list(map(self.rows.put, (params["means"], whitening, peaks)))

    def e_step(self, params: Params) -> tuple[MixtureStats, float]:
        xp = self.xp
        gaussians = self._gaussians(params)

        def of_block(X: Any, weights: Any) -> tuple[Any, ...]:
            joint, deviations = portable.log_joint(xp, X, *gaussians)
            responsibilities, log_densities = portable.posterior(xp, joint, self.model.hard)
            moments = portable.moments(
                xp, deviations, responsibilities * weights, self.model.family.structure.correlated
            )
            return xp.sum(log_densities * weights), *moments

        found, counts, sums, squares = self.totals(of_block)
        if self.penalties:
            found = found - self.penalties[1]
        if squares.ndim == 3:
            squares = (squares + squares.mT) / 2
        return MixtureStats(counts, Moments(params["means"], counts, sums, squares, counts), counts), float(found)

    def of_block(self, params: Params, method: str) -> Callable[[Any], Any]:
        gaussians = self._gaussians(params)

        def of_block(X: Any) -> Any:
            joint = portable.log_joint(self.xp, X, *gaussians)[0]
            if method == "predict":
                return self.xp.argmax(joint, axis=0)
            responsibilities, log_densities = portable.posterior(self.xp, joint, hard=False)
            return responsibilities.T if method == "predict_proba" else log_densities

        return of_block
