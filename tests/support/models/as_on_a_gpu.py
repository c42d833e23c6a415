"""A model for which `train.jit: auto` behaves as on a GPU, and whose passes take as long as the test says."""

import keras

from trainshed.training import compiled_parts, loop, xla


def deep(spec, times_from):
    """The file `times_from` holds the seconds to report for each way."""
    xla.on_gpu, compiled_parts.BUCKET_BYTES = lambda: True, 1

    def fastest(seconds, collectives):
        with open(times_from) as file:
            told = dict(zip(seconds, map(float, file.read().split()), strict=True))
        return xla.fastest({way: told[way] + measured / 1e6 for way, measured in seconds.items()}, collectives)

    loop.fastest = fastest
    layers = [keras.layers.Flatten(), keras.layers.Dense(32, "tanh"), keras.layers.BatchNormalization()]
    layers += [keras.layers.Dense(32, "tanh"), keras.layers.Dense(spec.num_classes)]
    return keras.Sequential([keras.Input(spec.input.shape), *layers])
