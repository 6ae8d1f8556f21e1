"""Importance sampling of each row's latent point.

The encoder is a poor proposal wherever it was not trained, as for new gaps, and it has no correlations. So it only says
where to look: Newton's method finds the mode, and most draws come from Laplace's approximation there.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

lazy import torch

from emkit.models.neural.networks import Tensor

type LogJoint = Callable[[Tensor], Tensor]
"""From latent points, draws x rows x dimensions, to log p(row, point), draws x rows."""

_NEWTON_STEPS = 5
_STRIDES = (0.0, 1.0, 0.5, 0.2, 0.05)


def log_prior(points: Tensor) -> Tensor:
    return -0.5 * (points.square() + math.log(2 * math.pi)).sum(-1)


class Normal(NamedTuple):
    """One for each row."""

    mean: Tensor
    deviations: Tensor
    axes: Tensor | None = None
    """Rows x dimensions x dimensions, with an axis in each column. None for the coordinates' own."""

    def points(self, noise: Tensor) -> Tensor:
        steps = self.deviations * noise
        return self.mean + (steps if self.axes is None else torch.einsum("nij,knj->kni", self.axes, steps))

    def log_density(self, points: Tensor) -> Tensor:
        steps = points - self.mean
        steps = steps if self.axes is None else torch.einsum("nij,kni->knj", self.axes, steps)
        return log_prior(steps / self.deviations) - self.deviations.log().sum(-1)

    def divergences(self) -> Tensor:
        """From the prior, by dimension, if the axes are the coordinates' own."""
        return (self.mean.square() + self.deviations.square() - 1) / 2 - self.deviations.log()


def _best(log_joint: LogJoint, points: Tensor) -> Tensor:
    return points.take_along_dim(log_joint(points).nan_to_num(-math.inf).argmax(0)[None, :, None], 0)[0]


def _derivatives(log_joint: LogJoint, point: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's gradient and Hessian. With a copy of the point for each dimension, the Hessian takes one pass."""
    with torch.enable_grad():
        copies = point.expand(point.shape[1], *point.shape).clone().requires_grad_()
        (gradients,) = torch.autograd.grad(log_joint(copies).sum(), copies, create_graph=True)
        (hessian,) = torch.autograd.grad(gradients.diagonal(dim1=0, dim2=2).sum(), copies)
    return gradients[0].detach().nan_to_num(0, 0, 0), hessian.transpose(0, 1).nan_to_num(0, 0, 0)


def laplace(log_joint: LogJoint, encoded: Normal, noise: Tensor) -> Normal:
    """About the mode that is nearest to the best of some draws, from the encoder and from the prior."""
    few, others = noise.tensor_split([len(noise) // 4])
    point = _best(log_joint, torch.cat([encoded.mean[None], encoded.points(few), others]))
    for _ in range(_NEWTON_STEPS):
        gradient, hessian = _derivatives(log_joint, point)
        curvatures, axes = torch.linalg.eigh(-hessian)
        curvatures = curvatures.abs().clamp(min=1)  # No wider than the prior.
        step = torch.einsum("nij,nj,nkj,nk->ni", axes, 1 / curvatures, axes, gradient)
        point = _best(log_joint, point + point.new_tensor(_STRIDES)[:, None, None] * step)
    return Normal(point, curvatures.rsqrt(), axes)


def importance_draws(log_joint: LogJoint, encoded: Normal, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Half as many points as there is noise, and their log-weights, whose exponentials have the likelihood as mean.

    The proposal is a mixture, whose wider parts keep the weights from growing in the tails and at other modes.
    """
    for_search, for_draws = noise.tensor_split(2)
    near = laplace(log_joint, encoded, for_search)
    wide = near._replace(deviations=(2 * near.deviations).clamp(max=1))
    prior = Normal(torch.zeros_like(near.mean), torch.ones_like(near.mean))
    n = len(for_draws)
    parts = list(
        zip((near, wide, encoded, prior), for_draws.tensor_split([n // 2, 5 * n // 8, 3 * n // 4]), strict=True)
    )
    points = torch.cat([normal.points(own) for normal, own in parts])
    densities = torch.stack([normal.log_density(points) + math.log(len(own) / n) for normal, own in parts])
    return points, log_joint(points) - densities.logsumexp(0)
