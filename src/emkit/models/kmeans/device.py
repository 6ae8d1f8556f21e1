"""The passes of k-means over rows that stay on a device."""

from collections.abc import Callable
from typing import Any

from emkit.arrays import Params
from emkit.fitting.device import DevicePasses
from emkit.kernels import portable
from emkit.models.kmeans.model import LloydStats


class Passes(DevicePasses):
    def cells_per_row(self, d: int) -> int:
        return self.model.n_components + d

    def _centred(self, params: Params) -> list[Any]:
        origin = params["means"].mean(axis=0)
        return [self.rows.put(origin), self.rows.put(params["means"] - origin)]

    def e_step(self, params: Params) -> tuple[LloydStats, float]:
        origin, centres = self._centred(params)
        inertia, counts, sums = self.totals(lambda X, weights: portable.lloyd(self.xp, X - origin, weights, centres))
        return self.model.with_objective(LloydStats(float(inertia), counts, sums), self.n)

    def of_block(self, params: Params, method: str) -> Callable[[Any], Any]:
        xp = self.xp
        origin, centres = self._centred(params)

        def distances(X: Any) -> Any:
            each = [xp.linalg.vector_norm(X - origin - centres[c, :], axis=1) for c in range(centres.shape[0])]
            return xp.stack(each, axis=1)

        def nearest(X: Any) -> Any:
            return xp.argmax(portable.closeness(xp, X - origin, centres), axis=0)

        return distances if method == "transform" else nearest
