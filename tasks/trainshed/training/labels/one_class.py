"""The head of the label `class`."""

import tensorflow as tf

from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.runs.decisions import Threshold
from trainshed.runs.result import PREDICTION
from trainshed.training.cpu import cross_entropy
from trainshed.training.interfaces import Batch, Outputs, Tensor
from trainshed.training.labels.head import (
    PROBABILITIES,
    Decision,
    Head,
    Scored,
    Values,
    as_rows,
    by_name,
    class_names,
    class_values,
)
from trainshed.training.logits import logits_behind


def class_probabilities(scores: Tensor, are_probabilities: bool) -> Tensor:
    if scores.shape[-1] == 1:
        # One score serves two classes.
        scores = tf.concat([1 - scores if are_probabilities else tf.zeros_like(scores), scores], axis=-1)
    return scores / tf.reduce_sum(scores, -1, keepdims=True) if are_probabilities else tf.nn.softmax(scores)


class ClassHead(Head):
    takes_indices = True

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

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        logits, behind = self._logits(targets, output, probabilities)
        loss = self._loss(targets, output, behind) if self._loss else cross_entropy(logits, targets)
        logits = logits if self.shift is None else logits + self.shift
        chosen = tf.argmax(logits, -1, tf.int32)
        values = {"loss": loss, "accuracy": tf.cast(chosen == targets, tf.float32)}
        outputs = Outputs(targets, tf.cast(output, tf.float32), logits, chosen)
        return values | self._measured(targets, output, behind), outputs

    def in_terms_of(self, own: Field, output: Tensor, probabilities: bool) -> tuple[Tensor, bool]:
        known, wanted = class_names(own), class_names(self.label)
        if known == wanted:
            return as_rows(output), probabilities
        # To choose a class that is gone is still a mistake.
        names = list(dict.fromkeys([*wanted, *known]))
        return by_name(class_probabilities(as_rows(output), probabilities), own, names), True

    def decoded(self, output: Tensor, probabilities: bool, decision: Decision, batch: Batch) -> Values:
        shares = class_probabilities(as_rows(output), probabilities)
        chosen = tf.argmax(shares[:, : self._size], axis=1)
        if isinstance(decision, Threshold):
            is_positive = shares[:, decision.positive] >= decision.probability
            chosen = tf.cast(is_positive if decision.positive else ~is_positive, tf.int64)
        if self.label.column.names:
            chosen = tf.gather(class_values(self.label), chosen)
        return {PREDICTION: chosen, PROBABILITIES: shares}
