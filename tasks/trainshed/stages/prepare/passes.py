"""Runs the two passes of prepare, for every kind of data.

The first pass reads pieces (slices of the input, one for each Spark task) and writes parts (scratch files). The second
turns the parts into shards, shuffled or in order, and holds out a share for validation.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import RDD, SparkContext

from trainshed.config.recipe import SPLITS, Recipe
from trainshed.data.shards.arrow_io import Part, deserialize, serialize
from trainshed.data.shards.placement import Placement, gather
from trainshed.data.shards.prepared import Split
from trainshed.data.shards.writer import StatsBySplit, merge_stats, write_shard
from trainshed.errors import InputError
from trainshed.store import Location

Item = TypeVar("Item")
PartT = TypeVar("PartT", bound=Part)


@dataclass(frozen=True)
class IndexedPart:
    """A part (a scratch file of the first pass), with its number and first row in its split."""

    split: str
    number: int
    first_row: int
    part: Any


Finish = Callable[[IndexedPart], pa.Table]
Load = Callable[[pa.Table], pa.Table]
Write = Callable[[pa.Table, str, int], StatsBySplit]


@dataclass(frozen=True)
class PrepareJob:
    """The Spark context, settings and folders with which one recipe's data is prepared."""

    spark: SparkContext
    recipe: Recipe
    order: str
    folder: Location
    scratch: Location
    piece_bytes: int

    def spread(self, items: Sequence[Item]) -> "RDD[Item]":
        """Returns an RDD with one Spark task for each item."""
        return self.spark.parallelize(items, max(1, len(items)))

    def first_pass(
        self, pieces: Mapping[str, Sequence[Item]], write: Callable[[Item, Location], Sequence[PartT]]
    ) -> dict[str, list[PartT]]:
        """Runs `write` on each piece in a Spark task, and returns each split's parts in input order."""
        tasks = [
            (split, piece, self.scratch / f"{split}-{n}") for split in pieces for n, piece in enumerate(pieces[split])
        ]
        parts: dict[str, list[PartT]] = {split: [] for split in pieces}
        for split, written in self.spread(tasks).map(lambda task: (task[0], write(task[1], task[2]))).collect():
            parts[split] += written
        for split, found in parts.items():
            if not found:
                sources = ", ".join(self.recipe.data.splits[split])
                raise InputError(
                    f"data.{split}: {sources} is empty: it holds no records. Point data.{split} at the data."
                )
        return parts

    def placement(self, train: Sequence[Part], scattered: bool) -> Placement:
        data = self.recipe.data
        placement = Placement.of(train, 0 if data.validation else data.holdout or 0, scattered, self.piece_bytes)
        if placement.kept < 1:
            raise InputError(
                f"data.holdout takes {placement.held_out} of the {placement.rows} records of {data.train[0]}, "
                "and leaves none to train on. Lower it."
            )
        return placement

    def second_pass(
        self,
        parts: Mapping[str, Sequence[Part]],
        placement: Placement,
        finish: Finish,
        unknown_id: int | None = None,
        load: Load | None = None,
    ) -> StatsBySplit:
        """Writes the parts as shards, and returns each split's statistics.

        `finish` converts a part to its final columns. With `load`, shuffled rows hold only the location of their
        contents, and `load` fetches those for each shard.
        """
        write = partial(_write, self.folder, unknown_id)
        indexed = [item for split in parts for item in place(split, parts[split])]
        shuffled = [item for item in indexed if item.split == "train" and self.order == "shuffled"]
        in_order = [item for item in indexed if item.split != "train" or self.order != "shuffled"]
        split_stats = (
            [self.spread(in_order).map(partial(_write_in_order, finish, write, placement))] if in_order else []
        )
        if shuffled:
            scatter = partial(_scatter, finish, placement)
            if load:
                # These rows are so small that each task reads them all faster than Spark can shuffle them.
                tasks = min(placement.shards, self.spark.defaultParallelism)
                blocks = self.spread(range(tasks)).flatMap(
                    lambda task: (block for item in shuffled for block in scatter(item) if block[0] % tasks == task)
                )
            else:
                blocks = self.spread(shuffled).flatMap(scatter).partitionBy(placement.shards, int)
            split_stats.append(blocks.mapPartitions(partial(_write_gathered, write, placement, load)))
        # Reduced as a tree, since each task's statistics hold a sum the size of an image.
        return reduce(
            merge_stats, (rdd.treeReduce(merge_stats, depth=2 if len(indexed) > 64 else 1) for rdd in split_stats)
        )


def place(split: str, parts: Sequence[Part]) -> list[IndexedPart]:
    firsts = accumulate((part.rows for part in parts), initial=0)
    return [
        IndexedPart(split, number, first, part) for number, (part, first) in enumerate(zip(parts, firsts, strict=False))
    ]


def splits_of(split_stats: StatsBySplit) -> dict[str, Split]:
    return {split: split_stats[split].split() for split in SPLITS if split in split_stats}


def _write(folder: Location, unknown_id: int | None, table: pa.Table, split: str, number: int) -> StatsBySplit:
    return write_shard(table, folder, split, number, unknown_id) if len(table) else {}


def _write_in_order(finish: Finish, write: Write, placement: Placement, item: IndexedPart) -> StatsBySplit:
    table = finish(item)
    if item.split != "train" or not placement.held_out:
        return write(table, item.split, item.number)
    kept = placement.is_kept(item.first_row, len(table))
    return write(table.filter(kept), "train", item.number) | write(table.filter(~kept), "validation", item.number)


def _scatter(finish: Finish, placement: Placement, item: IndexedPart) -> Iterator[tuple[int, bytes]]:
    return ((shard, serialize(rows)) for shard, rows in placement.scatter(finish(item), item.first_row))


def _write_gathered(
    write: Write, placement: Placement, load: Load | None, blocks: Iterator[tuple[int, bytes]]
) -> list[StatsBySplit]:
    by_shard: dict[int, list[pa.Table]] = {}
    for shard, block in blocks:
        by_shard.setdefault(shard, []).append(deserialize(block))

    def written(shard: int) -> StatsBySplit:
        table, held = gather(by_shard[shard]), shard - placement.train_shards
        table = load(table) if load else table
        return write(table, "train", shard) if held < 0 else write(table, "validation", held)

    return [reduce(merge_stats, map(written, by_shard), {})]
