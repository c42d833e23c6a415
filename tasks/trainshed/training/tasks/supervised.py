"""The default objective: a loss on classes, words or values, with state carried from batch to batch."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from trainshed.config.recipe import Metric, Named, Recipe
from trainshed.errors import InputError
from trainshed.spec import DataSpec
from trainshed.training.cpu import cross_entropy
from trainshed.training.interfaces import Batch, Outputs, Scores, Tensor
from trainshed.training.metrics.selection import is_accumulated
from trainshed.training.tasks.losses_and_metrics import measure


def state_shapes_of(model: keras.Model) -> list[tuple[int, ...]]:
    """Returns the shape of each carried state tensor, for one row.

    A model's inputs after the first are its carried state, and its outputs after the first their next values.
    """
    return [tuple(tensor.shape[1:]) for tensor in (getattr(model, "inputs", None) or [])[1:]]


def penalty_of(model: keras.Model) -> Tensor:
    """Returns the sum of the losses that layers added in the last call, such as regularisers'."""
    return sum(tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in model.losses)


class Supervised:
    """The `Objective` for classification, regression and language models."""

    def __init__(self, model: keras.Model, spec: DataSpec, recipe: Recipe) -> None:
        self._model, self._spec = model, spec
        self.state_shapes = state_shapes_of(model)
        loss, metrics = recipe.train.loss, recipe.train.metrics
        if spec.is_regression:
            loss, metrics = loss or Named(name="mse"), metrics or (Metric(name="mae"),)
        self._loss = measure("train.loss", loss) if loss else None
        self._metrics = {
            named.result_name: measure("train.metrics", named)
            for named in metrics
            if named.name != "accuracy" and not is_accumulated(named)
        }

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores:
        is_text = "tokens" in batch
        features, labels = batch[self._spec.input_name], batch["label"]
        output, *next_state = tf.nest.flatten(self._model([features, *state] if state else features, training=training))
        self._check(output, labels, len(next_state))
        # A model that ends in a softmax or a sigmoid remembers the logits behind it.
        logits = tf.cast(getattr(output, "_keras_logits", output), tf.float32)
        if logits.shape[-1] == 1:
            logits = tf.concat([tf.zeros_like(logits), logits], axis=-1)
        values = {"loss": self._loss(labels, output) if self._loss else cross_entropy(logits, labels)}
        if is_text and self._loss:
            values["cross_entropy"] = cross_entropy(logits, labels)
        predictions = None if is_text or self._spec.is_regression else tf.argmax(logits, -1, tf.int32)
        if predictions is not None:
            values["accuracy"] = tf.cast(predictions == labels, tf.float32)
        values |= {name: metric(labels, output) for name, metric in self._metrics.items()}
        weights = batch["weight"] if is_text else tf.ones_like(values["loss"])
        count = tf.reduce_sum(weights)
        means = {name: tf.math.divide_no_nan(tf.reduce_sum(each * weights), count) for name, each in values.items()}
        if training:
            means["loss"] += penalty_of(self._model)
        outputs = None if is_text else Outputs(tf.cast(output, tf.float32), None if predictions is None else logits)
        return Scores(means, count, [tf.cast(tensor, tf.float32) for tensor in next_state], predictions, outputs)

    def _check(self, output: Tensor, labels: Tensor, states: int) -> None:
        classes, width = self._spec.num_classes, output.shape[-1]
        if self._spec.is_regression and (output.shape.rank != 2 or width != 1):
            raise InputError(f"The model's output has the shape {output.shape}. For regression, end it with Dense(1).")
        # Two classes may share one score.
        if output.shape.rank != labels.shape.rank + 1 or ((width or classes) < classes and classes > 2):
            raise InputError(
                f"The model's output has the shape {output.shape}, and the labels {labels.shape} with {classes} "
                "classes. End the model with spec.num_classes scores for each label."
            )
        if self._spec.labels and not 0 <= self._spec.labels[0] <= self._spec.labels[-1] < classes:
            raise InputError(
                f"The labels must lie within 0 to {classes - 1} for this model. Set data.classes to a number."
            )
        if states != len(self.state_shapes):
            raise InputError(
                f"The model takes {len(self.state_shapes)} state inputs and gives {states} outputs after its first. "
                "Give the scores first, then one output for each state input."
            )
