"""The joint normal model of a table with gaps: its fit by EM, and data augmentation (Tanner and Wong) from there."""

import math

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows, add_up
from emkit.kernels.gaussian.draws import draw_gaps
from emkit.kernels.gaussian.incomplete import Incomplete

MOST_STEPS = 300
_FEWEST_STEPS = 3


class JointNormal:
    """Of standardised columns Z, with NaN in the gaps.

    Data augmentation forgets its start at the rate at which plain EM converges, so EM says how long a chain must be.
    """

    def __init__(self, Z: Array, n_jobs: int | None) -> None:
        n, p = Z.shape
        self.Z = Z
        self.unknown = np.isnan(Z)
        fewest_rows = n - self.unknown.sum(axis=0).max()
        # The prior's scale is worth less than a row. It only keeps exact relations among columns from being singular.
        self.scale = max((p / fewest_rows) ** 2, 1e-9 * n) * np.eye(p)
        # As in least squares, a regression on the cells that a row has loses a degree of freedom for each.
        n_known = p - self.unknown.sum(axis=1)
        self.dof = max(n - 1 - n_known[n_known > 0].min(), p + 1)
        self.mean = np.zeros(p)
        self.covariance = np.eye(p)
        self.rate = self._fit(Rows(Z, gaps=True), n_jobs)

    def _fit(self, rows: Rows, n_jobs: int | None) -> float:
        """Run plain EM until it is within a small share of a standard error, and return its rate."""
        last = math.inf
        for _ in range(MOST_STEPS):
            length = self._em_step(rows, n_jobs)
            rate = min(length / last, 1 - 1 / MOST_STEPS)
            last = length
            if length * math.sqrt(len(rows)) < 0.03 * (1 - rate):
                break
        return rate

    def _em_step(self, rows: Rows, n_jobs: int | None) -> float:
        """Return its length in the Fisher metric."""
        n, p = self.Z.shape
        root = np.linalg.cholesky(self.covariance)
        model = Incomplete(self.mean[None], root[None])

        def moments(batch: Rows, _: slice) -> tuple[Array, Array]:
            ones = np.ones((1, len(batch)))
            return model.moments(batch.values, ones, ones)

        sums, squares = add_up(moments, rows, 20 * p * p, n_jobs)
        shift = sums[0] / n
        covariance = (squares[0] + self.scale) / n - np.outer(shift, shift)
        whitening = np.linalg.inv(root)
        change = whitening @ (covariance - self.covariance) @ whitening.T
        self.mean = self.mean + shift
        self.covariance = covariance
        return math.sqrt(np.sum((whitening @ shift) ** 2) + np.sum(change**2) / 2)

    @property
    def n_steps(self) -> int:
        """After t steps from the estimate, a draw of the parameters lacks rate^2t of its variance. This leaves 1%."""
        return int(np.clip(math.ceil(-2.3 / math.log(max(self.rate, 1e-9))), _FEWEST_STEPS, MOST_STEPS))

    def completed(self, rng: np.random.Generator) -> Array:
        """A copy of Z with its gaps drawn from their posterior."""
        Z = self.Z.copy()
        draw_gaps(Z, self.unknown, self.mean, np.linalg.inv(self.covariance), rng)
        for _ in range(self.n_steps):
            self.redraw(Z, self.unknown, rng)
        return Z

    def redraw(self, Z: Array, cells: Array, rng: np.random.Generator) -> None:
        """One step of the chain: the parameters given a complete Z, and then some of its cells given those."""
        n, p = Z.shape
        centre = np.ones(n) @ Z / n
        scatter = Z.T @ Z - n * np.outer(centre, centre) + self.scale
        bartlett = np.tril(rng.standard_normal((p, p)), -1) + np.diag(np.sqrt(rng.chisquare(self.dof - np.arange(p))))
        root = np.linalg.solve(np.linalg.cholesky(scatter).T, bartlett)  # Of a Wishart draw of the precision.
        mean = centre + np.linalg.solve(root.T, rng.standard_normal(p)) / math.sqrt(n)
        draw_gaps(Z, cells, mean, root @ root.T, rng)
