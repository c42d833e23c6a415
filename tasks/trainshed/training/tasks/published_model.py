"""Builds the model that users get: the trained network, behind stock layers that take data as it is stored."""

import keras

from trainshed.spec import DataSpec
from trainshed.training.tasks.preprocessing import ImageFeed, TableFeed
from trainshed.training.tasks.supervised import state_shapes_of


def published_model(network: keras.Model, spec: DataSpec, feed: ImageFeed | TableFeed | None) -> keras.Model:
    state_shapes = state_shapes_of(network)
    layers = feed.layers() if feed else []
    if not layers and not state_shapes and getattr(network, "inputs", None):
        return network
    if feed:
        features = given = keras.Input(feed.stored_shape, dtype="float32", name=spec.input_name)
    else:
        length = network.inputs[0].shape[1] if getattr(network, "inputs", None) else spec.input.shape[0]
        features = given = keras.Input((length,), dtype="int32", name="tokens")
    for layer in layers:
        features = layer(features)
    if not state_shapes:
        return keras.Model(given, network(features), name="published")
    # Zeros with the input's number of rows, from operations that model.keras can store.
    zero = keras.ops.sum(keras.ops.zeros_like(given, "float32"), axis=tuple(range(1, len(given.shape))))
    state = [keras.ops.tile(keras.ops.reshape(zero, (-1, *[1] * len(shape))), (1, *shape)) for shape in state_shapes]
    return keras.Model(given, network([features, *state])[0], name="published")
