"""A model for tables."""

from collections.abc import Sequence

import keras
from keras import layers

from trainshed.errors import InputError
from trainshed.spec import DataSpec


def mlp(spec: DataSpec, units: Sequence[int] = (64, 64), dropout: float = 0.0) -> keras.Model:
    if len(spec.inputs) > 1 or len(spec.targets) > 1:
        raise InputError("The model 'mlp' takes one vector and one label. Remove data.inputs, or model.builder.")
    stack = [keras.Input(spec.input.shape, name=spec.input_name), layers.Flatten(name="flatten")]
    for number, width in enumerate([units] if isinstance(units, int) else units, start=1):
        stack.append(layers.Dense(width, activation="relu", name=f"hidden{number}"))
        if dropout:
            stack.append(layers.Dropout(dropout))
    return keras.Sequential([*stack, layers.Dense(spec.num_classes, dtype="float32", name="scores")], name="mlp")
