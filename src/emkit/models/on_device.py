"""Gaussian mixtures and k-means on rows that stay on a device. Only parameters and statistics cross over."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.data.batches import add
from emkit.data.out_of_core.device import DeviceRows, to_host
from emkit.data.rows import Rows
from emkit.errors import InferenceError, InputError
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.moments import Moments
from emkit.kernels import portable
from emkit.models.kmeans.model import Lloyd, LloydStats
from emkit.models.mixture.model import MixtureStats


class OnDevice:
    """A model's passes over the rows. `kept` are the columns that it has."""

    def __init__(self, model: Any, rows: DeviceRows, kept: Any, n: float) -> None:
        if not isinstance(model, Lloyd) and not (
            type(model.family) is Gaussian and model.gate is None and model.independent and not model.noisy
        ):
            raise InputError("On a device, emkit fits k-means and Gaussian mixtures, without noise, factors or groups.")
        self.model = model
        self.rows = rows
        self.xp = rows.xp
        self.n = n
        self.n_rows = rows.X.shape[0]
        self.kept = None if len(kept) == rows.X.shape[1] else self.xp.astype(rows.put(kept), self.xp.int64)

    def _over_blocks(self, function: Callable[[Any, Any], Any]) -> list[Any]:
        k = self.model.n_components
        d = self.rows.X.shape[1]
        blocks = self.rows.blocks(k + d if isinstance(self.model, Lloyd) else k * d)
        return [
            function(X if self.kept is None else self.xp.take(X, self.kept, axis=1), weights) for X, weights in blocks
        ]

    def _gaussians(self, params: Params) -> list[Any]:
        family = self.model.family
        roots = self.model.family.roots(params)
        whitening = np.linalg.inv(roots).mT if roots.ndim == 3 else 1 / roots[:, None]
        return list(
            map(self.rows.put, (params["means"], whitening, family.peaks(params) + self.model.log_weights(params)))
        )

    def _centred(self, params: Params) -> list[Any]:
        return list(map(self.rows.put, (origin := params["means"].mean(axis=0), params["means"] - origin)))

    def e_step(self, params: Params) -> tuple[Any, float]:
        xp = self.xp
        model = self.model
        if isinstance(model, Lloyd):
            origin, centres = self._centred(params)
            inertia, counts, sums = map(
                to_host, reduce(add, self._over_blocks(lambda X, w: portable.lloyd(xp, X - origin, w, centres)))
            )
            return model.with_objective(LloydStats(float(inertia), counts, sums), self.n)
        gaussians = self._gaussians(params)

        def of_block(X: Any, weights: Any) -> tuple[Any, ...]:
            joint, deviations = portable.log_joint(xp, X, *gaussians)
            shares, log_densities = portable.posterior(xp, joint, model.hard)
            return xp.sum(log_densities * weights), *portable.moments(
                xp, deviations, shares * weights, model.family.structure.correlated
            )

        found, counts, sums, squares = map(to_host, reduce(add, self._over_blocks(of_block)))
        if squares.ndim == 3:
            squares = (squares + squares.mT) / 2
        return MixtureStats(counts, Moments(params["means"], counts, sums, squares, counts), counts), float(found)

    def add_up(self, function: Callable[[Any], Any]) -> Any:
        """Whatever has no device version is done on the host, a block at a time."""
        if isinstance(self.model, Lloyd):
            raise InferenceError("k-means on a device has only its inertia.")
        return reduce(
            add,
            self._over_blocks(lambda X, w: function(Rows(to_host(X), None if isinstance(w, float) else to_host(w)))),
        )

    def for_each_row(self, params: Params, wanted: str) -> Any:
        """The result of the estimator's method of this name, on the device."""
        of_block = (self._by_centres if isinstance(self.model, Lloyd) else self._by_gaussians)(params, wanted)
        return self.xp.concat(self._over_blocks(lambda X, _: of_block(X)))

    def _by_centres(self, params: Params, wanted: str) -> Callable[[Any], Any]:
        xp = self.xp
        origin, centres = self._centred(params)

        def distances(X: Any) -> Any:
            each = [xp.linalg.vector_norm(X - origin - centres[c, :], axis=1) for c in range(centres.shape[0])]
            return xp.stack(each, axis=1)

        def nearest(X: Any) -> Any:
            return xp.argmax(portable.closeness(xp, X - origin, centres), axis=0)

        return distances if wanted == "transform" else nearest

    def _by_gaussians(self, params: Params, wanted: str) -> Callable[[Any], Any]:
        xp = self.xp
        gaussians = self._gaussians(params)

        def of_block(X: Any) -> Any:
            joint = portable.log_joint(xp, X, *gaussians)[0]
            if wanted == "predict":
                return xp.argmax(joint, axis=0)
            shares, log_densities = portable.posterior(xp, joint, hard=False)
            return shares.T if wanted == "predict_proba" else log_densities

        return of_block
