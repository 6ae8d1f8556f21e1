"""The passes of many uncorrelated Gaussians, with far components skipped."""

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.families.abilities import Evaluation, Expectation
from emkit.families.gaussian.moments import Moments
from emkit.kernels.gaussian.passes import Densities
from emkit.kernels.posterior import NEGLIGIBLE, Outputs, weights_and_labels
from emkit.kernels.wide.screening import Screen, is_wide, near_share

_MOST_NEAR = 0.25  # Of the components. With more, it is quicker to compute them all.


def is_possible(densities: Densities, log_weights: Array, rows: Rows) -> bool:
    """Not with correlations, gaps, noise or several runs."""
    return rows.complete and not densities.slopes.size and log_weights.shape == densities.means.shape[:1]


def pays(densities: Densities, log_weights: Array, rows: Rows, hard: bool) -> bool:
    means, _, precisions, peaks = densities
    if not (is_wide(len(rows), *means.shape) and is_possible(densities, log_weights, rows)):
        return False
    all_known = rows.labels is not None and rows.labels.min() >= 0
    return hard or all_known or near_share(means, precisions, peaks, NEGLIGIBLE) <= _MOST_NEAR


def _screen(densities: Densities, cutoff: float) -> Screen:
    means, _, precisions, peaks = densities
    is_round = (precisions == precisions[:, :1]).all()
    return Screen(means, precisions[:, :1] if is_round else precisions, peaks, cutoff)


def expectation(densities: Densities, cutoff: float) -> Expectation:
    screen = _screen(densities, cutoff)

    def expect(batch: Rows) -> tuple[float, Array, Moments]:
        notes = weights_and_labels(batch.weights, batch.labels)
        log_likelihood, counts, sums, squares = screen.totals(batch.values, *notes, with_squares=True)
        return log_likelihood, counts, Moments(densities.means, counts, sums, squares, counts)

    return expect


def evaluation(densities: Densities, in_full: Evaluation) -> Evaluation:
    """Whatever is wanted of every component is computed `in_full`."""
    screen = _screen(densities, NEGLIGIBLE)

    def fill(batch: Rows, outputs: Outputs) -> float:
        of_every_component = outputs.probabilities.size or outputs.log_joint.size
        return in_full(batch, outputs) if of_every_component else screen.fill(batch.values, outputs)

    return fill
