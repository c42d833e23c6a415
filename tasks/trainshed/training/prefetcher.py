"""Reads batches ahead of their use and copies them to the device, on a thread of its own."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import tensorflow as tf

from trainshed.data.loader.batches import Batches
from trainshed.data.loader.shard_cache import Columns
from trainshed.training.joined_columns import joined
from trainshed.training.step_planner import StepPlanner


def on_device(columns: Columns) -> Columns:
    """Returns the columns as tensors, and `joined`."""
    with tf.device("GPU" if tf.config.list_logical_devices("GPU") else "CPU"):
        return {name: tf.identity(column) for name, column in joined(columns).items()}


def one_ahead(batches: Iterable[Columns]) -> Iterator[Columns]:
    """Reads each batch while the one before it is used."""
    remaining = iter(batches)
    with ThreadPoolExecutor(1, "reader") as thread:
        upcoming = thread.submit(next, remaining, None)
        while batch := upcoming.result():
            upcoming = thread.submit(next, remaining, None)
            yield batch


class Prefetcher:
    """Prefetches many steps' batches at once, however few the loop takes at a time: a read has a fixed cost."""

    def __init__(self, batches: Batches, planner: StepPlanner, accumulate: int, step: int) -> None:
        self._batches, self._planner, self._accumulate = batches, planner, accumulate
        self._thread = ThreadPoolExecutor(1, "reader")
        self._steps = range(step, step)
        self._columns: Columns = {}
        self._upcoming = self._read(step, 1)

    def _read(self, step: int, count: int) -> Future[tuple[range, Columns]]:
        steps = range(step, self._planner.read_end(step, count))
        batches = range(steps.start * self._accumulate, steps.stop * self._accumulate)
        return self._thread.submit(lambda: (steps, on_device(self._batches.training(batches)) if steps else {}))

    def take(self, step: int, longest: int) -> tuple[range, Columns]:
        """Returns the block of steps that begins at `step`, and its batches.

        Workers that pass the same arguments get the same steps.
        """
        if step not in self._steps:
            self._steps, self._columns = self._upcoming.result()
            self._upcoming = self._read(self._steps.stop, longest)
        steps = range(step, min(self._planner.block_end(step, longest), self._steps.stop))
        if steps == self._steps:
            return steps, self._columns
        first, end = ((edge - self._steps.start) * self._accumulate for edge in (steps.start, steps.stop))
        return steps, {name: column[first:end] for name, column in self._columns.items()}
