"""Computes a model's loss through its `compute_loss`, with the recipe's losses where it has none."""

from collections.abc import Sequence
from functools import cached_property
from inspect import signature
from typing import Any

import keras
import tensorflow as tf

from trainshed.config.recipe import Train
from trainshed.data.shards.schema import Schema
from trainshed.errors import InputError
from trainshed.training.inspection import overrides
from trainshed.training.interfaces import Batch, Tensor
from trainshed.training.labels.head import Head
from trainshed.training.parts.probe import ModelProbe
from trainshed.training.parts.sample_weights import Target, product
from trainshed.training.parts.wiring import Wiring

_TAKE_CLASS_NUMBERS = ("sparse", "circle", "ctc")


class HeadLoss(keras.losses.Loss):
    """The recipe's loss for one label, in the form that `compile` takes."""

    def __init__(self, head: Head, probabilities: bool) -> None:
        super().__init__(name="recipe")
        self._head, self._probabilities = head, probabilities

    def call(self, targets: Tensor, output: Tensor) -> Tensor:
        targets = tf.cast(targets, tf.int32) if self._head.takes_indices else targets
        return self._head(targets, output, self._probabilities, {})[0]["loss"]


def _wants_one_hot(loss: Any) -> bool:
    """Returns whether a loss takes one-hot labels: Keras's own do, but for the sparse ones. A user's own does not."""
    kinds = type(loss).__mro__ if isinstance(loss, keras.losses.Loss) else [loss]
    names = [each.__name__ for each in kinds if getattr(each, "__module__", "").startswith("keras.src.losses.losses")]
    names = [name.lower() for name in names if name != "LossFunctionWrapper"]
    return bool(names) and not names[0].startswith(_TAKE_CLASS_NUMBERS)


class CompiledLoss:
    """The `ModelLoss` of a model that uses any of Keras's hooks. It completes the model's `compile`."""

    def __init__(
        self, model: keras.Model, wiring: Wiring, probe: ModelProbe, heads: Sequence[Head], schema: Schema, train: Train
    ) -> None:
        self._model, self._wiring, self._probe, self._schema, self._train = model, wiring, probe, schema, train
        self._all_heads = heads
        # Within a strategy Keras divides some terms of a loss by the number of workers, and a user's terms not.
        self._alone = tf.distribute.get_replica_context()

    @cached_property
    def _places(self) -> dict[int, int]:
        """The index of the label that each output's loss gets, by the output's index."""
        prediction = self._probe.prediction
        if len(self._all_heads) == 1:
            return dict.fromkeys(range(len(keras.tree.flatten(prediction))), 0)
        try:
            return {place: label for label, place in enumerate(self._wiring.places(prediction))}
        except InputError:
            if self._computes_own_loss:
                return {}
            raise

    @cached_property
    def _computes_own_loss(self) -> bool:
        model = self._model
        only_adds = model.compiled and model.loss is None and not self._train.loss and self._probe.adds_own_losses
        return only_adds or overrides(model, "compute_loss") or overrides(model, "train_step")

    @cached_property
    def heads(self) -> Sequence[Head]:
        if not self._computes_own_loss or self._train.loss or self._train.metrics:
            return self._all_heads
        outputs = self._wiring.by_label(self._probe.prediction) if self._places else []
        suit = outputs and all(head.suits(output) for head, output in zip(self._all_heads, outputs, strict=True))
        return self._all_heads if suit else []

    def _for_each_output(self, given: Any) -> list[Any]:
        """Spreads an argument of `compile` over the outputs, as Keras does."""
        prediction = self._probe.prediction
        count = len(keras.tree.flatten(prediction))
        if isinstance(given, dict):
            return [given.get(name) for name in self._wiring.output_names(prediction)[:count]]
        return list(given) if isinstance(given, list | tuple) else [given] * count

    @cached_property
    def losses(self) -> list[Any]:
        """Each output's loss, or None."""
        model, prediction = self._model, self._probe.prediction
        losses = self._for_each_output(model.loss)
        hooked = overrides(model, "compute_loss") or overrides(model, "train_step")
        is_open = model.loss is None and (hooked or not self._computes_own_loss)
        replaced = {
            place: HeadLoss(head, self._probe.probabilities[place])
            for head, place in zip(self.heads, self._wiring.places(prediction) if self.heads else [], strict=True)
            if is_open or self._train.loss_of(head.label.name)
        }
        losses = [replaced.get(place, loss) for place, loss in enumerate(losses)]
        if replaced:
            with tf.init_scope():
                given = None if model.loss is None else model.get_compile_config().get("loss_weights")
                weights = [1.0 if weight is None else weight for weight in self._for_each_output(given)]
                # A subclass may have given `compile` other arguments. The metrics of an earlier call stay.
                keras.Model.compile(
                    model,
                    optimizer=getattr(model, "optimizer", None),
                    loss=keras.tree.pack_sequence_as(prediction, losses),
                    loss_weights=None if given is None else keras.tree.pack_sequence_as(prediction, weights),
                    jit_compile=False,
                    auto_scale_loss=False,
                )
        return [keras.losses.get(loss) if isinstance(loss, str) else loss for loss in losses]

    def data(self, batch: Batch, targets: Sequence[Target], training: bool) -> tuple[Any, Any, Any]:
        """Returns the inputs, the labels and the sample weights or None, as `fit` would be given them."""
        prediction, x = self._probe.prediction, self._wiring.inputs(batch)
        if not (self.heads or any(self.losses)):
            names = [head.label.name for head in self._all_heads]
            y = {name: target.values for name, target in zip(names, targets, strict=True)}
            return x, y if len(targets) > 1 else targets[0].values, targets[0].weights
        by_output = [self._target(place, targets, training) for place in range(len(self.losses))]
        ones = tf.ones(tf.shape(batch["label"])[:1])
        weights = [ones if each.weights is None else each.weights for each in by_output]
        return (
            x,
            keras.tree.pack_sequence_as(prediction, [each.values for each in by_output]),
            keras.tree.pack_sequence_as(prediction, weights) if any(w is not None for _, w in by_output) else None,
        )

    def _target(self, place: int, targets: Sequence[Target], training: bool) -> Target:
        label, loss = self._places.get(place, 0), self.losses[place]
        (values, weights), width = targets[label], keras.tree.flatten(self._probe.prediction)[place].shape[-1]
        if self._all_heads[label].takes_indices and width != 1 and _wants_one_hot(loss):
            values = tf.one_hot(values, width)
        if training and getattr(loss, "reduction", "") == "sum":
            # The workers' losses are averaged, so a sum over this worker's rows must stand for one over all.
            rows = tf.shape(values)[:1]
            whole = tf.fill(rows, self._train.batch_size / tf.cast(rows[0], tf.float32))
            weights = whole if weights is None else weights * whole[0]
        return Target(values, weights)

    def __call__(
        self, batch: Batch, prediction: Any, targets: Sequence[Target], training: bool
    ) -> tuple[Tensor, dict[str, Tensor]]:
        (x, y, weights), model = self.data(batch, targets, training), self._model
        options = {"training": training} if "training" in signature(model.compute_loss).parameters else {}
        with self._alone:
            total = tf.cast(model.compute_loss(x, y, prediction, weights, **options), tf.float32)
            if not (training or self._train.metrics or overrides(model, "test_step")):
                model.compute_metrics(x, y, prediction, weights)
            parts = self._parts(prediction, targets, training) if len(self.heads) > 1 else {}
        if total.shape.rank:
            raise InputError(f"The model's loss has the shape {total.shape}. Give it a `reduction`, or take its mean.")
        return total, parts

    def _parts(self, prediction: Any, targets: Sequence[Target], training: bool) -> dict[str, Tensor]:
        parts, outputs = {}, keras.tree.flatten(prediction)
        for place, label in self._places.items():
            if (loss := self.losses[place]) is not None:
                values, weights = self._target(place, targets, training)
                if isinstance(loss, keras.losses.Loss):
                    part = loss(values, outputs[place], weights)
                else:
                    shaped = values[:, None] if values.shape.rank == 1 and outputs[place].shape[-1] == 1 else values
                    part = tf.reduce_mean(product(tf.cast(loss(shaped, outputs[place]), tf.float32), weights))
                parts[self._schema.score_name(self._all_heads[label].label, "loss")] = part
        return parts
