"""`TextOps` in TensorFlow, with which the signature `raw` reads cells by the very rules that prepare does."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from trainshed.data.columns.text_ops import Rewrites
from trainshed.training.interfaces import Tensor


class GraphOps:
    """`TextOps` on tensors of one axis."""

    def rewritten(self, texts: Tensor, rewrites: Rewrites) -> Tensor:
        for pattern, replacement in rewrites:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        return texts

    def matches(self, texts: Tensor, pattern: str) -> Tensor:
        return tf.strings.regex_full_match(texts, pattern)

    def is_in(self, texts: Tensor, words: Sequence[str]) -> Tensor:
        return tf.reduce_any(texts[:, None] == tf.constant(words, tf.string), axis=1)

    def either(self, condition: Tensor, texts: Any, others: Any) -> Tensor:
        return tf.where(condition, texts, others)

    def numbers(self, texts: Tensor) -> Tensor:
        return tf.strings.to_number(texts, tf.float64)

    def fields(self, texts: Tensor, count: int) -> Sequence[Tensor]:
        numbers = self.numbers(tf.raw_ops.StringSplitV2(input=texts, sep=" ").values)
        return list(tf.unstack(tf.reshape(numbers, (-1, count)), axis=1))

    def where(self, condition: Tensor, numbers: Any, others: Any) -> Tensor:
        return tf.where(condition, tf.convert_to_tensor(numbers, tf.float64), tf.convert_to_tensor(others, tf.float64))


GRAPH = GraphOps()
