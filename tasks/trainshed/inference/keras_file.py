"""Writes a `model.keras` that loads and runs in a program that did not train it."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cloudpickle
import keras

from trainshed.errors import InputError
from trainshed.training.inspection import all_layers


def save_keras_file(model: keras.Model, file: Path) -> None:
    with ExitStack() as undo:

        def set_for_now(layer: keras.layers.Layer, name: str, value: object) -> None:
            undo.callback(setattr, layer, name, getattr(layer, name))
            setattr(layer, name, value)

        for layer in all_layers(model):
            # Loading would compile it again, and ask for the code of its losses and metrics.
            if isinstance(layer, keras.Model) and layer.compiled:
                set_for_now(layer, "compiled", False)
            if isinstance(layer, keras.layers.Lambda) and _needs_its_module(layer.function):
                set_for_now(layer, "function", _standalone(layer.function))
        try:
            model.save(file)
        except (NotImplementedError, TypeError) as error:
            raise InputError(
                f"The model cannot be saved as model.keras. Give its own classes get_config and from_config. {error}"
            ) from None


def _needs_its_module(function: Callable[..., Any]) -> bool:
    """Keras stores a lambda's code, and none of the global names that it uses."""
    if getattr(function, "__name__", "") != "<lambda>":
        return False
    uses = inspect.getclosurevars(function)
    return bool(uses.globals) or not all(isinstance(each, int | float | str) for each in uses.nonlocals.values())


def _standalone(function: Callable[..., Any]) -> Callable[..., Any]:
    wanted = {"training", "mask"} & inspect.signature(function).parameters.keys()

    def call(inputs: Any, options: dict[str, Any], arguments: dict[str, Any]) -> Any:
        return function(inputs, **arguments, **{name: options[name] for name in wanted})

    pickled = cloudpickle.dumps(call).hex()
    return lambda inputs, training=None, mask=None, **arguments: __import__("pickle").loads(bytes.fromhex(pickled))(
        inputs, {"training": training, "mask": mask}, arguments
    )
