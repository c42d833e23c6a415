"""Reads the outputs of a Keras model's layers by name, for feature extraction."""

from collections.abc import Callable, Mapping, Sequence

import keras
import tensorflow as tf

from trainshed.config.settings import suggestion
from trainshed.errors import InputError
from trainshed.training.interfaces import Batch, Feed, Tensor
from trainshed.training.parts.wiring import Wiring


def layer_outputs(
    model: keras.Model, feed: Feed, wiring: Wiring, names: Sequence[str]
) -> Callable[[Batch], Mapping[str, Tensor]]:
    if not getattr(model, "inputs", None) or wiring.state_shapes:
        raise InputError("Features need a Sequential or functional model with no state. Build it from keras.Input.")
    layers = {layer.name: layer for layer in model.layers}
    if absent := [name for name in names if name not in layers]:
        raise InputError(f"features.layers: the model has no layer '{absent[0]}'. {suggestion(absent[0], layers)}")
    # A Sequential model may have called its layers more than once while it was built. The last call is its own.
    inputs = (
        model.input if len(model.inputs) > 1 or isinstance(getattr(model, "input", None), dict) else model.inputs[0]
    )
    taps = keras.Model(inputs, {name: layers[name]._inbound_nodes[-1].outputs[0] for name in names})

    def extract(batch: Batch) -> Mapping[str, Tensor]:
        outputs = taps(wiring.inputs(feed(batch, False)), training=False)
        return {
            name: tf.reshape(tf.cast(outputs[name], tf.float32), (tf.shape(outputs[name])[0], -1)) for name in names
        }

    traced: Callable[[Batch], Mapping[str, Tensor]] = tf.function(extract, reduce_retracing=True, autograph=False)
    return traced
