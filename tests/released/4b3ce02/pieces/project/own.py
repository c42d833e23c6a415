import os

import keras

if "RECORDING" in os.environ:
    import trainshed.training.checkpoint.pieces

    trainshed.training.checkpoint.pieces.PIECE_BYTES = 1024


def build(spec):
    return keras.Sequential([keras.Input(spec.input.shape), keras.layers.Flatten(), keras.layers.Dense(4)])
