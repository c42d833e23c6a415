"""Ring all-reduces that travel side by side.

The strategy starts each only once the one before it has ended, as NCCL needs. Over gRPC that leaves the link idle
whenever a bucket is copied or added up.
"""

from itertools import count, cycle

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
        self._variables = [tf.Variable(0.0) for _ in range(_AT_ONCE)]
        self._lanes = cycle(self._variables)

    def _key(self) -> Tensor:
        """Returns a key that is new in each call of a traced function, since TensorFlow holds a key to one shape."""
        if tf.executing_eagerly():
            return tf.constant(next(self._keys))
        graph = tf.compat.v1.get_default_graph()
        while getattr(graph, "is_control_flow_graph", False):
            graph = graph.outer_graph
        with graph.as_default():
            return graph.capture_call_time_value(self._key, tf.TensorSpec((), tf.int32))

    def __call__(self, buffer: Tensor) -> Tensor:
        return tf.raw_ops.CollectiveReduceV2(
            input=buffer,
            group_size=self._workers,
            group_key=_GROUP_KEY,
            instance_key=self._key(),
            ordering_token=[next(self._lanes).handle],
            merge_op="Add",
            final_op="Id",
            communication_hint="ring",
        )
