"""Loads each exported form of a model in a fresh process on the CPU, and compares it with the trained model."""

import logging
import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle
import keras
import numpy as np
import tensorflow as tf

from trainshed.errors import InputError, TrainshedError
from trainshed.inference.export import load_saved_model
from trainshed.training.devices import on_gpu
from trainshed.training.inspection import all_layers, custom_objects
from trainshed.training.interfaces import Array

_REMEDIES = {
    "saved_model": "Compute with TensorFlow's or Keras's operations only, and keep all state in weights.",
    "model.keras": "Give each layer of your own a get_config with all its arguments, and make its weights in build.",
}

log = logging.getLogger(__name__)


def _arrays(outputs: Any) -> list[Array]:
    return [np.asarray(output, np.float64) for output in tf.nest.flatten(outputs)]


def _outputs_of(form: str, folder: Path, inputs: Any, pickled_objects: bytes) -> list[Array]:
    inputs = tf.nest.map_structure(tf.constant, inputs)
    if form == "saved_model":
        saved = load_saved_model(folder)[0]
        return _arrays(saved.serve(inputs))
    # This very run wrote the file, so the code in its Lambda layers is the user's own.
    objects = pickle.loads(pickled_objects)
    return _arrays(keras.saving.load_model(folder / form, objects, safe_mode=False)(inputs))


def _serve(connection: Connection, parents_end: Connection) -> None:
    parents_end.close()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    try:
        sys.path[:], *request = connection.recv()
        for form in _REMEDIES:
            try:
                connection.send(_outputs_of(form, *request))
            except Exception as error:
                connection.send(f"{type(error).__name__}: {str(error).strip()[-700:]}")
    finally:
        os._exit(0)


class ExportCheck:
    """Make it before TensorFlow's first operation: its process is a fork, which spares it importing TensorFlow."""

    def __init__(self) -> None:
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._connection), daemon=True)
        self._process.start()
        theirs.close()

    def compare(self, folder: Path, model: keras.Model, inputs: Any, expected: Callable[[], Any]) -> None:
        """Raises an error unless both forms in the folder give, for the inputs, what `expected` does."""
        objects = cloudpickle.dumps(custom_objects(model))
        self._connection.send([sys.path, folder, tf.nest.map_structure(np.asarray, inputs), objects])
        wanted, tolerance = _arrays(expected()), tolerance_of(model)
        for form, remedy in _REMEDIES.items():
            try:
                found = self._connection.recv()
            except EOFError:
                raise TrainshedError(f"the process that loaded {form} to check it died. Check the memory.") from None
            if isinstance(found, str):
                raise InputError(f"The model's {form} does not work in a new process. {remedy}\n{found}")
            if not (difference := difference_of(found, wanted, tolerance)):
                continue
            if [a.shape for a in found] != [a.shape for a in wanted] or not difference_of(
                _arrays(expected()), wanted, 0
            ):
                raise InputError(f"The model's {form} is not the model that was trained: {difference}. {remedy}")
            log.warning("The model is random even outside training, so only the shapes of %s were checked.", form)
        self._process.join()


def tolerance_of(model: keras.Model) -> float:
    if any(layer.compute_dtype in ("float16", "bfloat16") for layer in all_layers(model)):
        return 5e-2
    # A GPU multiplies float32 with ten bits.
    return 2e-2 if on_gpu() else 1e-3


def difference_of(found: list[Array], wanted: list[Array], tolerance: float) -> str | None:
    if (shapes := [each.shape for each in found]) != [each.shape for each in wanted]:
        return f"its outputs have the shapes {shapes}, and not {[each.shape for each in wanted]}"
    for given, right in zip(found, wanted, strict=True):
        scale = max(float(np.abs(right[np.isfinite(right)]).max(initial=0)), 1e-2)
        if not np.allclose(given, right, rtol=0, atol=tolerance * scale, equal_nan=True):
            return f"on real rows its outputs differ by up to {np.abs(given - right).max():.3g}"
    return None
