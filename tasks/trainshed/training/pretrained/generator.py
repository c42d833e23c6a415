"""Scores answers with a pretrained generator, spending next to nothing on padding."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from trainshed.data.columns.prompt import PADDING
from trainshed.training.interfaces import Tensor

_TOKENS_OF_A_ROW = 512


def is_generator(model: keras.Model) -> bool:
    return type(model).__name__ in ("GPT2Backbone", "Llama3Backbone")


def is_gpt2(backbone: keras.Model) -> bool:
    return hasattr(backbone, "position_embedding")


def embedded(backbone: keras.Model, tokens: Tensor, positions: Tensor) -> Tensor:
    vectors = backbone.token_embedding(tokens)
    if not is_gpt2(backbone):
        return vectors
    return vectors + tf.cast(tf.gather(backbone.position_embedding.position_embeddings.value, positions), vectors.dtype)


def logits_of(backbone: keras.Model, hidden: Tensor) -> Tensor:
    """Returns each token's logit after the last block's vectors. keras-hub would transpose the whole table first."""
    table, hidden = backbone.token_embedding, backbone.layer_norm(hidden)
    weights = table.embeddings if table.tie_weights else table.reverse_embeddings
    return tf.cast(tf.matmul(hidden, tf.cast(weights, hidden.dtype), transpose_b=table.tie_weights), tf.float32)


def _packed(lengths: Tensor) -> Tensor:
    """Lays sequences end to end into rows of like length. Returns each sequence's row, and its start there."""
    starts, total = tf.cumsum(lengths, exclusive=True), tf.reduce_sum(lengths)
    wanted = tf.cast((total - 1) // _TOKENS_OF_A_ROW + 1, tf.float32)
    middles = tf.cast(starts + lengths // 2, tf.float32) / tf.cast(total, tf.float32)
    rows = tf.unique(tf.cast(middles * wanted, tf.int32)).idx
    return tf.stack([rows, starts - tf.gather(tf.math.segment_min(starts, rows), rows)], axis=1)


@keras.saving.register_keras_serializable("trainshed")
class AnswerScores(keras.layers.Layer):
    """Takes a prompt's and an answer's tokens, each followed by -1, and gives the log-probability of the answer's.

    Several sequences share a row, in which each attends to itself alone.
    """

    def __init__(self, backbone: keras.Model, **options: Any) -> None:
        super().__init__(**options)
        self.backbone, self.built = backbone, True
        # Its shapes follow from the values.
        self.supports_jit = False

    def get_config(self) -> dict[str, Any]:
        backbone = keras.saving.serialize_keras_object(self.backbone)
        if not is_gpt2(self.backbone):
            # keras-hub leaves this out.
            backbone["config"]["tie_word_embeddings"] = self.backbone.tie_word_embeddings
        return dict(super().get_config(), backbone=backbone)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"backbone": keras.saving.deserialize_keras_object(config["backbone"])})

    def compute_output_spec(self, inputs: Sequence[Tensor], training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[1].shape, "float32")

    def call(self, inputs: Sequence[Tensor], training: bool = False) -> Tensor:
        (prompt, answer), backbone = inputs, self.backbone
        joined = tf.concat([prompt, answer], axis=1)
        present = tf.cast(joined != PADDING, tf.int32)
        cells, packed = tf.where(present > 0), _packed(tf.reduce_sum(present, axis=1))
        tokens, positions = tf.gather_nd(joined, cells), tf.gather_nd(tf.cumsum(present, 1, exclusive=True), cells)
        places = tf.gather(packed, cells[:, 0]) + positions[:, None] * [0, 1]

        def laid_out(values: Tensor) -> Tensor:
            return tf.ensure_shape(tf.scatter_nd(places, values, tf.reduce_max(places, axis=0) + 1), (None, None))

        owners = laid_out(cells[:, 0] + 1)
        # Llama's positions are relative, so a sequence may start anywhere in its row.
        hidden, mask = embedded(backbone, laid_out(tokens), laid_out(positions)), owners[:, :, None] == owners[:, None]
        hidden = backbone.embeddings_dropout(hidden, training=training) if is_gpt2(backbone) else hidden
        for block in backbone.transformer_layers:
            hidden = block(hidden, decoder_attention_mask=mask, training=training)
        width = tf.shape(prompt, tf.int64)[1]
        answered = tf.where(cells[:, 1] >= width)[:, 0]
        logits = logits_of(backbone, tf.gather_nd(hidden, tf.gather(places, answered - 1)))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.gather(tokens, answered), logits)
        scores = tf.scatter_nd(tf.gather(cells, answered) - [0, 1] * width, -losses, tf.shape(answer, tf.int64))
        return tf.ensure_shape(scores, answer.shape)
