"""`train.jit`: decides whether XLA compiles the forward and backward pass, and says why where it does not."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.config.recipe import Recipe
from trainshed.errors import InputError
from trainshed.runs.snapshots import Compilation
from trainshed.training.compiled_parts import InParts
from trainshed.training.devices import on_gpu, stock_operations
from trainshed.training.inspection import all_layers, restoring

Pass = Callable[..., Any]
_WORDS = {"none": "without XLA", "whole": "compiled whole", "parts": "compiled in parts"}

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


def ways_to_run(
    function: Pass | None, arguments: tuple[Any, ...], model: keras.Model, recipe: Recipe, collectives: Any
) -> dict[Compilation, Pass | None]:
    """Returns the forms of `function` that a step may use, of which the fastest is to be measured. None is itself.

    `arguments` are a step's. A model with its own step has no `function`.
    """
    wanted = recipe.train.jit
    if not wanted or (wanted == "auto" and not on_gpu()):
        return {"none": None}
    whole = compiled(function) if function else None
    if reason := _obstacle(model, whole, arguments, collectives.size):
        if wanted is True:
            raise InputError(f"train.jit: XLA cannot be used, because {reason}. Set it to auto or false.")
        if collectives.is_chief:
            log.info("XLA is not used, because %s (train.jit).", reason)
        return {"none": None}
    assert function is not None
    if wanted is True or collectives.hosts == 1 or recipe.sync.mode != "allreduce":
        if collectives.is_chief:
            log.info("XLA compiles the model.")
        return {"whole": whole}
    # No gradient leaves for another host before all of a compiled function is done.
    ways: dict[Compilation, Pass | None] = {"none": None, "whole": whole}
    return ways | ({"parts": parts} if (parts := _in_parts(function, arguments, model, collectives)) else {})


def _in_parts(function: Pass, arguments: tuple[Any, ...], model: keras.Model, collectives: Any) -> Pass | None:
    """Returns `function` compiled in parts, if it has several and they work on every worker.

    A part may lack a constant that XLA knew in the whole. That must show now: in a step it would end the collectives.
    """
    parts, failed = None, 1.0
    with suppress(ValueError, tf.errors.OpError), restoring(model.variables):
        if (parts := InParts(function, arguments, compiled)).count > 1:
            parts(*arguments)
            failed = 0.0
    return None if collectives.all_reduce_now([np.array([failed])])[0].any() else parts


def fastest(seconds: Mapping[Compilation, float], collectives: Any) -> Compilation:
    """Returns the way whose steps took least time over all workers, each of which gives its own `seconds`."""
    totals = collectives.all_reduce_now([np.array(list(seconds.values()))])[0]
    means = dict(zip(seconds, totals / collectives.size, strict=True))
    best: Compilation = min(means, key=means.__getitem__)
    if collectives.is_chief:
        timed = ", ".join(f"{mean:.3g} s {_WORDS[way]}" for way, mean in means.items())
        log.info("A step takes %s. So the model runs %s (train.jit).", timed, _WORDS[best])
    return best
