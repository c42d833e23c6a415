"""Writes shards, and collects the statistics of each split while it does."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.shards.arrow_io import column_array, write_table
from trainshed.data.shards.prepared import Shard, Split
from trainshed.data.shards.row_facts import blank_images, only_value
from trainshed.data.shards.schema import IMAGE, KEPT, SAMPLE_ID, SIDE, SOURCE, TOKENS, Schema
from trainshed.store import Location


@dataclass
class ShardStats:
    """Statistics of some shards of one split. They can be added up in any grouping."""

    shards: dict[int, Shard] = field(default_factory=dict)
    classes: Counter[tuple[str, int]] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)
    values: Counter[str] = field(default_factory=Counter)
    pixels: Any = 0
    """The sum of each pixel of `image` over the rows."""
    blank_images: int = 0
    constant: dict[str, int] = field(default_factory=dict)
    """By key, the hash of the one value that all rows have there."""

    def __add__(self, other: "ShardStats") -> "ShardStats":
        return ShardStats(
            self.shards | other.shards,
            self.classes + other.classes,
            self.unknown + other.unknown,
            self.values + other.values,
            self.pixels + other.pixels,
            self.blank_images + other.blank_images,
            dict(self.constant.items() & other.constant.items())
            if self.shards and other.shards
            else self.constant | other.constant,
        )

    def split(self) -> Split:
        class_counts: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for (key, index), count in sorted(self.classes.items()):
            class_counts[key][index] = count
        return Split(
            shards=[shard for _, shard in sorted(self.shards.items())],
            class_counts=class_counts,
            unknown={key: self.unknown[key] for key in sorted(self.values)},
            values=dict(sorted(self.values.items())),
            constant=sorted(self.constant),
        )


StatsBySplit = dict[str, ShardStats]


def merge_stats(first: StatsBySplit, second: StatsBySplit) -> StatsBySplit:
    return {split: first.get(split, ShardStats()) + second.get(split, ShardStats()) for split in first | second}


def _sum_of_rows(pixels: Any) -> Any:
    """Bytes add up several times faster as 16-bit integers, which hold 256 of them."""
    exact = np.uint16 if pixels.dtype == np.uint8 else np.float64
    sums = [pixels[first : first + 256].sum(axis=0, dtype=exact) for first in range(0, len(pixels), 256)]
    return np.sum(sums, axis=0, dtype=np.float64)


@dataclass(frozen=True)
class ShardWriter:
    """Writes shards. It is small enough to send to every task, which a schema with all its statistics is not."""

    folder: Location
    class_keys: tuple[str, ...]
    unknown: dict[str, int]
    channels: dict[str, int]
    """Of each column of pixels."""

    @classmethod
    def of(cls, folder: Location, schema: Schema) -> "ShardWriter":
        unknown = {each.key: each.unknown for each in schema.inputs if each.unknown is not None}
        class_keys = tuple(label.key for label in schema.labels if label.type == "class")
        images = [each for each in schema.inputs if each.type == "image" and not each.encoded]
        return cls(folder, class_keys, unknown, {each.key: each.column.shape[-1] or 1 for each in images})

    def write(self, table: pa.Table, split: str, number: int) -> StatsBySplit:
        if not len(table):
            return {}
        stored = write_table(table, self.folder / f"{split}-{number:05d}.arrow", read_soon=False).model_dump()
        tokens = len(column_array(table, TOKENS)) if TOKENS in table.column_names else 0
        stats = ShardStats({number: Shard(**stored, rows=len(table), tokens=tokens)})
        for key in self.class_keys:
            found, counts = np.unique(column_array(table, key), return_counts=True)
            stats.classes.update({(key, n): count for n, count in zip(found.tolist(), counts.tolist(), strict=True)})
        for key, unknown in self.unknown.items():
            indices = column_array(table, key)
            stats.unknown[key] = int(np.count_nonzero(indices == unknown))
            # In a table, 0 stands for a missing value or for padding.
            stats.values[key] = tokens or int(np.count_nonzero(indices))
        keys = sorted(
            name for name in table.column_names if name not in (SAMPLE_ID, SIDE, SOURCE) and not name.startswith(KEPT)
        )
        stats.constant = {key: value for key in keys if (value := only_value(table, key)) is not None}
        for key, channels in self.channels.items():
            stats.blank_images += blank_images(column_array(table, key).reshape(len(table), -1, channels))
        if IMAGE in self.channels:
            stats.pixels = _sum_of_rows(column_array(table, IMAGE).reshape(len(table), -1))
        return {split: stats}
