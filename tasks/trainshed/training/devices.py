"""Sets TensorFlow up for one worker. This must come before its first operation."""

import logging

import tensorflow as tf

from trainshed.errors import TrainshedError
from trainshed.launch.protocol import Job

log = logging.getLogger(__name__)


def configure_devices(job: Job) -> None:
    tf.get_logger().setLevel(logging.ERROR)
    tf.config.threading.set_intra_op_parallelism_threads(job.threads)
    tf.config.threading.set_inter_op_parallelism_threads(max(job.threads, 2) if job.gpu == "required" else job.threads)
    gpus = tf.config.list_physical_devices("GPU")
    if job.gpu != "required":
        tf.config.set_visible_devices([], "GPU")
        # Free on the CPU, and what makes a resumed run equal an uninterrupted one bit for bit.
        tf.config.experimental.enable_op_determinism()
        return
    if not gpus:
        raise TrainshedError(
            "TensorFlow sees no GPU, and this target pays for GPUs. Check the NVIDIA driver and the CUDA wheels "
            "on the nodes, or use a CPU target."
        )
    tf.config.set_visible_devices(gpus[:1], "GPU")
    tf.config.experimental.set_memory_growth(gpus[0], True)


def on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))
