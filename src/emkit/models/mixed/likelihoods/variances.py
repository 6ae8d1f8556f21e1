"""The variance components, and their step: Fisher scoring, kept within the positive semidefinite matrices.

Plain EM takes the random effects as hidden data, and so crawls where a variance is small. A scoring step does not, and
where the maximum has a variance of zero, it arrives at exactly that.

In standard form, a class's covariances of random effects and its residual variance are the blocks of one matrix. Its
`components` are the distinct entries of those blocks, with the residual variance last.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.parameters import Constraint, Metric, Positive, Shared
from emkit.parameters.semidefinite import SemiDefinite

_MOST_PROJECTIONS = 30
_SETTLED = 1e-2  # A projection's change, as a share of the whole step.


class Factor(NamedTuple):
    """A grouping factor, and the effects that each of its groups has."""

    name: str
    effects: list[str]
    blocks: list[slice]
    """The effects within a block are correlated."""
    to_standard: Array
    """From effects to those of predictors that are uncorrelated within a block, with a mean square of 1."""


class Residual(NamedTuple):
    """A last variance, which is a visit's own."""

    name: str
    floor: float
    """In standard form."""
    steepest_fall: float
    """The share of it that a step must leave."""


def _unit_matrices(blocks: Sequence[slice]) -> Array:
    """For each distinct entry of the blocks, the symmetric matrix with ones in its places."""
    entries = [(a, b) for block in blocks for a in range(block.start, block.stop) for b in range(block.start, a + 1)]
    size = blocks[-1].stop if blocks else 0
    matrices = np.zeros((len(entries), size, size))
    for matrix, (a, b) in zip(matrices, entries, strict=True):
        matrix[a, b] = matrix[b, a] = 1
    return matrices


def _in_a_row(sizes: Sequence[int]) -> list[slice]:
    ends = np.cumsum(sizes, dtype=int).tolist()
    return [slice(end - size, end) for end, size in zip(ends, sizes, strict=True)]


class Blocks:
    """Symmetric matrices with blocks of these sizes, as the vectors of their distinct entries."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.basis = _unit_matrices(_in_a_row(sizes))
        self.duals = self.basis / self.basis.sum(axis=(1, 2), keepdims=True)
        self.entries = _in_a_row([size * (size + 1) // 2 for size in sizes])
        """Those of each block."""
        self._shape = self.basis.shape[1:]
        self._flat = self.basis.reshape(len(self.basis), self._shape[0] ** 2)
        self._flat_duals = self.duals.reshape(self._flat.shape)

    def __len__(self) -> int:
        return len(self.basis)

    def matrices(self, vectors: Array) -> Array:
        return (vectors @ self._flat).reshape(*vectors.shape[:-1], *self._shape)

    def vectors(self, matrices: Array) -> Array:
        return matrices.reshape(*matrices.shape[:-2], self._flat.shape[1]) @ self._flat_duals.T

    def shortfall(self, vectors: Array) -> Array:
        """What takes them to the nearest semidefinite matrices."""
        values, axes = np.linalg.eigh(self.matrices(vectors))
        return self.vectors((axes * np.maximum(-values, 0)[..., None, :]) @ axes.mT)

    def nearest(self, vectors: Array) -> Array:
        """The same matrices, in which a block with no positive variance is exactly zero."""
        values, axes = np.linalg.eigh(self.matrices(vectors))
        return self.vectors((axes * np.maximum(values, 0)[..., None, :]) @ axes.mT)

    def congruence(self, maps: Array) -> Array:
        """The matrix that takes the vector of A to that of M A M'."""
        return self.vectors(maps[..., None, :, :] @ self.basis @ maps[..., None, :, :].mT).mT

    def maximum(self, origin: Array, slope: Array, curvature: Array) -> Array:
        """For each run, the semidefinite point at the top of a quadratic around `origin`."""
        curvature = curvature + np.eye(len(self)) * (1e-12 * curvature + 1e-100)  # An empty class tells nothing.
        top = origin + np.linalg.solve(curvature, slope[..., None])[..., 0]
        if (outside := ~(np.linalg.eigvalsh(self.matrices(top))[:, 0] >= 0)).any():
            top[outside] = self._by_projections(origin[outside], slope[outside], curvature[outside])
        return top

    def _by_projections(self, origin: Array, slope: Array, curvature: Array) -> Array:
        """Gradient steps, each projected back. Every one of them gains, and only a maximum stays where it is.

        A block's information is close to a Kronecker product of one matrix with itself. Whitened by that, the quadratic
        is nearly round, and so few steps are needed.
        """
        traced = np.einsum("rjl,jlac->rac", curvature, self.duals[:, None] @ self.duals)
        whitening = np.linalg.inv(np.linalg.cholesky(traced)).mT
        for block, entries in zip(_in_a_row(self.sizes), self.entries, strict=True):
            own = self.congruence(whitening)[..., entries]
            whitening[:, block, block] /= (own * (curvature @ own)).sum(axis=1).mean(axis=1)[:, None, None] ** 0.25
        to_entries = self.congruence(whitening)
        start = np.linalg.solve(to_entries, origin[..., None])[..., 0]
        lengths = np.sqrt(self.basis.sum(axis=(1, 2)))  # An entry off the diagonal counts twice in a distance.
        bend = to_entries.mT @ curvature @ to_entries
        rates = 1 / (np.linalg.eigvalsh(bend / np.outer(lengths, lengths))[:, -1:] * lengths**2)
        pull = np.vecmat(slope, to_entries)
        point = start
        for _ in range(_MOST_PROJECTIONS):
            previous = point
            point = self.nearest(point + rates * (pull - np.matvec(bend, point - start)))
            if (np.abs(point - previous).max(axis=1) <= _SETTLED * np.abs(point - start).max(axis=1)).all():
                break
        return np.matvec(to_entries, point)


class Variances:
    """The parameters of the `factors`' random effects and of any `residual`, for a response measured in this `unit`."""

    def __init__(self, factors: Sequence[Factor], residual: Residual | None, unit: float) -> None:
        self.residual = residual
        self.unit = unit
        random = [factor for factor in factors if factor.effects]
        self.factors = {f"random_covariances{f'_{n}' if n > 1 else ''}": own for n, own in enumerate(random, 1)}
        """By the name of their parameter."""
        parts = {name: (own.blocks, own.to_standard / unit) for name, own in self.factors.items()}
        if residual is not None:
            parts[residual.name] = [slice(0, 1)], np.full((1, 1), 1 / unit)
        self.names = list(parts)
        self._blocks_by_name = [(name, block) for name, (blocks, _) in parts.items() for block in blocks]
        self.blocks = Blocks([block.stop - block.start for _, block in self._blocks_by_name])
        self.spans = dict(zip(parts, _in_a_row([len(own) for _, own in parts.values()]), strict=True))
        """Where each parameter is in the one matrix."""
        self.n_effects = sum(len(factor.effects) for factor in random)
        self.n_random = len(self.blocks) - (residual is not None)
        """The components that belong to random effects."""
        self.floors = np.zeros(len(self.blocks))
        self.floors[self.n_random :] = residual.floor if residual else 0
        self._to_components = {}
        self._from_components = {}
        for name, (_, to_standard) in parts.items():
            own = np.s_[:, self.spans[name], self.spans[name]]
            inverse = np.linalg.inv(to_standard)
            self._to_components[name] = to_standard.T @ self.blocks.duals[own] @ to_standard
            self._from_components[name] = inverse @ self.blocks.basis[own] @ inverse.T

    def cone(self, name: str, k: int) -> SemiDefinite:
        """The values of a factor's covariances in k classes."""
        factor = self.factors[name]
        return SemiDefinite((k, *factor.to_standard.shape), factor.blocks, factor.to_standard / self.unit)

    def constraints(self, k: int, free: Sequence[str]) -> dict[str, Constraint]:
        """The classes share each parameter but those that are `free`."""
        constraints: dict[str, Constraint] = {}
        for name in self.names:
            n_own = k if name in free else 1
            floor = self.floors[-1] * self.unit**2
            own = self.cone(name, n_own) if name in self.factors else Positive(n_own, floor=floor)
            constraints[name] = own if n_own == k else Shared(own, (k, *own.shape[1:]))
        return constraints

    def _linear(self, name: str, values: Array) -> Array:
        return values.reshape(len(values), -1) @ self._to_components[name].reshape(len(self.blocks), -1).T

    def in_components(self, params: Params) -> Array:
        """Classes x components, of some parameters or of a change in them."""
        n_classes = len(params["coefficients"])
        return sum((self._linear(name, params[name]) for name in self.names), np.zeros((n_classes, len(self.blocks))))

    def components(self, params: Params) -> Array:
        """A jump may have led outside, and then they are the nearest that are allowed."""
        components = self.in_components(params)
        return components + self.blocks.shortfall(components - self.floors)

    def params(self, components: Array) -> Params:
        params = {name: np.tensordot(components, own, 1) for name, own in self._from_components.items()}
        return {name: (own + own.mT) / 2 if name in self.factors else own[:, 0, 0] for name, own in params.items()}

    def gradient(self, slope: Array) -> Params:
        """From a derivative in the components to one in the parameters' entries."""
        gradient = {name: np.tensordot(slope, own, 1) for name, own in self._to_components.items()}
        return {name: own if name in self.factors else own[:, 0, 0] for name, own in gradient.items()}

    def covariances(self, components: Array) -> Array:
        """Of the effects of all the factors."""
        return self.blocks.matrices(components)[..., : self.n_effects, : self.n_effects]

    @property
    def basis(self) -> Array:
        """The derivative of `covariances` in each component that it depends on."""
        return self.blocks.basis[: self.n_random, : self.n_effects, : self.n_effects]

    def traces(self, matrices: Array) -> Array:
        """The trace of their product with each matrix of the `basis`."""
        return np.einsum("...ab,jab->...j", matrices, self.basis)

    def information(self, products: Array) -> Array:
        """Half of tr(A E A F) for each two matrices of the `basis`, from the products of A's flattened entries."""
        products = products.reshape(*products.shape[:-2], *[self.n_effects] * 4)
        return self.traces(np.einsum("lcd,...bcda->...lab", self.basis, products)) / 2

    def step_metric(self, components: Array) -> Metric:
        """A small variance is measured against the residual one, which hides it."""
        variances = self.blocks.matrices(components).diagonal(0, -2, -1).copy()
        hiding = components[:, -1:] if self.residual and self.residual.steepest_fall else 1.0
        deviations = np.sqrt(variances + 0.1 * hiding)
        units = self.blocks.vectors(deviations[:, :, None] * deviations[:, None]) * np.sqrt(len(components))
        return {name: lambda change, name=name: self._linear(name, change) / units for name in self.names}  # type: ignore[misc]

    def ties(self, constraints: Mapping[str, Constraint], k: int) -> Ties:
        sizes = []
        members = []
        for (name, block), entries in zip(self._blocks_by_name, self.blocks.entries, strict=True):
            constraint = constraints[name]
            is_free = constraint.free[:, block.start, block.start] if name in self.factors else constraint.free
            for classes in [slice(k)] if constraint.axes else _in_a_row([1] * k):
                if is_free[classes].all():
                    sizes.append(block.stop - block.start)
                    members += [(classes, entry) for entry in range(entries.start, entries.stop)]
        matrix = np.zeros((k, len(self.blocks), len(members)))
        for j, (classes, entry) in enumerate(members):
            matrix[classes, entry, j] = 1
        return Ties(matrix, Blocks(sizes))

    def stepped(self, ties: Ties, components: Array, slope: Array, curvature: Array) -> Params:
        """A scoring step. Each array has the runs and then the classes in front."""
        if not len(ties.blocks):
            return self.params(components.reshape(len(components) * components.shape[1], -1))
        lowest = np.broadcast_to(self.floors, components.shape).copy()
        if self.residual is not None:
            lowest[..., -1] = np.maximum(self.residual.floor, self.residual.steepest_fall * components[..., -1])
        top = ties.blocks.maximum(ties.mean(components - lowest), ties.sum(slope), ties.form(curvature))
        stepped = np.where(ties.matrix.any(axis=2), lowest + np.einsum("kdm,rm->rkd", ties.matrix, top), components)
        return self.params(stepped.reshape(-1, len(self.blocks)))


class Ties(NamedTuple):
    """The components that are estimated. One that the classes share counts once."""

    matrix: Array
    """Classes x components x those that are estimated: ones where they are the same."""
    blocks: Blocks

    def sum(self, values: Array) -> Array:
        return np.einsum("...kd,kdm->...m", values, self.matrix)

    def mean(self, values: Array) -> Array:
        return self.sum(values) / self.matrix.sum(axis=(0, 1))

    def form(self, matrices: Array) -> Array:
        return (self.matrix.mT @ matrices @ self.matrix).sum(axis=-3)
