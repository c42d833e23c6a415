"""The head of the label `classes`."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.runs.result import PREDICTION
from trainshed.spec import Column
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


class ClassesHead(Head):
    """Scores a set of classes, each a yes or no of its own. A row counts as accurate if all of them are right."""

    def as_target(self, sequence_length: int) -> Column:
        return replace(self.label.column, shape=(self._size,), dtype="float32")

    def targets(self, labels: Tensor) -> Tensor:
        return tf.reduce_sum(tf.one_hot(labels - 1, self._size), axis=1)

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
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

    def in_terms_of(self, own: Field, output: Tensor, probabilities: bool) -> tuple[Tensor, bool]:
        output, wanted = as_rows(output), class_names(self.label)
        if class_names(own) == wanted:
            return output, probabilities
        return by_name(output if probabilities else tf.sigmoid(output), own, wanted), True

    def decoded(self, output: Tensor, probabilities: bool, decision: Decision, batch: Batch) -> Values:
        return {PROBABILITIES: as_rows(output) if probabilities else tf.sigmoid(as_rows(output))}

    def finished(self, columns: Columns, batch: Columns) -> Columns:
        """Adds each row's likely classes or, if the label was written as flags, a flag for each class."""
        chosen = columns[PROBABILITIES] > 0.5
        if self.label.fitted.get("dtype") == "flags":
            return {PREDICTION: pa.array(list(chosen.astype(np.int64)))} | columns
        values = pa.array(class_values(self.label)).take(np.nonzero(chosen)[1])
        ends = np.concatenate([[0], chosen.sum(axis=1).cumsum()]).astype(np.int32)
        return {PREDICTION: pa.ListArray.from_arrays(ends, values)} | columns

    @property
    def finished_types(self) -> dict[str, tuple[str, bool]]:
        return {PREDICTION: (self.label.fitted.get("dtype", "string").replace("flags", "int64"), True)}
