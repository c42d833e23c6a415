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
import pyarrow.compute as pc
from pyspark import RDD, SparkContext

from trainshed.config.data import SPLITS
from trainshed.config.recipe import Recipe
from trainshed.data.notes import BLANK_IMAGES, count, with_notes, without_notes
from trainshed.data.shards.arrow_io import Part, deserialize, serialize
from trainshed.data.shards.placement import HELD_OUT, Placement, gather
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import Schema
from trainshed.data.shards.writer import ShardWriter, StatsBySplit, merge_stats
from trainshed.errors import InputError
from trainshed.store import Location
from trainshed.store.records import StoredFile

_TASKS_PER_SLOT = 4

Item = TypeVar("Item")
PartT = TypeVar("PartT", bound=Part)


@dataclass(frozen=True)
class IndexedPart:
    """A part (a scratch file of the first pass), with its number and first row in its split."""

    split: str
    number: int
    first_row: int
    part: Any


@dataclass(frozen=True)
class Labelled:
    """Says that data is encoded for another model with a run's labels, to score that model on it."""

    recipe: Recipe
    """The run's own."""
    split: str
    """`train` if what counts are the rows that the run held out of it, and else `test`."""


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
    row_hashes: Location | None = None

    def spread(self, items: Sequence[Item]) -> "RDD[Item]":
        """Returns an RDD with one Spark task for each item."""
        return self.spark.parallelize(items, max(1, len(items)))

    def map(self, function: Callable[[Item], Any], items: Sequence[Item]) -> list[Any]:
        """Many items share a task, which costs tens of milliseconds however little it does."""
        tasks = min(len(items), _TASKS_PER_SLOT * self.spark.defaultParallelism)
        return _collected(self.spark.parallelize(items, tasks), function) if items else []

    def first_pass(
        self, pieces: Mapping[str, Sequence[Item]], write: Callable[[Item, Location], Sequence[PartT]]
    ) -> dict[str, list[PartT]]:
        """Runs `write` on each piece in a Spark task, and returns each split's parts in input order."""
        tasks = [
            (split, piece, self.scratch / f"{split}-{n}") for split in pieces for n, piece in enumerate(pieces[split])
        ]
        parts: dict[str, list[PartT]] = {split: [] for split in pieces}
        for split, written in _collected(self.spread(tasks), lambda task: (task[0], write(task[1], task[2]))):
            parts[split] += written
        self.refuse_empty(parts)
        return parts

    def refuse_empty(self, parts: Mapping[str, Sequence[Part]], after: str | None = None) -> None:
        for split in (split for split, found in parts.items() if not found):
            source = self.recipe.data.source_of(split)
            remedy = f" after {after}. Correct that function" if after else f". Point data.{split} at the data"
            raise InputError(f"data.{split}: {source} is empty: it holds no records{remedy}.")

    def placement(self, train: Sequence[Part], scattered: bool) -> Placement:
        data = self.recipe.data
        placement = Placement.of(train, 0 if data.validation else data.holdout or 0, scattered, self.piece_bytes)
        if placement.kept < 1:
            raise InputError(
                f"data.holdout takes {placement.held_out} of the {placement.rows} records of "
                f"{data.source_of('train')}, and leaves none to train on. Lower it."
            )
        return placement

    def second_pass(
        self,
        parts: Mapping[str, Sequence[Part]],
        placement: Placement,
        finish: Finish,
        schema: Schema,
        load: Load | None = None,
    ) -> StatsBySplit:
        """Writes the parts as shards, and returns each split's statistics.

        `finish` converts a part to its final columns. With `load`, shuffled rows hold only the location of their
        contents, and `load` fetches those for each shard.
        """
        write = partial(_write, ShardWriter.of(self.folder, schema, self.row_hashes))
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

    def manifest(self, schema: Schema, stats: StatsBySplit, files: list[StoredFile]) -> Manifest:
        count(BLANK_IMAGES, sum(each.blank_images for each in stats.values()))
        return Manifest.of(
            self.order, schema, {split: stats[split].split() for split in SPLITS if split in stats}, files
        )


def _collected(items: "RDD[Item]", function: Callable[[Item], Any]) -> list[Any]:
    return list(map(without_notes, items.map(partial(with_notes, function)).collect()))


def place(split: str, parts: Sequence[Part]) -> list[IndexedPart]:
    firsts = accumulate((part.rows for part in parts), initial=0)
    return [
        IndexedPart(split, number, first, part) for number, (part, first) in enumerate(zip(parts, firsts, strict=False))
    ]


def _write(writer: ShardWriter, table: pa.Table, split: str, number: int) -> StatsBySplit:
    if HELD_OUT not in table.column_names:
        return writer.write(table, split, number)
    held, table = table[HELD_OUT], table.drop_columns(HELD_OUT)
    kept = writer.write(table.filter(pc.invert(held)), "train", number)
    return kept | writer.write(table.filter(held), "validation", number)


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
