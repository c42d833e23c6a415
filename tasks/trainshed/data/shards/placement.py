"""Decides where each record of the input ends up: in which split and shard, and in which order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.data.shards.arrow_io import Part
from trainshed.data.shards.permutation import mix, permute

HELD_OUT = "held_out"
"""A column with which rows choose their own side, where their position does not."""
SHARD_BYTES = 16 * 2**20
# A shuffle sends one block from every part to every shard, so very large data gets larger shards instead of more.
# With this many, each of 256 workers reads enough whole shards for the two at its ends not to matter.
_MOST_SHARDS = 8192
_LARGEST_SHARD_BYTES = 2**29
# Not the recipe's seed: runs with different seeds share the prepared data and the held-out records.
_KEY = mix(0)


@dataclass(frozen=True)
class Placement:
    """Maps each record of the training input to a position. The last `held_out` are the validation split."""

    rows: int
    held_out: int
    shard_rows: int
    scattered: bool
    """Whether positions are a permutation of the input's order, or that order itself."""

    @classmethod
    def of(cls, parts: Sequence[Part], holdout: float, scattered: bool, shard_bytes: int) -> "Placement":
        rows, size = sum(part.rows for part in parts), sum(part.size for part in parts)
        shard_bytes = min(max(shard_bytes, size // _MOST_SHARDS), _LARGEST_SHARD_BYTES)
        held_out = int(holdout if holdout >= 1 else round(holdout * rows))
        return cls(rows, held_out, math.ceil(rows / math.ceil(size / shard_bytes)), scattered)

    @property
    def kept(self) -> int:
        return self.rows - self.held_out

    @property
    def train_shards(self) -> int:
        return math.ceil(self.kept / self.shard_rows)

    @property
    def shards(self) -> int:
        return self.train_shards + math.ceil(self.held_out / self.shard_rows)

    def positions(self, first: int, count: int) -> NDArray[np.int64]:
        indices = np.arange(first, first + count)
        return permute(indices, self.rows, _KEY) if self.scattered else indices

    def is_kept(self, first: int, count: int) -> NDArray[np.bool_]:
        return self.positions(first, count) < self.kept

    def scatter(self, table: pa.Table, first: int) -> Iterator[tuple[int, pa.Table]]:
        """Yields a part's rows grouped by shard, each with its `position`.

        Validation shards are numbered after the training ones.
        """
        positions = self.positions(first, len(table))
        order = np.argsort(positions)
        positions = positions[order]
        held = self.train_shards + (positions - self.kept) // self.shard_rows
        shards = np.where(positions < self.kept, positions // self.shard_rows, held)
        table = table.take(order).append_column("position", pa.array(positions))
        for shard, start, count in zip(*np.unique(shards, return_index=True, return_counts=True), strict=True):
            yield int(shard), table.slice(start, count)


IN_ORDER = Placement(rows=0, held_out=0, shard_rows=1, scattered=False)
"""For data with no training split."""


def gather(tables: Sequence[pa.Table]) -> pa.Table:
    """Joins a shard's rows from `scatter`, each table of which is in order already."""
    return (pa.concat_tables(tables).sort_by("position") if tables[1:] else tables[0]).drop_columns("position")
