"""Writes a `model.keras` that loads and runs in a program that did not train it."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import FunctionType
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
    """Keras stores a lambda's code, and none of the global names that it uses. Nor can it load its defaults."""
    if getattr(function, "__name__", "") != "<lambda>":
        return False
    uses = inspect.getclosurevars(function)
    return bool(uses.globals or uses.nonlocals or function.__defaults__)


def _standalone(function: Callable[..., Any]) -> Callable[..., Any]:
    wanted = {"training", "mask"} & inspect.signature(function).parameters.keys()

    def call(inputs: Any, options: dict[str, Any], arguments: dict[str, Any]) -> Any:
        return function(inputs, **arguments, **{name: options[name] for name in wanted})

    # Keras loads no closure either, so the pickle becomes a constant of the code.
    code = (
        lambda inputs, training, mask, **arguments: __import__("pickle").loads(b"")(
            inputs, {"training": training, "mask": mask}, arguments
        )
    ).__code__
    constants = tuple(cloudpickle.dumps(call) if isinstance(each, bytes) else each for each in code.co_consts)
    return FunctionType(code.replace(co_consts=constants), {})
