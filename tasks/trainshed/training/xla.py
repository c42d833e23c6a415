"""`train.jit`: decides whether XLA compiles the forward and backward pass, and says why where it does not."""

import logging
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from trainshed.config.recipe import Recipe
from trainshed.errors import InputError
from trainshed.training.devices import on_gpu, stock_operations
from trainshed.training.inspection import all_layers

log = logging.getLogger(__name__)


def compiled(function: Callable[..., Any]) -> Any:
    return tf.function(stock_operations()(function), jit_compile=True, autograph=False)


def _obstacle(model: keras.Model, candidate: Any, arguments: tuple[Any, ...], workers: int) -> str | None:
    if candidate is None:
        return "the model has its own train_step, or a loss that needs the other workers' rows"
    for layer in all_layers(model):
        if not layer.supports_jit or (workers > 1 and getattr(layer, "synchronized", False)):
            return f"it cannot compile the layer '{layer.name}'"
    try:
        candidate.experimental_get_compiler_ir(*arguments)(stage="hlo")
    except (ValueError, tf.errors.OpError) as error:
        return f"the model does not compile ({' '.join(str(error).split())[:300]})"
    return None


def under_xla(
    function: Callable[..., Any] | None,
    arguments: tuple[Any, ...],
    model: keras.Model,
    recipe: Recipe,
    collectives: Any,
) -> Any:
    """Returns `function` compiled, or None. `arguments` are a step's; a model's own step has no `function`."""
    wanted = recipe.train.jit
    if not wanted or (wanted == "auto" and not on_gpu()):
        return None
    candidate = compiled(function) if function else None
    if wanted == "auto" and collectives.hosts > 1 and recipe.sync.mode == "allreduce":
        reason: str | None = "gradients could not travel between the hosts during a compiled backward pass"
    else:
        reason = _obstacle(model, candidate, arguments, collectives.size)
    if reason and wanted is True:
        raise InputError(f"train.jit: XLA cannot be used, because {reason}. Set it to auto or false.")
    if collectives.is_chief:
        log.info("%s", f"XLA is not used, because {reason} (train.jit)." if reason else "XLA compiles the model.")
    return None if reason else candidate
