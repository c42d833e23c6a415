"""The default objective: each label's loss and metrics, with state carried from batch to batch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import keras
import tensorflow as tf

from trainshed.config.recipe import Train
from trainshed.data.labels.registry import label_kind
from trainshed.data.shards.schema import Schema
from trainshed.training.interfaces import Batch, Outputs, Scores, Tensor
from trainshed.training.labels.head import CROSS_ENTROPY, Head
from trainshed.training.parts.ensemble import ensemble_of
from trainshed.training.parts.global_batch import GlobalBatch
from trainshed.training.parts.probe import ModelProbe
from trainshed.training.parts.sample_weights import Target, product, targets_of, with_mixup
from trainshed.training.parts.wiring import Wiring


def penalty_of(model: keras.Model) -> Tensor:
    """Returns the sum of the losses that layers added in the last call, such as regularisers'."""
    return sum(tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in model.losses)


class ModelLoss(Protocol):
    """The loss of a model that has a say in it, through `compile` or `compute_loss`."""

    @property
    def heads(self) -> Sequence[Head]:
        """The heads that score the outputs. Empty if those are no scores of the labels, as an autoencoder's are not."""

    def __call__(
        self, batch: Batch, prediction: Any, targets: Sequence[Target], training: bool
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the mean loss, with those that layers add, and each label's part where that is known."""


class Supervised:
    """The default `Objective`. As in Keras's `fit`, weights multiply each sample's loss and leave metrics alone."""

    def __init__(
        self,
        model: keras.Model,
        wiring: Wiring,
        probe: ModelProbe,
        heads: Sequence[Head],
        schema: Schema,
        train: Train,
        model_loss: ModelLoss | None,
    ) -> None:
        self._model, self._wiring, self._probe, self._schema = model, wiring, probe, schema
        self._heads, self._model_loss, self._batch_size = heads, model_loss, train.batch_size
        self.state_shapes = wiring.state_shapes
        self.global_batch: GlobalBatch | None = None
        """Set on several workers, for a loss that compares rows."""
        self.ensemble = ensemble_of(model)

    @cached_property
    def _scored(self) -> list[tuple[Head, int, bool]]:
        """Each head, the place of its output, and whether that holds probabilities."""
        heads = self._model_loss.heads if self._model_loss else self._heads
        places = self._wiring.places(self._probe.prediction) if heads else []
        return [(head, place, self._probe.probabilities[place]) for head, place in zip(heads, places, strict=True)]

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores:
        scored, summed = self._scored, self._probe.summed_losses if training else []
        if self._schema.sampling == "rows":
            # One record has nothing to do with the one before it.
            state = [tf.zeros_like(tensor) for tensor in state]
        own_rows, share = tf.shape(batch["label"])[0], 1.0
        if training and (ensemble := self.ensemble):
            prediction, next_state = ensemble.members()(self._wiring.inputs(batch), training=True), list[Tensor]()
            batch, share = ensemble.for_each_member(batch), 1 / ensemble.size
        else:
            prediction, next_state = self._wiring.predict(self._heads[0].fed(batch), state, training=training)
        if training and self.global_batch:
            (batch, prediction), share = self.global_batch(batch, prediction), self.global_batch.share
        outputs = keras.tree.flatten(prediction)
        counted, padding = self._counted(batch, outputs[scored[0][1]] if len(scored) == 1 else None)
        count = tf.reduce_sum(counted)

        def mean(values: Tensor) -> Tensor:
            return tf.math.divide_no_nan(tf.reduce_sum(values * counted), count)

        passes = with_mixup(batch, targets_of(batch, self._heads, training))
        results = [self._means(targets, outputs, mean, batch, training) for targets in passes]
        for targets, (means, _) in zip(passes, results, strict=True):
            if self._model_loss:
                if scored and self._schema.sampling == "token_stream":
                    means.setdefault(CROSS_ENTROPY, means["loss"])
                weighted = [Target(values, product(weights, padding)) for values, weights in targets]
                total, parts = self._model_loss(batch, prediction, weighted, training)
                means |= parts | {"loss": total}
            elif training:
                means["loss"] += penalty_of(self._model)
        means, by_label = results[0]
        if len(results) > 1:
            means |= {name: (means[name] + other) / 2 for name, other in results[1][0].items() if name.endswith("loss")}
        if summed:
            # The workers' losses are averaged, so a sum over this worker's rows must stand for one over all.
            missing = self._batch_size / tf.cast(own_rows, tf.float32) - 1
            losses = self._model.losses
            means["loss"] += missing * sum(tf.cast(tf.reduce_sum(losses[place]), tf.float32) for place in summed)
        predictions = by_label[0].chosen if by_label and label_kind(self._schema.label).picks_one else None
        return Scores(
            means, count * share, [tf.cast(tensor, tf.float32) for tensor in next_state], predictions, by_label
        )

    def _counted(self, batch: Batch, output: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Returns ones for the samples that count, and the weights with which Keras's mean is over just those."""
        if (places := self._heads[0].counted(batch)) is not None:
            return places, None
        everything = tf.ones(tf.shape(batch["label"])[: 2 if "weight" in batch else 1])
        # Keras's guide to masking documents this attribute.
        mask = getattr(output, "_keras_mask", None)
        unmasked = everything if mask is None or mask.shape.rank != everything.shape.rank else tf.cast(mask, tf.float32)
        if "weight" not in batch:
            return unmasked, None
        counted = batch["weight"] * unmasked
        return counted, batch["weight"] * tf.math.divide_no_nan(tf.reduce_sum(unmasked), tf.reduce_sum(counted))

    def _means(
        self, targets: Sequence[Target], outputs: Sequence[Tensor], mean: Any, batch: Batch, training: bool
    ) -> tuple[dict[str, Tensor], list[Outputs]]:
        means: dict[str, Tensor] = {}
        losses, by_label = [], []
        for (head, place, probabilities), target in zip(self._scored, targets, strict=False):
            values, scores = (head.in_training if training else head)(
                target.values, outputs[place], probabilities, batch
            )
            values["loss"] = product(values["loss"], target.weights)
            own = {name: mean(each) for name, each in values.items()}
            losses.append(own["loss"])
            means |= {self._schema.score_name(head.label, name): each for name, each in own.items()}
            by_label += [scores] if scores else []
        return {"loss": sum(losses)} | means, by_label
