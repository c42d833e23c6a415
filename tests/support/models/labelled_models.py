"""Builders of a user's own for the labels that stand alone, and a callback that kills the chief once."""

import os
import signal
from pathlib import Path

import keras


def tagger(spec):
    words = keras.Input(spec.input.shape, dtype="int32")
    vectors = keras.layers.Dropout(0.1)(keras.layers.Embedding(spec.input.size, 8)(words))
    nearby = keras.layers.Conv1D(16, 3, padding="same", activation="relu")(vectors)
    return keras.Model(words, keras.layers.Dense(spec.num_classes, activation="softmax")(nearby))


def segmenter(spec):
    pixels = keras.layers.Rescaling(1 / 64, -1.5)
    return keras.Sequential([keras.Input(spec.input.shape), pixels, keras.layers.Conv2D(1, 3, padding="same")])


def query_tower(spec):
    return keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(spec.input.size, 8)])


def generator(spec):
    backbone = spec.encoder("answer")
    backbone.position_embedding.trainable = False
    return backbone


def compiled_tagger(spec):
    model = tagger(spec)
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def die_once(event, step, marker):
    if event.kind == "train" and event.step == step and not Path(marker).exists():
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)
