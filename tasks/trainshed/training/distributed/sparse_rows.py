"""Turns embeddings' gradients into dense blocks that can be all-reduced, with a graph that ignores the group's size."""

from collections.abc import Sequence

import tensorflow as tf

from trainshed.training.buckets import AllReduce
from trainshed.training.interfaces import Tensor


def merged(rows: Tensor) -> Tensor:
    """Adds up the rows that repeat in a sparse gradient. Any other is returned as it is."""
    if not isinstance(rows, tf.IndexedSlices):
        return rows
    indices, places = tf.unique(rows.indices)
    return tf.IndexedSlices(
        tf.math.unsorted_segment_sum(rows.values, places, tf.size(indices)), indices, rows.dense_shape
    )


def _whole_numbers(all_reduce: AllReduce, numbers: Tensor) -> Tensor:
    """All-reduces integers as float64, which holds them exactly: the all-reduce's split has no int64 GPU kernel."""
    return tf.cast(all_reduce(tf.identity(tf.cast(numbers, tf.float64))), tf.int64)


def as_blocks(
    all_reduce: AllReduce, rank: int, workers: int, tables: Sequence[tf.IndexedSlices], merge: bool
) -> list[tf.IndexedSlices]:
    """Gives each gradient the indices of all workers, with zeros in the rows of others. Their values then add up.

    With `merge`, a row that several use is there once, so a block is never larger than its table.
    """
    own = tf.stack([tf.size(table.indices, tf.int64) for table in tables])
    counts = _whole_numbers(all_reduce, tf.one_hot(rank, workers, dtype=tf.int64)[:, None] * own)
    totals, starts = tf.reduce_sum(counts, 0), tf.reduce_sum(counts[:rank], 0)
    places = [starts[number] + tf.range(own[number]) for number in range(len(tables))]
    padded = [
        tf.scatter_nd(places[number][:, None], tf.cast(table.indices, tf.int64), totals[number][None])
        for number, table in enumerate(tables)
    ]
    together, ends = _whole_numbers(all_reduce, tf.concat(padded, 0)), tf.cumsum(totals)
    blocks, everyones = [], [together[ends[number] - totals[number] : ends[number]] for number in range(len(tables))]
    for table, indices, place in zip(tables, everyones, places, strict=True):
        if merge:
            indices, merged_places = tf.unique(indices)
            place = tf.gather(merged_places, place)
        values = tf.math.unsorted_segment_sum(table.values, place, tf.size(indices))
        blocks.append(tf.IndexedSlices(values, tf.cast(indices, table.indices.dtype), table.dense_shape))
    return blocks
