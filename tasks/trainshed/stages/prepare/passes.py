"""Runs the two passes of prepare, for every kind of data.

The first pass reads pieces (slices of the input, one for each Spark task) and writes parts (scratch files). The second
turns the parts into shards, shuffled or in order, each row into the split that its side names.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark import RDD, SparkContext

from trainshed.config.data import SPLITS
from trainshed.data.notes import BLANK_IMAGES, count, with_notes, without_notes
from trainshed.data.plan import DataPlan
from trainshed.data.shards.arrow_io import Part, deserialize, serialize
from trainshed.data.shards.placement import Placement, gather
from trainshed.data.shards.prepared import GIVEN_TEST, Manifest
from trainshed.data.shards.schema import SEEN, SIDE, TRAINED, Schema
from trainshed.data.shards.writer import ShardWriter, StatsBySplit, merge_stats
from trainshed.data.splitting.sides import Division
from trainshed.data.tables.parts import joined
from trainshed.data.tables.workspace import Workspace
from trainshed.errors import InputError
from trainshed.spark.session import task_scratch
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


Finish = Callable[[IndexedPart], pa.Table]
Write = Callable[[pa.Table, str, int], StatsBySplit]


@dataclass(frozen=True)
class PrepareJob:
    """The Spark context, settings and folders with which one recipe's data is prepared."""

    spark: SparkContext
    plan: DataPlan
    folder: Location
    scratch: Location
    piece_bytes: int

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.plan, self.map, self.scratch, task_scratch, self.piece_bytes)

    def spread(self, items: Sequence[Item]) -> "RDD[Item]":
        """Returns an RDD with one Spark task for each item."""
        return self.spark.parallelize(items, max(1, len(items)))

    def map(self, function: Callable[[Item], Any], items: Sequence[Item]) -> list[Any]:
        """Calls a function on each item in Spark's tasks. Many share a task, which costs tens of milliseconds."""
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
        if split := next((split for split, found in parts.items() if not found), None):
            remedy = f" after {after}. Correct that function" if after else f". Point data.{split} at the data"
            raise InputError(f"data.{split}: {self.plan.sources[split]} is empty: it holds no records{remedy}.")

    def second_pass(
        self,
        parts: Mapping[str, Sequence[Part]],
        finish: Finish,
        schema: Schema,
        division: Division | None = None,
        shuffles_first: bool = False,
    ) -> StatsBySplit:
        """Writes the parts as shards, and returns each split's statistics.

        `finish` converts a part to its final columns. If it `shuffles_first`, that gets only the rows of one shard.
        """
        keeps_given = bool(division and division.seen.get("test") and schema.sampling == "rows")
        write = partial(_write, ShardWriter.of(self.folder, schema), keeps_given)
        indexed = [item for split in parts for item in place(split, parts[split])]
        shuffled = [item for item in indexed if item.split == "train" and self.plan.order == "shuffled"]
        in_order = [item for item in indexed if item.split != "train" or self.plan.order != "shuffled"]
        split_stats = [self.spread(in_order).map(partial(_write_in_order, finish, write))] if in_order else []
        placement = Placement.of([item.part for item in shuffled or indexed], self.piece_bytes)
        if shuffled and shuffles_first:
            tasks = min(placement.shards, self.spark.defaultParallelism)
            shares = self.spread([range(task, placement.shards, tasks) for task in range(tasks)])
            split_stats.append(shares.map(partial(_write_picked, finish, write, placement, shuffled)))
        elif shuffled:
            blocks = self.spread(shuffled).flatMap(partial(_scatter, finish, placement))
            split_stats.append(blocks.partitionBy(placement.shards, int).mapPartitions(partial(_write_gathered, write)))
        # Reduced as a tree, since each task's statistics hold a sum the size of an image.
        return reduce(
            merge_stats, (rdd.treeReduce(merge_stats, depth=2 if len(indexed) > 64 else 1) for rdd in split_stats)
        )

    def manifest(self, schema: Schema, stats: StatsBySplit, files: list[StoredFile], division: Division) -> Manifest:
        splits = {split: stats[split].split() for split in SPLITS if split in stats}
        count(BLANK_IMAGES, sum(stats[split].blank_images for split in splits))
        for file in (file for each in division.trained.sets for file in each.files):
            (division.trained.folder / file.name).copy_to(self.folder / file.name)
        sides = {
            "seen": division.seen,
            "given_test": stats[GIVEN_TEST].split() if GIVEN_TEST in stats else None,
            "trained_rows": list(division.trained.sets),
            "has_unknown_rows": not division.trained.is_whole,
        }
        return Manifest.of(self.plan.order, schema, splits, files).model_copy(update=sides)


def _collected(items: "RDD[Item]", function: Callable[[Item], Any]) -> list[Any]:
    return list(map(without_notes, items.map(partial(with_notes, function)).collect()))


def place(split: str, parts: Sequence[Part]) -> list[IndexedPart]:
    firsts = accumulate((part.rows for part in parts), initial=0)
    return [
        IndexedPart(split, number, first, part) for number, (part, first) in enumerate(zip(parts, firsts, strict=False))
    ]


def _write(writer: ShardWriter, keeps_given: bool, table: pa.Table, split: str, number: int) -> StatsBySplit:
    if SIDE not in table.column_names:
        return writer.write(table, split, number)
    sides = table[SIDE].to_numpy()

    def where(chosen: np.ndarray) -> pa.Table:
        return table if chosen.all() else table.filter(chosen)

    stats = writer.write(where(sides == TRAINED).drop_columns(SIDE), "train", number)
    stats |= writer.write(where(sides < SEEN), "validation" if split == "train" else split, number)
    return stats | (writer.write(table, GIVEN_TEST, number) if keeps_given and split == "test" else {})


def _write_in_order(finish: Finish, write: Write, item: IndexedPart) -> StatsBySplit:
    return write(finish(item), item.split, item.number)


def _scatter(finish: Finish, placement: Placement, item: IndexedPart) -> Iterator[tuple[int, bytes]]:
    return ((shard, serialize(rows)) for shard, rows in placement.scatter(finish(item), item.first_row))


def _write_gathered(write: Write, blocks: Iterator[tuple[int, bytes]]) -> list[StatsBySplit]:
    by_shard: dict[int, list[pa.Table]] = {}
    for shard, block in blocks:
        by_shard.setdefault(shard, []).append(deserialize(block))
    return [reduce(merge_stats, (write(gather(tables), "train", shard) for shard, tables in by_shard.items()), {})]


def _write_picked(
    finish: Finish, write: Write, placement: Placement, items: Sequence[IndexedPart], shards: range
) -> StatsBySplit:
    """Writes some shards from their rows in each part. For small rows, that is faster than Spark's shuffle."""
    with tempfile.TemporaryDirectory(dir=task_scratch()) as folder:
        items = place("train", joined([item.part for item in items], Path(folder)))
        places = [
            dict(placement.scatter(pa.table({"row": np.arange(item.part.rows)}), item.first_row)) for item in items
        ]

        def rows_of(shard: int) -> Iterator[pa.Table]:
            for item, by_shard in zip(items, places, strict=True):
                if own := by_shard.get(shard):
                    table = finish(replace(item, part=replace(item.part, picked=own["row"].to_numpy())))
                    yield table.append_column("position", own["position"])

        return reduce(merge_stats, (write(gather(list(rows_of(shard))), "train", shard) for shard in shards), {})
