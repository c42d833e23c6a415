"""Starts a Keras model from an earlier model's weights, for `train.init_from`."""

import logging
from pathlib import Path

import keras

from trainshed.errors import InputError

log = logging.getLogger(__name__)


def start_from(model: keras.Model, uri: str | None, file: Path | None) -> int:
    """Copies the weights of each layer that has the same name and shapes in an earlier model."""
    if file is None:
        return 0
    try:
        earlier = keras.saving.load_model(file, compile=False, safe_mode=True)
    except (ValueError, TypeError, OSError) as error:
        raise InputError(f"train.init_from: {uri} cannot be loaded ({str(error)[:300]}). Name a model.keras.") from None
    known = {layer.name: layer.get_weights() for layer in _weighted_layers(earlier)}
    layers = _weighted_layers(model)
    fitting = [
        layer
        for layer in layers
        if [array.shape for array in known.get(layer.name, ())] == [tuple(weight.shape) for weight in layer.weights]
    ]
    if not fitting:
        raise InputError(
            f"train.init_from: no layer of {uri} has the name and shapes of one in this model. Check both."
        )
    for layer in fitting:
        layer.set_weights(known[layer.name])
    fresh = ", ".join(layer.name for layer in layers if layer not in fitting)
    log.info("Starting from the weights of %s%s", uri, f"; these layers start afresh: {fresh}" if fresh else "")
    return 0


def _weighted_layers(model: keras.Model) -> list[keras.layers.Layer]:
    nested = (_weighted_layers(layer) if isinstance(layer, keras.Model) else [layer] for layer in model.layers)
    return [layer for layers in nested for layer in layers if layer.weights]
