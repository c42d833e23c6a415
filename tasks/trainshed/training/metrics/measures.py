"""Turns the recipe's `train.loss` and `train.metrics` into functions that score each sample."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from trainshed.config.metrics import Named
from trainshed.config.settings import suggestion
from trainshed.config.user_code import find_function
from trainshed.errors import InputError
from trainshed.training.interfaces import Tensor

Measure = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""Gives a value for each label, from the labels, the model's output and, if that holds probabilities, their logits."""

_ALIASES = {"mse": "mean_squared_error", "mae": "mean_absolute_error", "mape": "mean_absolute_percentage_error"}


def measure(key: str, named: Named) -> Measure:
    """Returns the function that computes a loss or metric of the recipe.

    A user's own is called as `function(labels, output, **args)` inside the step's graph, with the stored labels and
    the model's output. It returns one value for each label, not their mean; one extra last axis is averaged.

    Args:
        key: `train.loss` or `train.metrics`.
        named: The name of a Keras function or a `module:function`, and its arguments.

    Returns:
        A function that gives a float32 value for each label.

    Example:
        # train.metrics: [{name: "model:within", args: {margin: 0.5}}]
        def within(labels, output, margin=0.1):
            return tf.abs(output[:, 0] - labels) < margin
    """
    own = ":" in named.name
    function = find_function(key, named.name) if own else _keras_function(key, named.name)
    try:
        inspect.signature(function).bind(None, None, **named.args)
    except TypeError as error:
        raise InputError(f"{key} '{named.name}': {error}. It is called as function(labels, output, **args).") from None

    def scored(labels: Tensor, output: Tensor, logits: Tensor | None) -> Tensor:
        arguments = (labels, output, {}) if own else _for_keras(function, labels, output, logits)
        values = tf.cast(function(*arguments[:2], **arguments[2] | named.args), tf.float32)
        wanted = output.shape[:-1]
        if values.shape.rank == wanted.rank + 1:
            values = tf.reduce_mean(values, axis=-1)
        if values.shape.rank != wanted.rank or not values.shape.is_compatible_with(wanted):
            raise InputError(
                f"{key} '{named.name}' gives the shape {values.shape} for labels of {labels.shape}. "
                "Return one value for each label, not their mean."
            )
        return values

    return scored


def _keras_function(key: str, name: str) -> Callable[..., Any]:
    modules = (keras.losses,) if key == "train.loss" else (keras.losses, keras.metrics)
    known: dict[str, Callable[..., Any]] = {
        name: function
        for module in modules
        for name, function in vars(module).items()
        if inspect.isfunction(function) and name not in ("get", "serialize", "deserialize")
    }
    if found := known.get(_ALIASES.get(name, name)):
        return found
    raise InputError(
        f"{key}: '{name}' is not one of Keras's functions that score each sample. "
        f"{suggestion(name, [*known, *_ALIASES])} Or write module:function."
    )


def _for_keras(
    function: Callable[..., Any], labels: Tensor, output: Tensor, logits: Tensor | None
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Returns the labels, scores and options in the form that a Keras function expects.

    Each wants its own form of labels, and silently misreads logits as probabilities.
    """
    parameters, scores = inspect.signature(function).parameters, tf.cast(output, tf.float32)
    options: dict[str, Any] = {}
    if "from_logits" in parameters:
        scores, options = scores if logits is None else logits, {"from_logits": True}
    elif "threshold" in parameters and logits is None:
        scores = tf.sigmoid(scores)
    # A set of classes is zeros and ones already.
    if function.__name__.startswith("sparse_") or labels.shape.rank == output.shape.rank:
        return labels, scores, options
    if output.shape[-1] == 1:
        return tf.cast(labels, tf.float32)[..., None], scores, options
    return tf.one_hot(labels, output.shape[-1]), scores, options
