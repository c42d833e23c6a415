"""Sets TensorFlow up for one worker. This must come before its first operation."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import tensorflow as tf

from trainshed.errors import TrainshedError
from trainshed.launch.protocol import NO_GPU, Job

# One thread would finish the backward pass before it started the first bucket's all-reduce.
_THREADS_TO_OVERLAP = 2
_is_portable = ContextVar("is_portable", default=False)

log = logging.getLogger(__name__)


def configure_devices(job: Job, overlaps: bool = False) -> None:
    tf.get_logger().setLevel(logging.ERROR)
    tf.config.threading.set_intra_op_parallelism_threads(job.threads)
    least = _THREADS_TO_OVERLAP if overlaps or job.gpu == "required" else 1
    tf.config.threading.set_inter_op_parallelism_threads(max(job.threads, least))
    gpus = tf.config.list_physical_devices("GPU")
    if job.gpu != "required":
        tf.config.set_visible_devices([], "GPU")
        # Free on the CPU, and what makes a resumed run equal an uninterrupted one bit for bit.
        tf.config.experimental.enable_op_determinism()
        return
    if not gpus:
        raise TrainshedError(NO_GPU)
    tf.config.set_visible_devices(gpus[:1], "GPU")
    tf.config.experimental.set_memory_growth(gpus[0], True)
    name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "unnamed")
    log.info("GPU %s: %s", os.environ.get("CUDA_VISIBLE_DEVICES"), name)


def on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


@contextmanager
def stock_operations() -> Iterator[None]:
    """Turns the CPU speed-ups off, for tracing what XLA will compile or another machine will run."""
    token = _is_portable.set(True)
    try:
        yield
    finally:
        _is_portable.reset(token)


def uses_cpu_kernels() -> bool:
    """Returns whether what is being traced will run as TensorFlow's own CPU operations."""
    return not on_gpu() and not _is_portable.get()
