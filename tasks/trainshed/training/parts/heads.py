"""Scores a model's output against one label. There is a head for each type of label."""

import tensorflow as tf

from trainshed.config.metrics import Named
from trainshed.config.recipe import Recipe
from trainshed.data.scores import class_weights, metrics_of
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.training.cpu import cross_entropy
from trainshed.training.interfaces import Outputs, Tensor, Variable
from trainshed.training.metrics.selection import is_accumulated
from trainshed.training.parts.logits import logits_behind
from trainshed.training.parts.losses_and_metrics import measure

CROSS_ENTROPY = "cross_entropy"
Values = dict[str, Tensor]
"""The loss and the metrics of each sample."""


class Head:
    """Gives one label's loss and metrics. In a call, `probabilities` says whether the output holds those or logits."""

    default_loss: Named | None = None
    shift: Variable | None = None
    """What a threshold adds to the logits before a class is chosen. Set it before the head is traced."""

    def __init__(self, label: Field, recipe: Recipe, manifest: Manifest) -> None:
        train = recipe.train
        self.label, self.class_weights = label, class_weights(train, manifest, label)
        self._size, self._manifest = label.column.size or 1, manifest
        self._output = f"output for '{label.name}'" if len(manifest.data_schema.labels) > 1 else "output"
        loss = train.loss_of(label.name) or self.default_loss
        self._loss = measure("train.loss", loss) if loss else None
        self._unit = 1.0 if train.loss_of(label.name) else label.loss_unit
        self._metrics = {
            metric.result_name: measure("train.metrics", metric)
            for metric in metrics_of(recipe, manifest, label)
            if metric.name != "accuracy" and not is_accumulated(metric)
        }

    def suits(self, output: Tensor) -> bool:
        """Returns whether an output has just the shape of this label's scores."""
        return bool(output.shape.rank == 2 and output.shape[-1] == self._size)

    def targets(self, labels: Tensor) -> Tensor:
        """Returns the stored labels as a loss gets them."""
        return labels

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool) -> tuple[Values, Outputs | None]:
        raise NotImplementedError

    def _measured(self, targets: Tensor, output: Tensor, behind: Tensor | None) -> Values:
        return {name: metric(targets, output, behind) for name, metric in self._metrics.items()}


class ClassHead(Head):
    def suits(self, output: Tensor) -> bool:
        is_shared = self._size == 2 and output.shape[-1] == 1
        return output.shape.rank == len(self.label.column.shape) + 2 and (output.shape[-1] == self._size or is_shared)

    def _logits(self, labels: Tensor, output: Tensor, probabilities: bool) -> tuple[Tensor, Tensor | None]:
        """Returns a logit for each class, and the logits behind the output if it holds probabilities."""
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
        behind = logits_behind(output, independent=width == 1) if probabilities else None
        logits = tf.cast(output, tf.float32) if behind is None else behind
        return tf.concat([tf.zeros_like(logits), logits], axis=-1) if width == 1 else logits, behind

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool) -> tuple[Values, Outputs | None]:
        logits, behind = self._logits(targets, output, probabilities)
        loss = self._loss(targets, output, behind) if self._loss else cross_entropy(logits, targets)
        logits = logits if self.shift is None else logits + self.shift
        values = {"loss": loss, "accuracy": tf.cast(tf.argmax(logits, -1, tf.int32) == targets, tf.float32)}
        return values | self._measured(targets, output, behind), Outputs(targets, tf.cast(output, tf.float32), logits)


class NextWordHead(ClassHead):
    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool) -> tuple[Values, Outputs | None]:
        logits, behind = self._logits(targets, output, probabilities)
        entropy = cross_entropy(logits, targets)
        values = {"loss": entropy}
        if self._loss:
            values = {"loss": self._loss(targets, output, behind), CROSS_ENTROPY: entropy}
        return values | self._measured(targets, output, behind), None


class ClassesHead(Head):
    """Scores a set of classes, each a yes or no of its own. A row counts as accurate if all of them are right."""

    def targets(self, labels: Tensor) -> Tensor:
        return tf.reduce_sum(tf.one_hot(labels - 1, self._size), axis=1)

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool) -> tuple[Values, Outputs | None]:
        if not self.suits(output):
            raise InputError(
                f"The model's {self._output} has the shape {output.shape}. End it with Dense({self._size})."
            )
        behind = logits_behind(output, independent=True) if probabilities else None
        logits = tf.cast(output, tf.float32) if behind is None else behind
        if self._loss:
            loss = self._loss(targets, output, behind)
        else:
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), axis=-1)
        values = {"loss": loss, "accuracy": tf.cast(tf.reduce_all((logits > 0) == (targets > 0), -1), tf.float32)}
        return values | self._measured(targets, output, behind), Outputs(targets, tf.cast(output, tf.float32), logits)


class NumberHead(Head):
    """Scores a number. The metrics are in the label's own units, even if the recipe has it standardised."""

    default_loss = Named(name="mse")

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool) -> tuple[Values, Outputs | None]:
        if not self.suits(output):
            raise InputError(
                f"The model's {self._output} has the shape {output.shape}. For regression, end it with Dense(1)."
            )
        assert self._loss is not None
        behind = logits_behind(output, independent=True) if probabilities else None
        loss, (mean, std) = self._loss(targets / self._unit, output / self._unit, behind), self.label.scaling
        if (mean, std) != (0, 1):
            targets, output = (tf.cast(each, tf.float32) * std + mean for each in (targets, output))
        values = {"loss": loss} | self._measured(targets, output, behind)
        return values, Outputs(targets, tf.cast(output, tf.float32), None)


class BlobHead(Head):
    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool) -> tuple[Values, Outputs | None]:
        raise InputError(f"Only a Caffe net scores '{self.label.name}', a blob. Give the label another type.")


HEADS = {"blob": BlobHead, "class": ClassHead, "next_word": NextWordHead, "classes": ClassesHead, "number": NumberHead}
