"""Decides which samples form batch n: a function of the seed, the data and n, whichever workers read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.data.shards.permutation import mix, permute

# Each stream feeds fixed rows of the batch from one segment of the epoch, so a worker reads only its streams' shards.
STREAMS = 64
# Data of more shards is too much to download anew in each epoch.
_SHARDS_TO_STAY_PUT = 256

Integers = NDArray[np.int64]


def share(total: int, rank: int, workers: int) -> range:
    """Returns one worker's range of `total` items, divided as evenly as possible."""
    return range(total * rank // workers, total * (rank + 1) // workers)


def fixed_streams(shards: int, workers: int) -> int | None:
    """Returns a new run's `RecordOrder.streams`: so many that no two of its workers share one."""
    return workers * max(STREAMS // workers, 1) if shards > _SHARDS_TO_STAY_PUT else None


def locate(indices: Integers, lengths: Sequence[int] | Integers) -> tuple[Integers, Integers]:
    """Maps indices into the concatenated shards to the shard of each, and the row in it."""
    ends = np.cumsum(lengths)
    shards = np.searchsorted(ends, indices, side="right")
    return shards, indices - (ends - lengths)[shards]


@dataclass(frozen=True)
class RecordOrder:
    """The order in which training reads records. Batches follow without a gap; each epoch holds each record once."""

    shard_rows: Sequence[int]
    batch_size: int
    seed: int
    shuffled: bool
    streams: int | None = None
    """If given, each stream keeps its records, and starts each pass elsewhere. A pass is about an epoch."""

    def places(self, batches: range, rows: range) -> Integers:
        """Returns the place of each batch's rows: how many samples came before each."""
        return np.add.outer(np.array(batches, np.int64) * self.batch_size, np.array(rows, np.int64))

    def records(self, places: Integers) -> tuple[Integers, Integers]:
        """Returns the shard, and the row in it, of the record at each place."""
        sizes = np.array(self.shard_rows, np.int64)
        total = int(sizes.sum())
        epochs, offsets = np.divmod(places, total)
        if not self.shuffled:
            return locate(offsets, sizes)
        if self.streams and total >= self.batch_size:
            epochs, offsets = self._in_own_segments(places, total)
        else:
            offsets = self._grouped_by_stream(places, places - offsets, total)
        shards, rows = np.empty_like(places), np.empty_like(places)
        for epoch in np.unique(epochs):
            within = epochs == epoch
            order = permute(np.arange(len(sizes)), len(sizes), mix(self.seed, 0 if self.streams else epoch))
            visited, rows[within] = locate(offsets[within], sizes[order])
            shards[within] = order[visited]
        return shards, permute(rows, sizes[shards], mix(self.seed, epochs, shards))

    def _stream_rows(self, places: Integers) -> tuple[Integers, Integers]:
        """Returns where in the batch each place's stream begins and ends."""
        streams = min(self.streams or STREAMS, self.batch_size)
        bounds = np.arange(streams + 1) * self.batch_size // streams
        stream = np.searchsorted(bounds, places % self.batch_size, side="right") - 1
        return bounds[stream], bounds[stream + 1]

    def _in_own_segments(self, places: Integers, total: int) -> tuple[Integers, Integers]:
        """Returns how often each place's stream has been through its segment, and the record that it is at."""
        first_row, end_row = self._stream_rows(places)
        start, end = (row * total // self.batch_size for row in (first_row, end_row))
        batches, row = np.divmod(places, self.batch_size)
        passes, within = np.divmod(batches * (end_row - first_row) + row - first_row, end - start)
        turn = (mix(self.seed, passes, first_row) % 2**62).astype(np.int64)
        return passes, start + (within + turn) % (end - start)

    def _grouped_by_stream(self, places: Integers, epoch_starts: Integers, total: int) -> Integers:
        """Renumbers an epoch's places so that those of one stream are consecutive."""
        first_row, end_row = self._stream_rows(places)

        def count(before: Integers, low: Any, high: Integers) -> Integers:
            """Counts the places below `before` whose row is in [low, high)."""
            batches, row = np.divmod(before, self.batch_size)
            counted: Integers = batches * (high - low) + np.clip(row - low, 0, high - low)
            return counted

        in_earlier_streams = count(epoch_starts + total, 0, first_row) - count(epoch_starts, 0, first_row)
        within = count(places, first_row, end_row) - count(epoch_starts, first_row, end_row)
        return in_earlier_streams + within


def first_token(total_tokens: int, batch_size: int, length: int, batch: int, row: int) -> int:
    """Returns the position in the text at which one row of a batch starts.

    The text wraps around. Rows start evenly spaced and each batch continues them, so a row's recurrent state always
    fits what comes next.
    """
    return (total_tokens * row // batch_size + batch * length) % total_tokens
