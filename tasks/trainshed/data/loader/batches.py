"""Reads one worker's rows of each batch, as NumPy arrays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.config.recipe import Recipe, Train
from trainshed.data.loader.blocks import BlockedRows, blocked_rows
from trainshed.data.loader.sample_order import Integers, RecordOrder, first_token, locate, share
from trainshed.data.loader.shard_cache import Columns, ShardCache
from trainshed.data.shards.packing import Packer
from trainshed.data.shards.permutation import uniform
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import SAMPLE_ID, SOURCE

POSITION = "trainshed:position"
_RANDOM_NUMBERS = 4
# Scoring keeps no activations, so this many rows fit wherever training does.
_SCORING_ROWS = 64
# A read takes about half a second of training, so downloads start seconds before they are needed.
_READS_AHEAD = 8
_ROWS_OF_A_BLOCK, _TOKENS_OF_A_ROW = 8, 160


class Batches(Protocol):
    """One worker's view of a prepared split, as batches for training and scoring. `open_batches` returns one.

    Batches are arrays by the keys of the schema. A stream of tokens also has `weight`, 0 where nothing is scored.
    Encoded images are bytes here; the `open_batches` of `training.images` gives their pixels.

    Example:
        batches = open_batches(prepared, "train", recipe, rank=0, workers=1, scratch=scratch)
        images = batches.training(range(0, 10))["image"]  # [10, batch size, height, width, channels]
        labels = [batch["label"] for batch in batches.scoring(rank=0, workers=1)]
    """

    @property
    def rows_continue(self) -> bool:
        """Whether each row of a batch goes on from the same row of the batch before."""

    def training(self, batches: range) -> Columns:
        """Reads this worker's rows of some training batches.

        Args:
            batches: Consecutive batch numbers, counted from the start of training.

        Returns:
            Arrays shaped [batch, row, ...]. Images and tables also get `random`: repeatable uniform numbers for
            each row.
        """

    def scoring(self, rank: int, workers: int, most: int | None = None, ids: bool = False) -> Iterator[Columns]:
        """Reads this worker's share of one pass over the split.

        Args:
            rank: This worker's number, from 0.
            workers: How many workers share the pass.
            most: How many batches to sample from the split, or None for all.
            ids: Whether to add each row's `SampleID`, its `POSITION` in the split and any `SOURCE`. Text has none.

        Returns:
            Batches of arrays shaped [row, ...]. Over all ranks, each sample of those batches comes exactly once.
        """


def scoring_size_of(train: Train) -> int:
    """Returns how many rows are scored at a time."""
    return train.scoring_batch_size or min(train.batch_size, _SCORING_ROWS)


def _upcoming(batches: range) -> range:
    """Returns the first batch number of this read and of each of the next few."""
    return range(batches.start, batches.stop + _READS_AHEAD * len(batches), len(batches))


def _taken(column: Any, rows: Integers) -> NDArray[Any]:
    if isinstance(column, np.ndarray):
        return np.asarray(column[rows])
    if pa.types.is_large_binary(column.type):
        # One copy of each file, where `take` makes two.
        return np.array([column[row].as_py() for row in rows.tolist()], object)
    return np.asarray(column.take(rows))


@dataclass(frozen=True)
class _Records:
    """Batches of images or table rows."""

    cache: ShardCache
    order: RecordOrder
    rows: range
    scoring_size: int
    packer: Packer
    rows_continue = False

    def _gather(self, shards: Integers, rows: Integers, ids: bool = False) -> Columns:
        gathered: Columns = {}
        for shard in np.unique(shards):
            chosen = shards == shard
            for name, column in self.cache[int(shard)].items():
                if name not in (SAMPLE_ID, SOURCE) or ids:
                    values = _taken(column, rows[chosen])
                    if name not in gathered:
                        gathered[name] = np.empty(shards.shape + values.shape[1:], values.dtype)
                    gathered[name][chosen] = values
        return self.packer(gathered)

    def training(self, batches: range) -> Columns:
        places = self.order.places(batches, self.rows)
        if self.cache.is_remote:
            self.cache.expect(self.order.records(self.order.places(_upcoming(batches), self.rows))[0].ravel().tolist())
        random = uniform(self.order.seed, places[..., None], np.arange(_RANDOM_NUMBERS))
        return self._gather(*self.order.records(places)) | {"random": random}

    def scoring(self, rank: int, workers: int, most: int | None = None, ids: bool = False) -> Iterator[Columns]:
        """Gives each worker whole batches, so a batch holds the same records however many workers there are."""
        total = sum(self.order.shard_rows)
        count = min(total, most * self.scoring_size) if most else total
        starts = range(0, count, self.scoring_size)
        for batch in share(len(starts), rank, workers):
            records = np.arange(starts[batch], min(starts[batch] + self.scoring_size, count))
            # Files often come sorted by class. In `source` order the first records count, as they do in Caffe.
            if self.order.shuffled and count < total:
                records = _spread(records, count, total)
            yield self._gather(*locate(records, self.order.shard_rows), ids) | ({POSITION: records} if ids else {})


@dataclass(frozen=True)
class _RecordsByBlock(_Records):
    """Deals out blocks, where other batches are dealt in their order."""

    blocked: BlockedRows

    def scoring(self, rank: int, workers: int, most: int | None = None, ids: bool = False) -> Iterator[Columns]:
        own = np.flatnonzero(self.blocked.blocks % workers == rank)
        for start in range(0, len(own), self.scoring_size)[:most]:
            chosen = own[start : start + self.scoring_size]
            yield self._gather(self.blocked.shards[chosen], self.blocked.rows[chosen])


def _spread(numbers: Integers, count: int, total: int) -> Integers:
    """Cuts `total` records into `count` even ranges, and picks a fixed random record from each numbered range."""
    first, end = numbers * total // count, (numbers + 1) * total // count
    return np.minimum(first + (uniform(0, numbers, 0) * (end - first)).astype(np.int64), end - 1)


class _Text:
    """Batches of text for a language model.

    `label` is the token to predict and `tokens` the one before it; `weight` is 0 where nothing is scored.
    """

    rows_continue = True

    def __init__(self, cache: ShardCache, recipe: Recipe, start_id: int | None, rows: range) -> None:
        self._cache, self._start_id, self._rows = cache, start_id, rows
        self._batch_size, self._length = recipe.train.batch_size, recipe.train.sequence_length
        self._ends = np.cumsum([shard.tokens for shard in cache.shards])
        self._total = int(self._ends[-1])

    def _read_wrapping(self, start: int, count: int) -> NDArray[Any]:
        """Returns `count` tokens from `start`. The text wraps around at its end."""
        segments = []
        while count:
            start %= self._total
            shard = int(np.searchsorted(self._ends, start, side="right"))
            tokens = self._cache[shard]["tokens"]
            segments.append(tokens[start - (self._ends[shard] - len(tokens)) :][:count])
            start, count = start + len(segments[-1]), count - len(segments[-1])
        return np.concatenate(segments)

    def _windows(self, starts: list[int], count: int) -> Columns:
        tokens = np.stack([self._read_wrapping(start - 1, count + 1) for start in starts])
        # A start token always follows an end token; scoring it would understate the perplexity.
        weight = (tokens[:, 1:] != self._start_id).astype(np.float32)
        return {"tokens": tokens[:, :-1], "label": tokens[:, 1:], "weight": weight}

    def training(self, batches: range) -> Columns:
        rows = self._rows
        starts = [first_token(self._total, self._batch_size, self._length, batches.start, row) for row in rows]
        if self._cache.is_remote:
            places = np.add.outer((np.array(_upcoming(batches)) - batches.start) * self._length, starts) % self._total
            self._cache.expect(np.searchsorted(self._ends, places.ravel(), side="right").tolist())
        return {
            name: np.ascontiguousarray(column.reshape(len(rows), len(batches), self._length).swapaxes(0, 1))
            for name, column in self._windows(starts, len(batches) * self._length).items()
        }

    def scoring(self, rank: int, workers: int, most: int | None = None, ids: bool = False) -> Iterator[Columns]:
        """Cuts the text into as many rows as a batch has, so the score does not depend on the workers."""
        row_count = min(self._batch_size, math.ceil(self._total / self._length))
        return self._batches([share(self._total, row, row_count) for row in share(row_count, rank, workers)], most)

    def _batches(self, rows: list[range], most: int | None) -> Iterator[Columns]:
        lengths = np.array([len(row) for row in rows])
        for offset in range(0, max(lengths, default=0), self._length)[:most]:
            batch = self._windows([row.start + offset for row in rows], self._length)
            batch["weight"] *= offset + np.arange(self._length) < lengths[:, None]
            yield batch


class _TextByBlock(_Text):
    """Deals out stretches of the text as blocks, and reads only the start of a long one."""

    def scoring(self, rank: int, workers: int, most: int | None = None, ids: bool = False) -> Iterator[Columns]:
        block = share(self._total, rank, workers)
        rows = [share(len(block), row, _ROWS_OF_A_BLOCK) for row in range(_ROWS_OF_A_BLOCK)]
        rows = [range(block.start + row.start, block.start + row.stop) for row in rows]
        return self._batches(rows, most or math.ceil(_TOKENS_OF_A_ROW / self._length))


def open_batches(
    prepared: Prepared,
    split: str,
    recipe: Recipe,
    rank: int,
    workers: int,
    scratch: Path,
    streams: int | None = None,
    by_block: bool = False,
) -> Batches:
    """Opens a prepared split for one worker. `rank` and `workers` choose its rows of the training batches.

    Opened `by_block`, `scoring(block, BLOCKS)` gives the rows of one block.
    """
    limit = math.ceil(recipe.data.cache_gib * 2**30) if recipe.data.cache_gib else None
    cache, train = ShardCache(prepared, split, scratch, limit), recipe.train
    rows = share(train.batch_size, rank, workers)
    if prepared.schema.sampling == "token_stream":
        start = recipe.data.text.start
        return (_TextByBlock if by_block else _Text)(
            cache, recipe, prepared.vocabulary.index(start) if start else None, rows
        )
    sizes = [shard.rows for shard in cache.shards]
    order = RecordOrder(sizes, train.batch_size, recipe.seed, prepared.manifest.order == "shuffled", streams)
    shared = cache, order, rows, scoring_size_of(train), prepared.packer
    return _RecordsByBlock(*shared, blocked_rows(prepared, split)) if by_block else _Records(*shared)
