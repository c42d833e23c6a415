"""All-reduces tensors through shared memory, from inside a traced step."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainshed.training.buckets import joined, parted
from trainshed.training.cpu.shared_memory import SharedMemory
from trainshed.training.interfaces import Tensor

# Copying a larger tensor into a buffer and out of it costs more than sending it alone.
_LARGEST_TO_PACK = 2**16


class SharedMemoryAllReduce:
    """An all-reduce for CPU workers on one host. Sparse tensors are all-gathered by row."""

    def __init__(self, memory: SharedMemory) -> None:
        self._memory = memory
        self.totals = np.zeros(3)
        """The dense bytes, the sparse bytes and the seconds so far."""

    @classmethod
    def join(cls, rank: int, all_gather: Callable[[NDArray[Any]], NDArray[Any]]) -> Self | None:
        """Connects to the other workers. Returns None on every worker unless each can map the others' memory."""
        memory = SharedMemory.join(rank, all_gather)
        return cls(memory) if memory else None

    def all_gather(self, values: Sequence[Any]) -> list[NDArray[Any]]:
        return self._memory.exchange([], [np.asarray(value) for value in values])

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Sends the small tensors of each type in one buffer, since each tensor has a fixed cost."""
        small: dict[Any, dict[int, Tensor]] = {}
        alone = {}
        for index, tensor in enumerate(tensors):
            if isinstance(tensor, tf.IndexedSlices) or (tensor.shape.num_elements() or 0) > _LARGEST_TO_PACK:
                alone[index] = tensor
            else:
                small.setdefault(tensor.dtype, {})[index] = tensor
        results = self._exchange([*alone.values(), *(joined(list(group.values())) for group in small.values())])
        sums = dict(zip(alone, results, strict=False))
        for group, total in zip(small.values(), results[len(alone) :], strict=True):
            sums |= dict(zip(group, parted(total, list(group.values())), strict=True))
        return [sums[index] for index in range(len(tensors))]

    def _exchange(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        dense = [tensor for tensor in tensors if not isinstance(tensor, tf.IndexedSlices)]
        rows = [part for t in tensors if isinstance(t, tf.IndexedSlices) for part in (t.values, t.indices)]

        def exchange(*arrays: NDArray[Any]) -> list[NDArray[Any]]:
            began = time.monotonic()
            results = self._memory.exchange(arrays[: len(dense)], arrays[len(dense) :])
            sizes = [array.nbytes for array in arrays]
            self.totals += (sum(sizes[: len(dense)]), sum(sizes[len(dense) :]), time.monotonic() - began)
            return results

        results = tf.nest.flatten(tf.numpy_function(exchange, [*dense, *rows], [t.dtype for t in (*dense, *rows)]))
        for index, (result, given) in enumerate(zip(results, (*dense, *rows), strict=True)):
            result.set_shape(given.shape if index < len(dense) else (None, *given.shape[1:]))
        sums, gathered = iter(results[: len(dense)]), iter(results[len(dense) :])
        return [
            tf.IndexedSlices(next(gathered), next(gathered), t.dense_shape)
            if isinstance(t, tf.IndexedSlices)
            else next(sums)
            for t in tensors
        ]
