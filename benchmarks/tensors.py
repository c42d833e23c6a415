"""The bytes that the operations of a GPU's step read and write, counted in its graph before any optimisation."""

import secrets
from contextlib import nullcontext
from unittest import mock

import tensorflow as tf

from benchmarks import inputs
from benchmarks.hosts import recipe_for
from benchmarks.product import WORK, print_table
from tests.support.gpu_trace import gpu_stepper, seeing_a_gpu
from trainshed.config.target import load_target
from trainshed.data.synthetic import synthetic_data
from trainshed.launch.protocol import Job
from trainshed.project.recipe_file import load_recipe
from trainshed.stages.plan import make_plan
from trainshed.store import Location

# These hand a buffer on, or read only its shape.
_NO_COPY = {"Const", "Identity", "IdentityN", "Placeholder", "ReadVariableOp", "Reshape", "Squeeze", "ExpandDims"}
_NO_COPY |= {"StopGradient", "Shape", "ShapeN", "Size", "EnsureShape"}


def gigabytes(job):
    with seeing_a_gpu():
        stepper, batches = gpu_stepper(job, WORK, 8)
        batch = {name: tf.convert_to_tensor(column[0]) for name, column in batches.items()}
        graph = (
            tf.function(stepper._step, autograph=False).get_concrete_function(tf.constant(0, tf.int64), [batch]).graph
        )
    tensors = [each for op in graph.get_operations() if op.type not in _NO_COPY for each in (*op.inputs, *op.outputs)]
    return (
        sum((each.shape.num_elements() or 0) * each.dtype.size for each in tensors if each.dtype != tf.resource) / 1e9
    )


def main(_):
    data = {"train": inputs.noisy_lmdb(WORK / "large", 200, (224, 224, 3)), "classes": 1000}
    recipe = load_recipe(recipe_for("resnet50", data, batch_size=128, precision="mixed_bfloat16", jit=False))
    run = make_plan(recipe, load_target("local"), Location(str(WORK / "traced")), secrets.token_hex(4), 1).begin()
    where = {"run_uri": run.folder.uri, "prepared_uri": synthetic_data(recipe, WORK, False).folder.uri}
    job = Job(kind="train", lease=0, snapshot=None, gpu="none", peers=[""], scratch=str(WORK), **where)
    ways = {
        "trainshed": nullcontext(),
        "With Keras's batch norm": mock.patch("trainshed.training.build.fuse_batch_norms"),
    }
    rows = []
    for name, way in ways.items():
        with way:
            rows.append([name, f"{gigabytes(job):.0f}"])
    print_table(["ResNet-50 at batch 128, mixed_bfloat16", "GB a step"], rows)
