"""Writes shards, and collects the statistics of each split while it does."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.shards.arrow_io import column_array, write_table
from trainshed.data.shards.prepared import Shard, Split
from trainshed.store import Location


@dataclass
class ShardStats:
    """Statistics of some shards of one split. They can be added up in any grouping."""

    shards: dict[int, Shard] = field(default_factory=dict)
    labels: Counter[int] = field(default_factory=Counter)
    sums: Any = 0
    """The sum of each pixel or feature over the rows."""
    squares: Any = 0
    unknown_tokens: int = 0

    def __add__(self, other: "ShardStats") -> "ShardStats":
        return ShardStats(
            self.shards | other.shards,
            self.labels + other.labels,
            self.sums + other.sums,
            self.squares + other.squares,
            self.unknown_tokens + other.unknown_tokens,
        )

    def split(self) -> Split:
        shards = [shard for _, shard in sorted(self.shards.items())]
        if shards[0].tokens:
            return Split(shards=shards, unknown_tokens=self.unknown_tokens)
        return Split(shards=shards, class_counts=dict(sorted(self.labels.items())) or None)


StatsBySplit = dict[str, ShardStats]


def merge_stats(first: StatsBySplit, second: StatsBySplit) -> StatsBySplit:
    return {split: first.get(split, ShardStats()) + second.get(split, ShardStats()) for split in first | second}


def write_shard(table: pa.Table, folder: Location, split: str, number: int, unknown_id: int | None) -> StatsBySplit:
    stored = write_table(table, folder / f"{split}-{number:05d}.arrow", read_soon=False).model_dump()
    if "tokens" in table.column_names:
        tokens = column_array(table, "tokens")
        shard = Shard(**stored, rows=len(table), tokens=len(tokens))
        return {split: ShardStats({number: shard}, unknown_tokens=int(np.count_nonzero(tokens == unknown_id)))}
    stats, labels = ShardStats({number: Shard(**stored, rows=len(table))}), column_array(table, "label")
    if labels.dtype.kind == "i":
        found, counts = np.unique(labels, return_counts=True)
        stats.labels.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
    if "features" in table.column_names:
        values = column_array(table, "features").reshape(len(table), -1).astype(np.float64)
        stats.sums, stats.squares = values.sum(axis=0), np.square(values).sum(axis=0)
    else:
        pixels = column_array(table, "image").reshape(len(table), -1)
        # Bytes add up several times faster as 32-bit integers, which hold 16 million of them.
        exact = np.uint32 if pixels.dtype == np.uint8 and len(pixels) < 2**24 else np.float64
        stats.sums = pixels.sum(axis=0, dtype=exact).astype(np.float64)
    return {split: stats}
