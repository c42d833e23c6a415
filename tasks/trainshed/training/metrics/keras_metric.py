"""Runs a Keras metric class on several workers, by adding up its variables."""

import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.config.metrics import Metric
from trainshed.errors import InputError
from trainshed.training.interfaces import Array, Outputs, Tensor

# Given two columns for two classes, these would count each sample as both a positive and a negative.
_BINARY = re.compile(r"AUC|Precision|Recall|Sensitivity|Specificity|Binary|True|False")
_OF_CLASS_NUMBERS = ("Accuracy", "IoU", "MeanIoU")


class KerasMetric:
    """Adapts a Keras metric class to `Accumulator`. Keras's own get probabilities, and labels in their form.

    A user's class gets the stored labels and the model's output, as a user's function does.
    """

    def __init__(self, setting: Metric, kind: Any) -> None:
        self.names, self._setting = [setting.result_name], setting
        if setting.args.get("from_logits") and not setting.is_own:
            raise self._error("it is given probabilities, whatever the model ends in. Remove from_logits.")
        try:
            self._metric: keras.metrics.Metric = kind(**setting.args)
        except (TypeError, ValueError) as error:
            raise self._error(f"{error}. Correct its args.") from None
        self._update = tf.function(self._update_state, reduce_retracing=True, autograph=False)
        self._is_checked = False

    def _error(self, text: str) -> InputError:
        return InputError(f"train.metrics '{self._setting.name}': {text}")

    def _update_state(self, labels: Tensor, output: Tensor, logits: Tensor) -> None:
        arguments = (labels, output) if self._setting.is_own else _for_class(self._setting.name, labels, output, logits)
        self._metric.update_state(*arguments)

    def reset(self) -> None:
        # Some metrics make their variables at the first update, and cannot be reset before it.
        if self._is_checked:
            self._metric.reset_state()

    def update(self, outputs: Outputs) -> None:
        if not self._is_checked:
            self._check(outputs)
        self._update(outputs.labels, outputs.raw, outputs.logits)

    def _check(self, outputs: Outputs) -> None:
        """Refuses a metric that is not one number, or whose state does not add up: twice a batch must double it."""
        try:
            self._update(outputs.labels, outputs.raw, outputs.logits)
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise self._error(f"it does not suit this model's output. {str(error).strip()[-500:]}") from None
        once, result = self.totals(), self._metric.result()
        if isinstance(result, dict) or np.size(result) != 1:
            raise self._error("it gives several numbers. Make it give one, for example with args: {average: macro}.")
        self._update(outputs.labels, outputs.raw, outputs.logits)
        if not all(np.allclose(2 * a, b, equal_nan=True) for a, b in zip(once, self.totals(), strict=True)):
            raise self._error("its variables are no sums over samples, so workers cannot share it. Keep only sums.")
        self._is_checked = True
        self.reset()

    def totals(self) -> list[Array]:
        return [np.asarray(variable.numpy(), np.float64) for variable in self._metric.variables]

    def results(self, totals: Sequence[Array]) -> dict[str, float]:
        for variable, total in zip(self._metric.variables, totals, strict=True):
            variable.assign(np.asarray(total, variable.dtype))
        return {self.names[0]: float(np.asarray(self._metric.result()).item())}


def _for_class(name: str, labels: Tensor, output: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    if logits is None:
        return labels[:, None], output
    if labels.shape.rank == 2:
        return labels, logits if "Hinge" in name else tf.sigmoid(logits)
    if name in _OF_CLASS_NUMBERS:
        return labels, tf.argmax(logits, -1, tf.int32)
    width, probabilities = logits.shape[-1], tf.nn.softmax(logits)
    if name.startswith("Sparse"):
        return labels, probabilities
    if width == 2 and (_BINARY.match(name) or name in ("Hinge", "SquaredHinge")):
        positive = logits[:, 1:] - logits[:, :1] if "Hinge" in name else probabilities[:, 1:]
        return tf.cast(labels, tf.float32)[:, None], positive
    return tf.one_hot(labels, width), logits if "Hinge" in name else probabilities
