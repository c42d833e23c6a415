"""The objective for large vocabularies: trains against a sample of the words, and scores against all of them."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from trainshed.config.recipe import Recipe
from trainshed.errors import InputError
from trainshed.spec import DataSpec
from trainshed.training.cpu import cross_entropy
from trainshed.training.interfaces import Batch, Scores, Tensor
from trainshed.training.parts.supervised import penalty_of
from trainshed.training.parts.wiring import state_shapes_of

# Scoring holds this many logits at a time; a whole batch of them can take tens of gigabytes.
_MOST_LOGITS = 2**25


class SampledSoftmax:
    """The `Objective` for `train.sampled_softmax`."""

    def __init__(self, model: keras.Model, spec: DataSpec, recipe: Recipe) -> None:
        self._words, self._samples, self._seed = spec.num_classes, recipe.train.sampled_softmax or 0, recipe.seed
        self._model, self._last = model, _last_layer(model, spec)
        self._row_for_each_word = isinstance(self._last, keras.layers.EinsumDense)
        self._trunk = keras.Model(model.inputs, [self._last._inbound_nodes[-1].input_tensors[0], *model.outputs[1:]])
        self.state_shapes = state_shapes_of(model)

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores:
        hidden, *next_state = tf.nest.flatten(self._trunk([batch["tokens"], *state], training=training))
        hidden = tf.reshape(tf.cast(hidden, tf.float32), (-1, hidden.shape[-1]))
        labels, weights = tf.reshape(batch["label"], [-1]), tf.reshape(batch["weight"], [-1])
        losses = self._sampled(hidden, labels, batch["number"]) if training else self._exact(hidden, labels)
        count = tf.reduce_sum(weights)
        loss = tf.math.divide_no_nan(tf.reduce_sum(losses * weights), count)
        loss += penalty_of(self._model) if training else 0.0
        return Scores({"loss": loss}, count, [tf.cast(tensor, tf.float32) for tensor in next_state])

    def _sampled(self, hidden: Tensor, labels: Tensor, number: Tensor) -> Tensor:
        """Returns each label's sampled softmax loss.

        The other words' part of the softmax's sum is estimated from a sample that is the same on all workers.
        """
        seed, span = tf.stack([tf.constant(self._seed, tf.int64), number]), tf.math.log(self._words + 1.0)
        # Zipf's law suits a vocabulary that starts with the commonest words.
        drawn = tf.exp(tf.random.stateless_uniform([self._samples], seed) * span)
        drawn = tf.clip_by_value(tf.cast(drawn, tf.int32) - 1, 0, self._words - 1)
        expected = self._samples * tf.math.log1p(1 / tf.cast(drawn + 1, tf.float32)) / span
        own_rows, own_bias = self._rows(labels)
        rows, bias = self._rows(drawn)
        own = tf.reduce_sum(hidden * own_rows, axis=1) + own_bias
        others = tf.matmul(hidden, rows, transpose_b=True) + (bias - tf.math.log(expected))
        others = tf.where(labels[:, None] == drawn, -1e30, others)
        return cross_entropy(tf.concat([own[:, None], others], axis=1), tf.zeros_like(labels))

    def _rows(self, words: Tensor) -> tuple[Tensor, Tensor]:
        kernel, bias = self._last.kernel.value, self._last.bias
        # Only a gather along the first axis has a sparse gradient.
        rows = tf.gather(kernel, words) if self._row_for_each_word else tf.transpose(tf.gather(kernel, words, axis=1))
        return rows, 0.0 if bias is None else tf.gather(bias.value, words)

    def _exact(self, hidden: Tensor, labels: Tensor) -> Tensor:
        size, last = max(1, _MOST_LOGITS // self._words), self._last

        def add_next(losses: Tensor) -> list[Tensor]:
            rows = slice(tf.size(losses), tf.size(losses) + size)
            logits = tf.matmul(hidden[rows], last.kernel.value, transpose_b=self._row_for_each_word)
            logits += 0.0 if last.bias is None else last.bias.value
            return [tf.concat([losses, cross_entropy(logits, labels[rows])], 0)]

        return tf.while_loop(
            lambda losses: tf.size(losses) < tf.size(labels),
            add_next,
            [tf.zeros([0])],
            [tf.TensorShape([None])],
            parallel_iterations=1,
        )[0]


def _last_layer(model: keras.Model, spec: DataSpec) -> keras.layers.Layer:
    last = model.outputs[0]._keras_history.operation if getattr(model, "outputs", None) else None
    by_rows = isinstance(last, keras.layers.EinsumDense) and last.kernel.shape[:1] == (spec.num_classes,)
    by_columns = isinstance(last, keras.layers.Dense) and last.units == spec.num_classes
    if not spec.vocabulary or last is None or not (by_rows or by_columns):
        raise InputError(
            "train.sampled_softmax needs a functional language model that ends in Dense(spec.num_classes), or in "
            "EinsumDense('btd,vd->btv'). Change the model, or remove the key."
        )
    if last.activation not in (keras.activations.linear, keras.activations.softmax):
        raise InputError("train.sampled_softmax needs a last layer with no activation but softmax. Remove it.")
    return last
