"""Imports Keras and TensorFlow, which takes most of a worker's start-up time."""

import gc
from importlib import import_module


def load_keras() -> None:
    # The garbage collector would scan a growing heap again and again, for objects that last as long as the process.
    gc.disable()
    try:
        import_module("keras")
    finally:
        gc.freeze()
        gc.enable()
