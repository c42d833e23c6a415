"""Decides in which shard each training record ends up, and in which order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainshed.data.shards.arrow_io import Part
from trainshed.data.shards.permutation import mix, permute

SHARD_BYTES = 16 * 2**20
# A shuffle sends one block from every part to every shard, so very large data gets larger shards instead of more.
# With this many, each of 256 workers reads enough whole shards for the two at its ends not to matter.
_MOST_SHARDS = 8192
_LARGEST_SHARD_BYTES = 2**29
# Not the recipe's seed: runs with different seeds share the prepared data.
_KEY = mix(0)


@dataclass(frozen=True)
class Placement:
    """Shuffles the records of the training input into shards."""

    rows: int
    shard_rows: int

    @classmethod
    def of(cls, parts: Sequence[Part], shard_bytes: int) -> "Placement":
        rows, size = sum(part.rows for part in parts), sum(part.size for part in parts)
        shard_bytes = min(max(shard_bytes, size // _MOST_SHARDS), _LARGEST_SHARD_BYTES)
        return cls(rows, math.ceil(rows / math.ceil(size / shard_bytes)))

    @property
    def shards(self) -> int:
        return math.ceil(self.rows / self.shard_rows)

    def scatter(self, table: pa.Table, first: int) -> Iterator[tuple[int, pa.Table]]:
        """Yields a part's rows grouped by shard, each with its `position`."""
        positions = permute(np.arange(first, first + len(table)), self.rows, _KEY)
        order = np.argsort(positions)
        table = table.take(order).append_column("position", pa.array(positions[order]))
        shards = np.unique(positions[order] // self.shard_rows, return_index=True, return_counts=True)
        for shard, start, count in zip(*shards, strict=True):
            yield int(shard), table.slice(start, count)


def gather(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).sort_by("position").drop_columns("position")
