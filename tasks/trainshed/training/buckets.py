"""Packs tensors into buckets, each of which is all-reduced as soon as its tensors are there."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from trainshed.training.interfaces import Tensor

AllReduce = Callable[[Tensor], Tensor]
# Below float16's largest number, with room for rounding.
_FLOAT16_EXPONENT = 14


def _bytes(tensor: Tensor) -> int:
    return int(tensor.shape.num_elements() or 0) * int(tensor.dtype.size)


def into_buckets(tensors: Sequence[Tensor], kinds: Sequence[Any], full: float) -> list[list[int]]:
    """Returns the indices in each bucket. A bucket holds one kind, and a tensor of `full` bytes is one by itself.

    The backward pass gives the last weight's gradient first, so that is where they start.
    """
    buckets: list[list[int]] = []
    filling: dict[Any, list[int]] = {}
    for index in reversed(range(len(tensors))):
        if _bytes(tensors[index]) >= full:
            buckets.append([index])
            continue
        (bucket := filling.setdefault(kinds[index], [])).append(index)
        if sum(_bytes(tensors[each]) for each in bucket) >= full:
            buckets.append(filling.pop(kinds[index]))
    return [*buckets, *filling.values()]


def joined(tensors: Sequence[Tensor]) -> Tensor:
    # The identity gives a buffer a device, without which all_reduce refuses it.
    return tf.identity(tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0))


def parted(buffer: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    pieces = tf.split(buffer, tf.stack([tf.size(tensor) for tensor in like])) if len(like) > 1 else [buffer]
    return [tf.ensure_shape(tf.reshape(piece, tf.shape(it)), it.shape) for piece, it in zip(pieces, like, strict=True)]


def compressed(all_reduce: AllReduce, buffer: Tensor, wire: str | None) -> Tensor:
    """Sums `buffer` in the type `wire`. float16 is scaled, so that no sum overflows and small values survive."""
    if wire is None:
        return all_reduce(buffer)
    if wire == "bfloat16":
        return tf.cast(all_reduce(tf.cast(buffer, wire)), buffer.dtype)
    largest = tf.maximum(tf.reduce_max(buffer), -tf.reduce_min(buffer))
    # The workers' largest values, added up, bound every partial sum. It is not finite if one of them is not.
    bound = all_reduce(tf.reshape(tf.cast(tf.maximum(largest, 1e-30), tf.float32), [1]))[0]
    scale = tf.cast(2.0 ** (_FLOAT16_EXPONENT - tf.math.ceil(tf.math.log(bound) / tf.math.log(2.0))), buffer.dtype)
    return tf.cast(all_reduce(tf.cast(buffer * scale, wire)), buffer.dtype) / scale
