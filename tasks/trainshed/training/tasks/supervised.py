"""The default objective: the sum of each label's loss, with state carried from batch to batch."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from trainshed.config.recipe import Train
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import ROW_WEIGHT
from trainshed.training.interfaces import Batch, Scores, Tensor
from trainshed.training.tasks.heads import HEADS, Values
from trainshed.training.tasks.wiring import Wiring


def penalty_of(model: keras.Model) -> Tensor:
    """Returns the sum of the losses that layers added in the last call, such as regularisers'."""
    return sum(tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in model.losses)


class Supervised:
    """As in Keras's `fit`, weights multiply each row's loss and leave the metrics alone."""

    def __init__(self, model: keras.Model, wiring: Wiring, train: Train, manifest: Manifest) -> None:
        self._model, self._wiring, self._schema = model, wiring, manifest.data_schema
        self._heads = [HEADS[label.type](label, train, manifest) for label in self._schema.labels]
        self.state_shapes = wiring.state_shapes

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores:
        outputs, next_state = self._wiring(batch, state, training=training)
        values: Values = {}
        losses, by_label = [], []
        for head, output in zip(self._heads, outputs, strict=True):
            labels = batch[head.label.key]
            own, scored = head(labels, output)
            if ROW_WEIGHT in batch:
                own["loss"] *= batch[ROW_WEIGHT]
            if training and head.class_weights is not None:
                own["loss"] *= tf.gather(head.class_weights, labels)
            losses.append(own["loss"])
            values |= {self._schema.score_name(head.label, name): each for name, each in own.items()}
            by_label += [scored] if scored else []
        values = {"loss": tf.add_n(losses)} | values
        counted = batch["weight"] if "weight" in batch else tf.ones_like(losses[0])
        count = tf.reduce_sum(counted)
        means = {name: tf.math.divide_no_nan(tf.reduce_sum(each * counted), count) for name, each in values.items()}
        if training:
            means["loss"] += penalty_of(self._model)
        predictions = tf.argmax(by_label[0].logits, -1, tf.int32) if self._schema.label.type == "class" else None
        return Scores(means, count, [tf.cast(tensor, tf.float32) for tensor in next_state], predictions, by_label)
