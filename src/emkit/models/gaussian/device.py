"""A Gaussian mixture's passes over rows that stay on a device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.out_of_core.device import DeviceRows
from emkit.encoding import Encoding
from emkit.errors import InputError
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.moments import Moments
from emkit.fitting.device import DevicePasses, Resident
from emkit.kernels import portable
from emkit.kernels.wide.screening import is_wide
from emkit.models.mixture.model import Mixture, MixtureStats

_FARTHEST = 100.0  # Standard deviations from the origin to a mean. Products then lose four digits at most.
_MomentsOf = Callable[[Any], tuple[Any, ...]]
"""From a block's responsibilities to its counts, sums and squares about the `centres`."""


class Passes(DevicePasses):
    def __init__(self, model: Mixture, resident: Resident, encoding: Encoding) -> None:
        if not isinstance(model.family, Gaussian) or not model.independent or model.noisy:
            raise InputError("On a device, emkit fits k-means and Gaussian mixtures, without noise, factors or groups.")
        super().__init__(model, resident, encoding)
        family = model.family
        self.is_wide = not family.structure.correlated and is_wide(self.n_rows, model.n_components, len(family.columns))

    def cells_per_row(self, d: int) -> int:
        return self.model.n_components + d if self.is_wide else self.model.n_components * d

    def _components(self, params: Params) -> _Deviations | _Products:
        family = self.model.family
        roots = family.roots(params)
        peaks = family.peaks(params) + self.model.log_weights(params)
        if self.is_wide and _Products.keep_digits(params["means"], roots):
            return _Products(self.rows, params["means"], roots, peaks)
        return _Deviations(self.rows, params["means"], roots, peaks, one_by_one=self.is_wide)

    def e_step(self, params: Params) -> tuple[MixtureStats, float]:
        components = self._components(params)

        def of_block(X: Any, weights: Any) -> tuple[Any, ...]:
            joint, moments_of = components.log_joint(X)
            responsibilities, log_densities = portable.posterior(self.xp, joint, self.model.hard)
            return self.xp.sum(log_densities * weights), *moments_of(responsibilities * weights)

        found, counts, sums, squares = self.totals(of_block)
        if self.penalties:
            found = found - self.penalties[1]
        if squares.ndim == 3:
            squares = (squares + squares.mT) / 2
        moments = Moments(components.centres, counts, sums, squares, counts)
        return MixtureStats(counts, moments.about(params["means"]), counts), float(found)

    def of_block(self, params: Params, method: str) -> Callable[[Any], Any]:
        components = self._components(params)

        def of_block(X: Any) -> Any:
            joint = components.log_joint(X)[0]
            if method == "predict":
                return self.xp.argmax(joint, axis=0)
            responsibilities, log_densities = portable.posterior(self.xp, joint, hard=False)
            return responsibilities.T if method == "predict_proba" else log_densities

        return of_block


class _Deviations:
    """By each row's deviation from each mean: for all the components at once or, to save memory, `one_by_one`."""

    def __init__(self, rows: DeviceRows, means: Array, roots: Array, peaks: Array, one_by_one: bool) -> None:
        self.xp = rows.xp
        self.centres = means
        self.correlated = roots.ndim == 3
        self.one_by_one = one_by_one
        whitening = np.linalg.inv(roots).mT if self.correlated else 1 / roots[:, None]
        self.arrays = list(map(rows.put, (means, whitening, peaks)))

    def log_joint(self, X: Any) -> tuple[Any, _MomentsOf]:
        xp = self.xp
        if not self.one_by_one:
            joint, deviations = portable.log_joint(xp, X, *self.arrays)
            return joint, lambda resp: portable.moments(xp, deviations, resp, self.correlated)
        each = [[array[c : c + 1, ...] for array in self.arrays] for c in range(len(self.centres))]

        def moments_of(resp: Any) -> tuple[Any, ...]:
            deviations = ((X - own[0])[None, ...] for own in each)
            parts = [portable.moments(xp, own, resp[c : c + 1, :], False) for c, own in enumerate(deviations)]
            return tuple(xp.concat(list(moment)) for moment in zip(*parts, strict=True))

        return xp.concat([portable.log_joint(xp, X, *own)[0] for own in each]), moments_of


class _Products:
    """For many uncorrelated components: matrix products with the rows and their squares, about one origin."""

    def __init__(self, rows: DeviceRows, means: Array, roots: Array, peaks: Array) -> None:
        self.xp = rows.xp
        origin = np.median(means, axis=0)
        self.centres = np.broadcast_to(origin, means.shape)
        slopes = (means - origin) / roots**2
        curvatures = -0.5 / (roots[:, :1] if (roots == roots[:, :1]).all() else roots) ** 2
        intercepts = peaks - np.vecdot(slopes, means - origin) / 2
        self.origin, *self.arrays = map(rows.put, (origin, slopes, curvatures, intercepts))

    @staticmethod
    def keep_digits(means: Array, roots: Array) -> bool:
        return bool(np.abs((means - np.median(means, axis=0)) / roots).max() < _FARTHEST)

    def log_joint(self, X: Any) -> tuple[Any, _MomentsOf]:
        X = X - self.origin
        return portable.linear_log_joint(self.xp, X, *self.arrays), partial(portable.raw_moments, self.xp, X)
