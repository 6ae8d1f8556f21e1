"""A mixed table: blocks of columns, each of its own family, and independent within a component."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.families.composite import Composite
from emkit.families.expansions.base import Expansion
from emkit.families.family import Family


class Columns(Composite):
    name = "columns"

    def __init__(self, families: Sequence[Family], blocks: Sequence[Sequence[int]]) -> None:
        self.families = families
        self.blocks = blocks
        self.continuous = any(family.continuous for family in families)

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        def of_block(family: Family, block: Sequence[int]) -> Family:
            return family.adapted(rows.of_columns(np.array(block)), [columns[j] for j in block], n_components, prior)

        return Columns(list(map(of_block, self.families, self.blocks, strict=True)), self.blocks)

    def make_parts(self) -> list[Family]:
        pairs = zip(self.families, self.blocks, strict=True)
        return [family.bound(self.n_components, [self.columns[j] for j in block]) for family, block in pairs]

    def stacked(self, n_runs: int) -> Family | None:
        return self._stacked_with_parts(n_runs)

    def rows_for(self, part: int, rows: Rows) -> Rows:
        block = self.blocks[part]
        return rows.derived(("columns", *block), lambda whole: whole.of_columns(np.array(block)))

    def log_density(self, params: Params, rows: Rows) -> Array:
        densities = np.zeros((self.n_components, len(rows)))
        for i, part, own in self.each(params):
            densities += part.log_density(own, self.rows_for(i, rows))
        return densities

    def expansion(self, params: Params) -> Expansion | None:
        return self._sum_of_parts(params)

    def _side_by_side(self, blocks: list[Array]) -> Array:
        return np.column_stack(blocks)[:, np.argsort(np.concatenate(self.blocks))]

    @property
    def restricted(self) -> bool:
        return any(family.restricted for family in self.families)

    def outside_support(self, rows: Rows) -> Array:
        return self._side_by_side([part.outside_support(self.rows_for(i, rows)) for i, part in enumerate(self.parts)])

    def family_of(self, column: int) -> Family:
        return next(part for part, block in zip(self.parts, self.blocks, strict=True) if column in block)

    def permuted(self, params: Params, order: Array) -> Params | None:
        moved = [part.permuted(own, order) or {} for _, part, own in self.each(params)]
        return self.joined(moved) if all(moved) else None

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        drawn = [part.sample(own, counts, rng, like and self.rows_for(i, like)) for i, part, own in self.each(params)]
        return self._side_by_side(drawn)

    def impute(self, params: Params, rows: Rows, responsibilities: Array, rng: np.random.Generator | None) -> Array:
        blocks = []
        for i, part, own in self.each(params):
            cells = self.rows_for(i, rows)
            blocks.append(cells.numbers if cells.complete else part.impute(own, cells, responsibilities, rng))
        return self._side_by_side(blocks)
