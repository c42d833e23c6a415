"""Scores a model's output against one label. There is a head for each type of label."""

import tensorflow as tf

from trainshed.config.metrics import Named
from trainshed.config.recipe import Train
from trainshed.data.scores import class_weights, metrics_of
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.training.cpu import cross_entropy
from trainshed.training.interfaces import Outputs, Tensor
from trainshed.training.metrics.selection import is_accumulated
from trainshed.training.tasks.losses_and_metrics import measure

Values = dict[str, Tensor]
"""The loss and the metrics of each sample."""


def _logits(output: Tensor) -> Tensor:
    # A model that ends in a softmax or a sigmoid remembers the logits behind it.
    return tf.cast(getattr(output, "_keras_logits", output), tf.float32)


class Head:
    default_loss: Named | None = None

    def __init__(self, label: Field, train: Train, manifest: Manifest) -> None:
        self.label, self.class_weights = label, class_weights(train, manifest, label)
        self._size, self._manifest = label.column.size or 1, manifest
        self._output = f"output for '{label.name}'" if len(manifest.data_schema.labels) > 1 else "output"
        loss = train.loss_of(label.name) or self.default_loss
        self._loss = measure("train.loss", loss) if loss else None
        self._metrics = {
            metric.result_name: measure("train.metrics", metric)
            for metric in metrics_of(train, manifest, label)
            if metric.name != "accuracy" and not is_accumulated(metric)
        }

    def __call__(self, labels: Tensor, output: Tensor) -> tuple[Values, Outputs | None]:
        raise NotImplementedError

    def _measured(self, labels: Tensor, output: Tensor) -> Values:
        return {name: metric(labels, output) for name, metric in self._metrics.items()}


class ClassHead(Head):
    def _checked_logits(self, labels: Tensor, output: Tensor) -> Tensor:
        classes, width = self._size, output.shape[-1]
        # Two classes may share one score.
        if output.shape.rank != labels.shape.rank + 1 or ((width or classes) < classes and classes > 2):
            raise InputError(
                f"The model's {self._output} has the shape {output.shape}, and the labels {labels.shape} with "
                f"{classes} classes. End the model with spec.num_classes scores for each label."
            )
        found = [
            index for each in self._manifest.splits.values() for index in each.class_counts.get(self.label.key, ())
        ]
        if found and not 0 <= min(found) <= max(found) < classes:
            raise InputError(
                f"The labels must lie within 0 to {classes - 1} for this model. Set data.classes to a number."
            )
        logits = _logits(output)
        return tf.concat([tf.zeros_like(logits), logits], axis=-1) if width == 1 else logits

    def __call__(self, labels: Tensor, output: Tensor) -> tuple[Values, Outputs | None]:
        logits = self._checked_logits(labels, output)
        loss = self._loss(labels, output) if self._loss else cross_entropy(logits, labels)
        values = {"loss": loss, "accuracy": tf.cast(tf.argmax(logits, -1, tf.int32) == labels, tf.float32)}
        return values | self._measured(labels, output), Outputs(labels, tf.cast(output, tf.float32), logits)


class NextWordHead(ClassHead):
    def __call__(self, labels: Tensor, output: Tensor) -> tuple[Values, Outputs | None]:
        entropy = cross_entropy(self._checked_logits(labels, output), labels)
        values = {"loss": self._loss(labels, output), "cross_entropy": entropy} if self._loss else {"loss": entropy}
        return values | self._measured(labels, output), None


class ClassesHead(Head):
    """Each class is a yes or no of its own. A row counts as accurate if all of them are right."""

    def __call__(self, labels: Tensor, output: Tensor) -> tuple[Values, Outputs | None]:
        if output.shape.rank != 2 or output.shape[-1] != self._size:
            raise InputError(
                f"The model's {self._output} has the shape {output.shape}. End it with Dense({self._size})."
            )
        present, logits = tf.reduce_sum(tf.one_hot(labels - 1, self._size), axis=1), _logits(output)
        if self._loss:
            loss = self._loss(present, output)
        else:
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(present, logits), axis=-1)
        values = {"loss": loss, "accuracy": tf.cast(tf.reduce_all((logits > 0) == (present > 0), -1), tf.float32)}
        return values | self._measured(present, output), Outputs(present, tf.cast(output, tf.float32), logits)


class NumberHead(Head):
    """The loss is on the scaled label, which the model learns. The metrics are in the label's own units."""

    default_loss = Named(name="mse")

    def __call__(self, labels: Tensor, output: Tensor) -> tuple[Values, Outputs | None]:
        if output.shape.rank != 2 or output.shape[-1] != 1:
            raise InputError(
                f"The model's {self._output} has the shape {output.shape}. For regression, end it with Dense(1)."
            )
        assert self._loss is not None
        loss = self._loss(labels, output)
        if scaling := self.label.fitted:
            labels, output = (tf.cast(each, tf.float32) * scaling["std"] + scaling["mean"] for each in (labels, output))
        return {"loss": loss} | self._measured(labels, output), Outputs(labels, tf.cast(output, tf.float32), None)


HEADS = {"class": ClassHead, "next_word": NextWordHead, "classes": ClassesHead, "number": NumberHead}
