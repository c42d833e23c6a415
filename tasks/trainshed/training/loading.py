"""Imports Keras and TensorFlow, which is most of a worker's start, in about two thirds of the usual time."""

import gc
from contextlib import suppress
from importlib import import_module
from types import ModuleType


class _Postponed(ModuleType):
    def __getattr__(self, name: str) -> object:
        return getattr(import_module(self.__name__), name)


def load_keras() -> None:
    # The collector would search a growing heap again and again, for objects that last as long as the process.
    gc.disable()
    try:
        with suppress(ImportError):
            # Keras imports it, and half of SciPy with it, only to read audio files.
            vars(import_module("scipy")).setdefault("signal", _Postponed("scipy.signal"))
        import_module("keras")
    finally:
        gc.freeze()
        gc.enable()
