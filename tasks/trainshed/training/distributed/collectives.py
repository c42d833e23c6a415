"""The workers as one MultiWorkerMirroredStrategy, and the few collectives that the loop needs."""

import json
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.eager import context

from trainshed.launch.protocol import Job
from trainshed.runs.timing import BUCKET_BYTES, ring_bytes
from trainshed.training.buckets import compressed, into_buckets, joined, parted
from trainshed.training.cpu import ConcurrentRings, SharedMemoryAllReduce
from trainshed.training.distributed.sparse_rows import as_blocks, merged
from trainshed.training.interfaces import Tensor

# The launcher's watchdog keeps the deadlines and can name the rank. TensorFlow's own, about 8 s, would fire
# first, on a busy machine too.
_TENSORFLOW_TIMEOUT_MS = 24 * 3600 * 1000


def bytes_in(tensors: Sequence[Tensor]) -> Tensor:
    """Returns the bytes in the dense tensors and the bytes in the sparse ones, as a pair."""
    sizes: tuple[list[Tensor], list[Tensor]] = ([], [])
    for tensor in tensors:
        sparse = isinstance(tensor, tf.IndexedSlices)
        parts = (tensor.values, tensor.indices) if sparse else (tensor,)
        sizes[sparse].extend(tf.size(part, tf.int64) * part.dtype.size for part in parts)
    return tf.cast(tf.stack([tf.add_n([tf.constant(0, tf.int64), *kind]) for kind in sizes]), tf.float64)


def shares_memory(job: Job, wanted: bool) -> bool:
    return wanted and job.hosts == 1 and job.gpu != "required"


class Collectives:
    """All-reduce and all-gather between the workers. The `_now` methods are for use outside a traced step."""

    def __init__(self, job: Job, shared_memory: bool = False) -> None:
        self.rank, self.size, self.hosts = job.rank, len(job.peers), job.hosts
        os.environ.pop("TF_CONFIG", None)
        if self.size > 1:
            task = {"type": "worker", "index": job.rank}
            os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": job.peers}, "task": task})
            context.context().configure_coordination_service(
                service_type="standalone",
                service_leader="/job:worker/replica:0/task:0",
                coordinated_jobs=[context.coordination_config_pb2.CoordinatedJob(name="worker", num_tasks=self.size)],
                heartbeat_timeout_in_ms=_TENSORFLOW_TIMEOUT_MS,
                cluster_register_timeout_in_ms=_TENSORFLOW_TIMEOUT_MS,
            )
        kinds = tf.distribute.experimental.CommunicationImplementation
        options = tf.distribute.experimental.CommunicationOptions(
            implementation=kinds.NCCL if job.gpu == "required" else kinds.RING
        )
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        with tf.device("CPU"):
            # Dense bytes, sparse bytes and seconds. The shared-memory all-reduce counts its own, in Python.
            self._graph_totals = tf.Variable([0.0] * 3, dtype=tf.float64)
        self._on_gpu = job.gpu == "required"
        self.sizes_vary = False
        """Whether a traced all-reduce sends another number of rows at each step. TensorFlow holds a collective to one
        shape for a whole call of a function, so such a call can take only one step."""
        self._all_reduce_now = tf.function(lambda values: self.run(self.all_reduce, values), autograph=False)
        self._all_gather_now = tf.function(lambda values: self.run(self._all_gather, values), autograph=False)
        self._rings, self._shared_memory = None if self._on_gpu else ConcurrentRings(self.size), None
        if shares_memory(job, shared_memory) and self.size > 1:
            self._shared_memory = SharedMemoryAllReduce.join(self.rank, lambda array: self.all_gather_now([array])[0])

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def _totals(self) -> NDArray[Any]:
        if self._shared_memory:
            return self._shared_memory.totals
        return np.zeros(3) if self.size == 1 else np.asarray(self._graph_totals.numpy())

    def bytes_sent(self) -> float:
        dense, sparse, _ = self._totals()
        return float(ring_bytes(dense, sparse, self.size))

    def seconds_in_all_reduce(self) -> float:
        return float(self._totals()[2])

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function` in the strategy's replica context, where collectives work."""
        return self._strategy.experimental_local_results(self._strategy.run(function, arguments))[0]

    def all_reduce(
        self, tensors: Sequence[Tensor], wires: Sequence[str | None] | None = None, merge_rows: bool = False
    ) -> list[Tensor]:
        """Sums each tensor over the workers. Call it inside `run`.

        `wires` gives each the type in which it travels, or None. Sparse tensors send only their rows, and with
        `merge_rows` no row repeats in the result.
        """
        sent = [merged(each) if merge_rows else each for each in tensors]
        if self.size == 1:
            return sent
        if self._shared_memory:
            return [merged(each) if merge_rows else each for each in self._shared_memory(sent)]
        # NCCL takes no bfloat16.
        wires = ["float16" if wire and self._on_gpu else wire for wire in wires or [None] * len(sent)]
        began, sizes = self._time_after(tensors), []

        def add_up(buffer: Tensor) -> Tensor:
            sizes.append(bytes_in([buffer]))
            return self._rings(buffer) if self._rings else tf.distribute.get_replica_context().all_reduce("SUM", buffer)

        sums = self._in_buckets(add_up, sent, wires, merge_rows)
        # What was sent during the backward pass has cost no time.
        self._graph_totals.assign_add(tf.concat([tf.add_n(sizes), [self._time_after(sums) - began]], 0))
        return sums

    def _in_buckets(
        self, add_up: Callable[[Tensor], Tensor], tensors: list[Tensor], wires: Sequence[str | None], merge_rows: bool
    ) -> list[Tensor]:
        sums = list(tensors)

        def send(indices: list[int]) -> None:
            kinds = [(sums[index].dtype, wires[index]) for index in indices]
            for bucket in into_buckets([sums[index] for index in indices], kinds, BUCKET_BYTES):
                own = [sums[indices[place]] for place in bucket]
                total = compressed(add_up, joined(own), kinds[bucket[0]][1])
                for place, piece in zip(bucket, parted(total, own), strict=True):
                    sums[indices[place]] = piece

        sparse = [index for index, tensor in enumerate(tensors) if isinstance(tensor, tf.IndexedSlices)]
        # NCCL's collectives run in the order in which they were traced, and embeddings end the backward pass.
        send([index for index in range(len(tensors)) if index not in sparse])
        if sparse:
            self.sizes_vary |= merge_rows or any(tensors[index].indices.shape[0] is None for index in sparse)
            blocks = as_blocks(add_up, self.rank, self.size, [tensors[index] for index in sparse], merge_rows)
            for index, block in zip(sparse, blocks, strict=True):
                sums[index] = block.values
            send(sparse)
            for index, block in zip(sparse, blocks, strict=True):
                sums[index] = tf.IndexedSlices(sums[index], block.indices, block.dense_shape)
        return sums

    def _time_after(self, tensors: Sequence[Tensor]) -> Tensor:
        with tf.control_dependencies(tf.nest.flatten(tensors, expand_composites=True)):
            # TensorFlow refuses its own clock where it must be deterministic, as it must on the CPU.
            return tf.timestamp() if self._on_gpu else tf.reshape(tf.numpy_function(time.time, [], tf.float64), ())

    def _all_gather(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [tf.distribute.get_replica_context().all_gather(tf.identity(tensor), axis=0) for tensor in tensors]

    def all_reduce_now(self, values: Sequence[Any]) -> list[NDArray[Any]]:
        tensors = [tf.convert_to_tensor(value) for value in values]
        return [tensor.numpy() for tensor in (self._all_reduce_now(tensors) if self.size > 1 and tensors else tensors)]

    def all_gather_now(self, values: Sequence[Any]) -> list[NDArray[Any]]:
        """Joins the workers' arrays along the first axis, in the order of their ranks."""
        if self._shared_memory:
            return self._shared_memory.all_gather(values)
        tensors = [tf.convert_to_tensor(value) for value in values]
        return [
            np.asarray(tensor) for tensor in (self._all_gather_now(tensors) if self.size > 1 and tensors else tensors)
        ]
