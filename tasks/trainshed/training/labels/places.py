"""What the heads with a class for each word or pixel share."""

import tensorflow as tf

from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.training.cpu import cross_entropy
from trainshed.training.interfaces import Batch, Outputs, Tensor
from trainshed.training.labels.head import (
    Head,
    Scored,
    by_name,
    class_names,
)
from trainshed.training.labels.one_class import class_probabilities
from trainshed.training.logits import logits_behind

CONFIDENCE = "confidence"


class PlacesHead(Head):
    """Scores a class at each place of a row. A label outside the classes marks a place that does not count."""

    def _by_place(self, output: Tensor, batch: Batch) -> Tensor:
        """Returns the output with one vector for each of the label's places, or refuses its shape."""
        raise NotImplementedError

    def _chosen(self, logits: Tensor, batch: Batch) -> Tensor:
        return tf.argmax(logits, -1, tf.int32)

    def _logits(self, output: Tensor, probabilities: bool, batch: Batch) -> Tensor:
        is_shared = self._size == 2 and output.shape[-1] == 1
        if output.shape[-1] != self._size and not is_shared:
            raise InputError(f"The model's output has the shape {output.shape}. End it with spec.num_classes scores.")
        logits = logits_behind(output, independent=is_shared) if probabilities else tf.cast(output, tf.float32)
        return self._by_place(tf.concat([tf.zeros_like(logits), logits], -1) if is_shared else logits, batch)

    def targets(self, labels: Tensor) -> Tensor:
        return tf.cast(labels, tf.int32)

    def counted(self, batch: Batch) -> Tensor:
        labels = self.targets(batch[self.label.key])
        return tf.cast((labels >= 0) & (labels < self._size), tf.float32)

    def _scored(self, targets: Tensor, logits: Tensor, chosen: Tensor) -> Scored:
        within = tf.clip_by_value(targets, 0, self._size - 1)
        loss = self._loss(within, logits, None) if self._loss else cross_entropy(logits, within)
        values = {"loss": loss, "accuracy": tf.cast(chosen == targets, tf.float32)}
        return values | self._measured(within, logits, None), Outputs(targets, logits, logits, chosen)

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        logits = self._logits(output, probabilities, batch)
        return self._scored(targets, logits, self._chosen(logits, batch))

    def in_training(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        logits = self._logits(output, probabilities, batch)
        return self._scored(targets, logits, tf.argmax(logits, -1, tf.int32))

    def in_terms_of(self, own: Field, output: Tensor, probabilities: bool) -> tuple[Tensor, bool]:
        if class_names(own) == class_names(self.label):
            return output, probabilities
        return by_name(
            class_probabilities(tf.cast(output, tf.float32), probabilities), own, class_names(self.label)
        ), True
