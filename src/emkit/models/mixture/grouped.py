"""A mixture in which the rows of a group, such as one subject's, all come from one component.

The groups are the rows' sequences. Results are still given for each row, and are the same throughout a group.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows, Table
from emkit.data.batches import add_in_order, batch_size
from emkit.engine import Problem, State
from emkit.errors import InputError
from emkit.families.abilities import Evaluation
from emkit.families.expansions.base import Expansion, Sum
from emkit.kernels.bayes import to_outputs, to_responsibilities
from emkit.kernels.posterior import Outputs, weights_and_labels
from emkit.models.components import sequences
from emkit.models.mixture.model import Mixture


class _Groups:
    def __init__(self, rows: Rows) -> None:
        self.firsts = np.flatnonzero(sequences.starts_of(rows))
        self.which = sequences.numbers(rows)
        labels = None if rows.labels is None else np.maximum.reduceat(rows.labels, self.firsts)
        self.heads = rows[self.firsts].labelled(labels)
        """A row for each group, with its weight, its label and the gate's covariates."""

    @classmethod
    def of(cls, rows: Rows) -> _Groups:
        if "groups" not in rows.kept:
            rows.kept["groups"] = cls(rows)
        return rows.kept["groups"]

    def means(self, values: Array) -> Array:
        """For each row, those of its group."""
        return (np.add.reduceat(values, self.firsts) / np.bincount(self.which)[:, None])[self.which]


class _OfGroups(Sum):
    """A group has the weights' score once, and the family's for each of its rows."""

    def scores(self, rows: Rows) -> Array:
        groups = _Groups.of(rows)
        of_weights, of_family = (part for part, _, _ in self.parts)
        of_rows = np.add.reduceat(of_family.scores(rows), groups.firsts, axis=2)
        return np.concatenate([of_weights.scores(groups.heads), of_rows], axis=1)

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        groups = _Groups.of(rows)
        of_weights, of_family = (part for part, _, _ in self.parts)
        return of_weights.sums(groups.heads, responsibilities[:, groups.firsts]), of_family.sums(rows, responsibilities)

    def linear(self) -> None:
        """Its terms would be a group's, and not a row's."""


class GroupedMixture(Mixture):
    independent = False

    def n_informative(self, problem: Problem) -> float:
        return problem.total(self._count_observed)

    def _count_observed(self, rows: Rows) -> float:
        groups = _Groups.of(rows)
        return float(groups.heads.weight_of_each @ np.logical_or.reduceat(rows.informative, groups.firsts))

    def class_sizes(self, problem: Problem, state: State) -> Array:
        return problem.total(partial(self._count_groups, state.params))

    def _count_groups(self, params: Params, rows: Rows) -> Array:
        groups = _Groups.of(rows)
        return groups.heads.weight_of_each @ self.posterior(params, rows)[groups.firsts]

    def _add_up(self, function: Callable[[Rows, slice], Any], data: Rows, n_jobs: int | None) -> Any:
        size = batch_size(len(data), data.values.shape[1], self.work_per_row)
        return add_in_order(function, sequences.batches(data, size), n_jobs)

    def _expect(self, params: Params, log_weights: Array, batch: Rows) -> tuple[float, Array, Any, Any]:
        groups = _Groups.of(batch)
        counts = np.zeros(len(log_weights))
        responsibilities = np.add.reduceat(self.log_densities(params, batch), groups.firsts, axis=1)
        heads = groups.heads
        log_gates = self.weights.add_log_gates(params, heads, responsibilities)
        notes = weights_and_labels(heads.weights, heads.labels)
        found = to_responsibilities(responsibilities, log_weights, *notes, self.hard, counts)
        of_rows = responsibilities.take(groups.which, axis=1)
        of_weights = self.weights.statistics(params, heads, log_gates, responsibilities, counts)
        return found, of_rows.sum(axis=1), self.family.statistics(params, batch, of_rows), of_weights

    def evaluation(self, params: Params, data: Rows) -> Evaluation:
        """A row's log-density is that given the earlier rows of its group, so that they add up."""
        log_weights = self.log_weights(params)

        def evaluate(batch: Rows, outputs: Outputs) -> float:
            groups = _Groups.of(batch)
            densities = self.log_densities(params, batch)
            priors = np.zeros((self.n_components, len(groups.firsts)))
            self.weights.add_log_gates(params, groups.heads, priors)
            if len(outputs.log_density):
                so_far = sequences.running_sums(densities, batch) + priors[:, groups.which]
                to_outputs(so_far, log_weights, Outputs(outputs.log_density))
                outputs.log_density[1:] -= np.where(np.diff(groups.which), 0, outputs.log_density[:-1])
            joint = np.add.reduceat(densities, groups.firsts, axis=1) + priors
            return to_outputs(joint[:, groups.which], log_weights, outputs._replace(log_density=np.empty(0)))

        return evaluate

    def _known_labels(self, data: Rows) -> Array | None:
        groups = _Groups.of(data)
        return None if groups.heads.labels is None else groups.heads.labels[groups.which]

    def row_log_likelihoods(self, params: Params, data: Rows) -> Array:
        """Of each group."""
        return np.logaddexp.reduce(self.log_joint(params, data)[_Groups.of(data).firsts], axis=1)

    def log_likelihood(self, params: Params, data: Rows) -> float:
        return float(_Groups.of(data).heads.weight_of_each @ self.row_log_likelihoods(params, data))

    def units(self, data: Rows) -> Array:
        return _Groups.of(data).firsts

    def _joint_expansion(self, of_weights: Expansion, of_family: Expansion) -> Expansion:
        return _OfGroups([of_weights, of_family], [np.arange(self.n_components)] * 2, self.n_components)

    def features(self, data: Rows) -> tuple[Array, Array]:
        features, weights = super().features(data)
        return _Groups.of(data).means(features), weights

    def other_features(self, data: Rows) -> list[Array]:
        return [_Groups.of(data).means(own) for own in super().other_features(data)]

    def from_partition(self, data: Rows, labels: Array, near: Params | None = None) -> Params:
        groups = _Groups.of(data)
        labelled = data.labelled(self._known_labels(data))
        return super().from_partition(labelled, labels[groups.firsts][groups.which], near)

    def _some(self, data: Rows, size: int) -> Rows:
        return sequences.batches(data, size)[0][0]

    def samples_for_search(self, data: Rows, rng: np.random.Generator) -> list[Rows]:
        size = max(6000, 100 * self.n_components * len(data) // len(_Groups.of(data).firsts), 10 * self.space.size)
        sample = sequences.sample(data, size, self.family.features, False, rng)
        return [] if sample is None else [sample]

    def _drawn_labels(self, params: Params, like: Rows, rng: np.random.Generator) -> Array:
        groups = _Groups.of(like)
        return super()._drawn_labels(params, groups.heads, rng)[groups.which]

    def _repeated(self, data: Rows) -> Rows:
        return sequences.repeated(data)

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        groups = _Groups.of(data)
        weights = super().resample(groups.heads, rng).weight_of_each
        return data.weighted(weights[groups.which], frequencies=data.frequencies)

    def blocks(self, data: Rows, n_rows: int) -> Iterator[tuple[Rows, Array]]:
        return ((block, _Groups.of(block).heads.weight_of_each) for block, _ in sequences.batches(data, n_rows))

    def require_suitable(self, rows: Rows, table: Table) -> None:
        if rows.sequence_starts is None:
            return
        groups = _Groups(rows)
        if rows.labels is not None:
            known = np.maximum.reduceat(rows.labels, groups.firsts)[groups.which]
            if (differs := (rows.labels >= 0) & (rows.labels != known)).any():
                raise InputError(
                    f"A group has one component, but its labels differ at {table.place(differs.argmax())}."
                )
        if self.gate is not None:
            inputs = self.gate.predictors.of(rows)
            if (changes := np.abs(inputs - inputs[groups.firsts[groups.which]]) > 1e-9 * (1 + np.abs(inputs))).any():
                row, j = np.argwhere(changes)[0]
                raise InputError(
                    f"The gate chooses once for each group, but its predictor {self.gate.predictors.names[j]!r} "
                    f"changes within one, at {table.place(row)}."
                )
