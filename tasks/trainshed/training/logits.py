"""Tells probabilities from logits, and finds the logits behind probabilities."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.training.interfaces import Array, Tensor

_SQUASHING = ("Softmax", "Sigmoid")
_LINEAR = ("BiasAdd", "MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum", "Conv2D")


def _source(output: Tensor) -> tf.Operation:
    while output.op.type in ("Identity", "Cast"):
        output = output.op.inputs[0]
    return output.op


def _follows_squashing(output: Tensor) -> bool:
    """Returns whether a softmax or a sigmoid leads to the output with no layer of weights between."""
    waiting, seen = [output.op], set()
    while waiting:
        operation = waiting.pop()
        if operation.type in _SQUASHING:
            return True
        if operation not in seen and operation.type not in _LINEAR:
            seen.add(operation)
            waiting += [given.op for given in operation.inputs]
    return False


def are_probabilities(output: Tensor, sample: Callable[[], Array]) -> bool:
    """Judges an output of a traced model by the operation that made it or, failing that, by a sample of its values."""
    made_by = _source(output).type
    if made_by in (*_SQUASHING, *_LINEAR):
        return made_by in _SQUASHING
    values = np.asarray(sample(), np.float64)
    if not 0 <= values.min() <= values.max() <= 1:
        return False
    add_up = values.ndim > 1 and values.shape[-1] > 1 and np.allclose(values.sum(axis=-1), 1, atol=1e-2)
    return add_up or _follows_squashing(output)


def logits_behind(probabilities: Tensor, independent: bool) -> Any:
    """Returns float32 logits: of each value on its own if `independent`, and else of a softmax."""
    if tf.is_symbolic_tensor(probabilities) and (source := _source(probabilities)).type in _SQUASHING:
        return tf.cast(source.inputs[0], tf.float32)
    least = keras.config.epsilon()
    clipped = tf.clip_by_value(tf.cast(probabilities, tf.float32), least, 1 - least)
    return tf.math.log(clipped) - tf.math.log1p(-clipped) if independent else tf.math.log(clipped)
