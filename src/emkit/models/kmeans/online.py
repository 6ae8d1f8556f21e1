"""`partial_fit` for k-means: each centre is the mean of all the rows that it has been given (MacQueen, 1967)."""

from dataclasses import replace

import numpy as np

from emkit.encoding import Observations
from emkit.estimator import AnyFitted
from emkit.estimator.online import Stepwise, counted
from emkit.fitting.online import Online, step_result


class RunningMeans(Stepwise):
    def begun(self, fitted: AnyFitted, n: float) -> Online:
        return Online(None, n, n)  # All that the steps need is the clusters' counts, which every fit keeps.

    def stepped(self, fitted: AnyFitted, batch: Observations) -> AnyFitted:
        model = fitted.model
        rows = fitted.rows(batch.table, counted(batch))
        stats = model.sums(fitted.params, rows)
        counts = fitted.facts["counts"] + stats.counts
        params = model.m_step(fitted.params, stats._replace(counts=counts))
        labels = model.nearest(params, rows, distances := np.empty(len(rows)))
        inertia = float(rows.weight_of_each @ distances)
        result = step_result(fitted.result, params, float(counts.sum()), -inertia / rows.n, variational=False)
        facts = {"inertia": inertia, "counts": counts}
        return replace(fitted, params=params, result=result, facts=facts, per_row=labels, observed=None)
