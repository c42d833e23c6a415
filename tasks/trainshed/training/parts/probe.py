"""Tries a model on a made-up batch, to learn what its outputs and its layers' losses are."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainshed.data.shards.schema import ROW_WEIGHT, Schema
from trainshed.spec import Column
from trainshed.training.inspection import all_layers, restoring
from trainshed.training.interfaces import Batch, Tensor, Variable, signature_of
from trainshed.training.logits import are_probabilities
from trainshed.training.parts.preprocessing import Preprocessing
from trainshed.training.parts.wiring import Wiring

_ROWS = 8
SUM_OVER_ROWS = 1.9
"""A loss that grows this many times when its rows are given twice is their sum, and not their mean."""


def made_up_batch(feed: Preprocessing, schema: Schema, sequence_length: int) -> Batch:
    """Returns a few rows of random values, as the feed would give them."""
    chance = np.random.default_rng(0)

    def values(column: Column) -> Tensor:
        shape = (_ROWS, *(size or sequence_length for size in column.shape))
        if column.dtype.startswith("float"):
            return tf.constant(chance.normal(size=shape), column.dtype)
        return tf.constant(chance.integers(column.size or 2, size=shape), column.dtype)

    batch = {key: values(feed.column(key)) for key in schema.input_keys.values()}
    batch |= {label.key: values(label.column) for label in schema.labels}
    if schema.weight:
        batch[ROW_WEIGHT] = tf.ones(_ROWS)
    if schema.sampling == "token_stream":
        batch["weight"] = tf.ones((_ROWS, sequence_length))
    return batch


def twice(batch: Batch) -> Batch:
    return {key: tf.concat([column, column], 0) for key, column in batch.items()}


def _eagerly() -> AbstractContextManager[object]:
    # init_scope also turns gradient tapes off, which some models use in `call`.
    return tf.init_scope() if tf.inside_function() else nullcontext()


class ModelProbe:
    """Traces a model on a made-up batch. That replaces `model.losses`, so ask it before calling the model.

    Nothing is tried until it is run or asked, since a model with parts of its own may take other inputs.
    """

    def __init__(self, model: keras.Model, wiring: Wiring, batch: Batch, from_logits: bool | None) -> None:
        self._model, self._wiring, self._from_logits = model, wiring, from_logits
        self.batch = batch

    def run(self) -> None:
        _ = self.probabilities, self.summed_losses

    def state(self, batch: Batch) -> list[Tensor]:
        return [tf.zeros((tf.shape(batch["label"])[0], *shape)) for shape in self._wiring.state_shapes]

    def _predict(self, batch: Batch, training: bool) -> Any:
        return self._wiring.predict(batch, self.state(batch), training=training)[0]

    def added_losses(self) -> list[Tensor]:
        """Returns `model.losses` less the weights' regularisers, which come last and do not depend on the rows."""
        losses = list(self._model.losses)
        return losses[: len(losses) - sum(weight.regularizer is not None for weight in self._model.trainable_weights)]

    @cached_property
    def _traced(self) -> tuple[Any, list[Tensor]]:
        found: list[Any] = []

        def call(batch: Batch) -> None:
            found[:] = self._predict(batch, True), self.added_losses()

        tf.function(call, autograph=False).get_concrete_function(signature_of(self.batch))
        return found[0], found[1]

    @property
    def prediction(self) -> Any:
        """The model's outputs, in its own structure, as tensors without values."""
        return self._traced[0]

    @property
    def adds_own_losses(self) -> bool:
        """Whether a layer calls `add_loss` for something other than a regulariser."""
        return len(self._traced[1]) > sum(layer.activity_regularizer is not None for layer in all_layers(self._model))

    @cached_property
    def probabilities(self) -> list[bool]:
        """For each of the model's outputs, whether it holds probabilities."""
        outputs = keras.tree.flatten(self.prediction)
        if self._from_logits is not None:
            return [not self._from_logits] * len(outputs)

        @cache
        def sample() -> list[Tensor]:
            with _eagerly(), restoring(self._changeable):
                return list(keras.tree.flatten(self._predict(self.batch, False)))

        return [are_probabilities(each, lambda n=n: sample()[n]) for n, each in enumerate(outputs)]  # type: ignore[misc]

    @cached_property
    def summed_losses(self) -> list[int]:
        """The places in `model.losses` of those that are sums over the rows."""
        if not self.adds_own_losses:
            return []
        sizes = []
        for batch in (self.batch, None):
            with _eagerly(), restoring(self._changeable):
                self._predict(batch or twice(self.batch), True)
                sizes.append([abs(float(tf.reduce_sum(loss))) for loss in self.added_losses()])
        return [n for n, (once, doubled) in enumerate(zip(*sizes, strict=True)) if doubled > 1.5 * once > 0]

    def outputs_mix_rows(self, tolerance: float) -> bool:
        """Whether a row's outputs change with the rows that follow it, at the same random draws."""
        found = []
        for batch in (self.batch, {key: tf.concat([each[:1], each[:-1]], 0) for key, each in self.batch.items()}):
            with _eagerly(), restoring(self._changeable):
                found.append([np.asarray(each, float) for each in keras.tree.flatten(self._predict(batch, False))])
        pairs = zip(*found, strict=True)
        return not all(a.shape[:1] == (_ROWS,) and np.allclose(a[0], b[0], tolerance, tolerance) for a, b in pairs)

    @property
    def _changeable(self) -> list[Variable]:
        frozen = {id(weight) for layer in all_layers(self._model) if not layer.trainable for weight in layer.weights}
        return [variable for variable in self._model.non_trainable_variables if id(variable) not in frozen]
