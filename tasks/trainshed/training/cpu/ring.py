"""Ring all-reduces that travel side by side.

The strategy starts each only once the one before it has ended, as NCCL needs. Over gRPC that leaves the link idle
whenever a bucket is copied or added up.
"""

from itertools import count

import tensorflow as tf

from trainshed.training.interfaces import Tensor

_AT_ONCE = 8
# Far from the strategy's own.
_GROUP_KEY = 2**24


class ConcurrentRings:
    """Sums a buffer over CPU workers, which must all trace their calls in the same order."""

    def __init__(self, workers: int) -> None:
        self._workers, self._keys = workers, count(_GROUP_KEY)
        # TensorFlow orders the operations that use the same variable.
        self._lanes = [tf.Variable(0.0) for _ in range(_AT_ONCE)]

    def __call__(self, buffer: Tensor) -> Tensor:
        key = next(self._keys)
        return tf.raw_ops.CollectiveReduceV2(
            input=buffer,
            group_size=self._workers,
            group_key=_GROUP_KEY,
            instance_key=key,
            ordering_token=[self._lanes[key % _AT_ONCE].handle],
            merge_op="Add",
            final_op="Id",
            communication_hint="ring",
        )
