"""Saves, loads and inspects the published model."""

import hashlib
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def gives_probabilities(model: keras.Model) -> bool:
    """Returns whether a published model with a single score ends in a sigmoid. Its output alone cannot show that."""
    if model.outputs[0].shape[-1] != 1:
        return False
    zeros = np.zeros((1, *(size or 1 for size in model.inputs[0].shape[1:])), model.inputs[0].dtype)
    return hasattr(model(zeros), "_keras_logits")


def load_saved_model(folder: Path) -> tuple[Any, tf.TensorSpec]:
    """Returns the SavedModel, which needs none of the user's code, and the spec of its input."""
    # TensorFlow reads the path as a glob, and so misses one with brackets.
    with tempfile.TemporaryDirectory() as plain:
        (link := Path(plain) / "saved_model").symlink_to(folder / "saved_model")
        saved = tf.saved_model.load(str(link))
    return saved, tf.nest.flatten(saved.signatures["serve"].structured_input_signature)[0]


def weights_sha256(model: keras.Model) -> str:
    digest = hashlib.sha256()
    for array in model.get_weights():
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()


def save_model(model: keras.Model, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.keras")
    model.export(str(folder / "saved_model"), format="tf_saved_model", verbose=False)
