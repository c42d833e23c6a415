"""Finds out what a Keras model is made of, and what a traced function does with its variables."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from trainshed.training.interfaces import Variable

_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")


def all_layers(model: keras.Model) -> list[keras.layers.Layer]:
    """Returns the model and its layers at every depth. `model.layers` does not show those within a layer."""
    return list(model._flatten_layers())


def sublayers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    return list(layer._flatten_layers(include_self=False, recursive=False))


def own_weights(layer: keras.layers.Layer) -> list[Variable]:
    within = {id(weight) for inner in sublayers(layer) for weight in inner.weights}
    return [weight for weight in layer.weights if id(weight) not in within]


def refresh_caches(model: keras.Model) -> None:
    """Updates the copies of its weights that `Normalization` computes with. Call it after assigning weights."""
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


def reset_metrics(metrics: Iterable[keras.metrics.Metric]) -> None:
    for metric in metrics:
        # Some make their variables at the first update, and cannot be reset before it.
        if metric.variables:
            metric.reset_state()


@contextmanager
def restoring(variables: Sequence[Variable]) -> Iterator[None]:
    before = [variable.numpy() for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)


def custom_objects(model: keras.Model, further: Iterable[object] = ()) -> dict[str, Any]:
    """Returns the classes and functions of the user's own that Keras needs to load such a model."""
    layers = all_layers(model)
    held = [*layers, *(value for layer in layers for value in vars(layer).values())]
    used = [each if inspect.isfunction(each) else type(each) for each in held if _is_stored_by_name(each)]
    named = [each for each in (*further, *used) if inspect.isfunction(each) or inspect.isclass(each)]
    return {
        keras.saving.get_registered_name(each): each
        for each in named
        if each.__name__ != "<lambda>" and not each.__module__.startswith(("keras.", "keras_hub.", "tensorflow."))
    }


def _is_stored_by_name(value: object) -> bool:
    # Keras wraps a layer's own `build` in a function, which holds the whole layer.
    if inspect.ismethod(getattr(value, "__wrapped__", None)):
        return False
    return inspect.isfunction(value) or (hasattr(type(value), "get_config") and not isinstance(value, keras.Optimizer))


def overrides(model: keras.Model, method: str) -> bool:
    return getattr(getattr(model, method), "__func__", None) is not getattr(keras.Model, method)


def is_float(variable: Variable) -> bool:
    return bool(tf.as_dtype(variable.dtype).is_floating)


def is_seed(variable: Variable) -> bool:
    return "seed_generator_state" in variable.name


def identity_of(variable: Variable) -> int:
    """Returns a key that a Keras variable shares with the TensorFlow variable that holds its value."""
    return id(variable.handle)


def used_by(traced: Any) -> list[tf.Variable]:
    """Returns a concrete function's variables in the order of their first use. Its own order differs by process."""
    variables = {identity_of(variable): variable for variable in traced.variables}
    return [variables[id(handle)] for handle, _ in traced.graph.captures if id(handle) in variables]


def written_by(traced: Any) -> list[tf.Variable]:
    """Returns the variables that a concrete function may change. All that go into a loop or a branch count."""
    written = {
        id(handle)
        for handle, within in traced.graph.captures
        if any(operation.type not in _READS for operation in within.consumers())
    }
    return [variable for variable in used_by(traced) if identity_of(variable) in written]
