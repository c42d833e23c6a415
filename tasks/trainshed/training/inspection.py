"""Finds out what a Keras model is made of, and what a traced function does with its variables."""

from typing import Any

import keras
import tensorflow as tf

from trainshed.training.interfaces import Variable

_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")


def all_layers(model: keras.Model) -> list[keras.layers.Layer]:
    """Returns the model and its layers at every depth. `model.layers` does not show those within a layer."""
    return list(model._flatten_layers())


def overrides(model: keras.Model, method: str) -> bool:
    return getattr(getattr(model, method), "__func__", None) is not getattr(keras.Model, method)


def is_float(variable: Variable) -> bool:
    return bool(tf.as_dtype(variable.dtype).is_floating)


def identity_of(variable: Variable) -> int:
    """Returns a key that a Keras variable shares with the TensorFlow variable that holds its value."""
    return id(variable.handle)


def written_by(traced: Any) -> list[tf.Variable]:
    """Returns the variables that a concrete function may change. All that go into a loop or a branch count."""
    written = {
        id(handle)
        for handle, within in traced.graph.captures
        if any(operation.type not in _READS for operation in within.consumers())
    }
    return [variable for variable in traced.variables if identity_of(variable) in written]
