"""Traces a training step as a GPU worker would, on a machine that has none."""

from contextlib import contextmanager
from unittest import mock

import tensorflow as tf
from tensorflow.python.framework import kernels

from trainshed.training.build import build_model
from trainshed.training.distributed.collectives import Collectives
from trainshed.training.distributed.sync import synchronisation
from trainshed.training.images.batches import open_batches
from trainshed.training.step import ControlFlags, Stepper


@contextmanager
def seeing_a_gpu():
    with (
        mock.patch("tensorflow.config.get_visible_devices", return_value=["GPU"]),
        mock.patch("keras.src.backend.tensorflow.rnn._is_gpu_available", return_value=True),
    ):
        yield


def _group(job, workers, hosts):
    collectives = Collectives(job.model_copy(update={"gpu": "required"}))
    collectives.size, collectives.hosts = workers, hosts
    exchange = collectives._strategy.extended._cross_device_ops
    for part in (exchange, *exchange._launchers):
        part._group_size = workers
    # The other workers do not exist, so nothing can be exchanged outside a trace.
    collectives.all_reduce_now = list
    return collectives


def gpu_stepper(job, scratch, workers, hosts=None):
    """Gives rank 0's stepper and a step's batches. Call it, and trace, while `seeing_a_gpu`."""
    collectives, built = _group(job, workers, hosts or workers), build_model(job)
    recipe, changed = built.run.recipe, built.step_state(workers)
    batches = open_batches(built.prepared, "train", recipe, 0, 1, scratch).training(range(recipe.train.accumulate))
    sync = synchronisation(collectives, recipe.sync, built.model, built.parts.update, changed.statistics, 1 / workers)
    _ = built.parts.update.variables
    return Stepper(collectives, built.model, built.parts, changed, sync, recipe, recipe.train.batch_size), batches


def traced_nodes(job, scratch, workers, hosts=None):
    """Gives every node of the step, with those of the functions that it calls."""
    with seeing_a_gpu():
        stepper, batches = gpu_stepper(job, scratch, workers, hosts)
        graph = stepper.traced(batches, ControlFlags().to_array()).get_concrete_function().graph.as_graph_def()
    functions = {function.signature.name: function for function in graph.library.function}
    nodes, seen = list(graph.node), set()
    for node in nodes:
        for value in node.attr.values():
            for name in {value.func.name, *(each.name for each in value.list.func)} & functions.keys() - seen:
                seen.add(name)
                nodes += functions[name].node_def
    return nodes


def has_gpu_kernel(node):
    def is_met(constraint):
        given = node.attr[constraint.name]
        return set(given.list.type or [given.type]) - {0} <= set(constraint.allowed_values.list.type)

    registered = kernels.get_registered_kernels_for_op(node.op).kernel
    return any(each.device_type in ("GPU", "DEFAULT") and all(map(is_met, each.constraint)) for each in registered)


def collective_types(nodes):
    return {tf.as_dtype(node.attr["T"].type).name for node in nodes if node.op.startswith("Collective")}
