"""Models on named columns, as a user would write them."""

import keras
from faults import Faults
from keras import layers


def shop(spec):
    """Three inputs, one of them an image, and two outputs."""
    inputs = {name: keras.Input(column.shape, dtype=column.dtype, name=name) for name, column in spec.inputs.items()}
    photo = layers.Flatten()(layers.Conv2D(2, 3, activation="tanh")(inputs["photo"] / 128 - 1))
    shelf = layers.Embedding(spec.inputs["shelf"].size, 3)(inputs["shelf"])
    hidden = Faults()(layers.Dense(12, activation="tanh")(layers.Concatenate()([photo, shelf, inputs["size"]])))
    return keras.Model(inputs, {name: layers.Dense(label.size)(hidden) for name, label in spec.targets.items()})


def linear(spec):
    x = keras.Input((1,), name="x")
    return keras.Model({"x": x}, {name: layers.Dense(label.size)(x) for name, label in spec.targets.items()})


def unnamed_outputs(spec):
    x = keras.Input((1,), name="x")
    return keras.Model({"x": x}, [layers.Dense(label.size)(x) for label in spec.targets.values()])


def misnamed_input(spec):
    x = keras.Input((1,), name="xx")
    return keras.Model({"xx": x}, layers.Dense(spec.num_classes)(x))
