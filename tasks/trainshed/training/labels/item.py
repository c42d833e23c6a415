"""The head of the label `item`: the second of two towers, and the search through all items."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from trainshed.config.metric_names import AT_A_RANK
from trainshed.data.columns.lookup import FIRST, UNKNOWN
from trainshed.data.labels.item import Choices, at_a_rank
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.arrow_io import tensor_column
from trainshed.data.shards.schema import LABEL_SUMMARY, SAMPLE_ID, Field, Schema
from trainshed.errors import InputError
from trainshed.runs.analysis import Example
from trainshed.runs.result import PREDICTION
from trainshed.training.cpu import cross_entropy
from trainshed.training.interfaces import Array, Batch, Tensor
from trainshed.training.labels.head import (
    Decision,
    Head,
    Read,
    Scored,
    Values,
)

SCORES, ITEM_VECTORS = "scores", "items.parquet"
_SHARPNESS = 8.0
"""Turns a cosine into a logit."""
_SHARE_OF_STRANGERS = 0.02
_SCORES_AT_ONCE = 2**23
_PASSED_OVER = -2.0
"""Below any cosine."""
_NO_ITEM = -1e9
_ROWS_OF_A_GROUP = 2**16


def _unit(vectors: Tensor) -> Tensor:
    return tf.math.l2_normalize(tf.cast(vectors, tf.float32), axis=-1)


class ItemHead(Head):
    """The model gives a query's vector. An item's score is the cosine between that and the item's own vector."""

    reads_probabilities, compares_rows = False, True
    limits = (f"model.keras, model.onnx and `serve` give the query's vector. Search {ITEM_VECTORS} by its cosine.",)
    _vectors_of: Callable[[Tensor], Tensor]

    def __init__(self, label: Field, schema: Schema, read: Read) -> None:
        super().__init__(label, schema, read)
        self._choices, self._owner = Choices.read(read(LABEL_SUMMARY)), schema.partner
        self.keys = [self._owner.key] if self._owner else []
        with tf.init_scope():
            # A constant of this size would be copied into every graph.
            self._starts, self._had = (tf.Variable(e.astype(np.int64), False) for e in self._choices[1:])

    @cached_property
    def _names(self) -> Array:
        return np.array(["", "", *json.loads(self._read(self.label.file or ""))], object)

    @cached_property
    def _name_table(self) -> Tensor:
        with tf.init_scope(), tf.device("CPU"):
            return tf.Variable(self._names, False, dtype=tf.string)

    def network(self, model: keras.Model) -> keras.Model:
        if not getattr(model, "outputs", None) or model.outputs[1:] or len(model.outputs[0].shape) != 2:
            raise InputError("For a label of items, return a functional model that gives one vector for each row.")
        query, table = model.outputs[0], keras.layers.Embedding(self._size, model.outputs[0].shape[-1], name="items")
        self._vectors_of = lambda items: _unit(table(items))
        # Keras keeps only the layers that lead to an output, so the query takes up nothing of the table's first row.
        nothing = keras.ops.stop_gradient(table(keras.ops.zeros_like(query[:, 0], "int32"))) * 0
        given = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        return keras.Model(given, keras.layers.UnitNormalization(dtype="float32")(query + nothing), name="two_towers")

    def fed(self, batch: Batch) -> Batch:
        """Hides the user of a few training rows, so that the model learns what to offer one that it has not met."""
        if not (self._owner and "random" in batch):
            return batch
        key = self._owner.key
        return {**batch, key: tf.where(batch["random"][:, 3] < _SHARE_OF_STRANGERS, UNKNOWN, batch[key])}

    def serve_with(self, saved: Any, wanted: Any) -> None:
        self._vectors_of = saved.item_vectors

    def add_endpoints(self, archive: Any) -> None:
        function = tf.autograph.experimental.do_not_convert(lambda items: self._vectors_of(items))
        archive.add_endpoint("item_vectors", function, [tf.TensorSpec((None,), tf.int32, "items")])

    def save(self, folder: Path) -> None:
        def group(first: int) -> pa.Table:
            items = np.arange(first, min(first + _ROWS_OF_A_GROUP, self._size), dtype=np.int32)
            vectors = tensor_column(np.asarray(self._vectors_of(tf.constant(items))))
            return pa.table({"item": pa.array(self._names[items], pa.string()), "vector": vectors})

        with pq.ParquetWriter(folder / ITEM_VECTORS, group(self._size - 1).schema) as file:
            for first in range(FIRST, self._size, _ROWS_OF_A_GROUP):
                file.write_table(group(first))

    @cached_property
    def _log_shares(self) -> Tensor:
        with tf.init_scope():
            counts = np.maximum(self._choices.counts, 1)
            return tf.Variable(np.log(counts / counts.sum()).astype(np.float32), False)

    def in_training(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        """The other rows' items are the negatives. A popular one is among them more often, which its share undoes."""
        logits = _SHARPNESS * tf.matmul(output, self._vectors_of(targets), transpose_b=True)
        rows = tf.range(tf.shape(targets)[0])
        is_again = (targets[:, None] == targets) & (rows[:, None] != rows)
        logits = tf.where(is_again, _NO_ITEM, logits - tf.gather(self._log_shares, targets))
        return {"loss": cross_entropy(logits, rows)}, None

    def _through_all(self, query: Tensor, batch: Batch, start: Any, merge: Callable[[Any, Tensor, Tensor], Any]) -> Any:
        """Folds over the items, a few at a time. `merge` gets the state, the items, and each row's scores of them."""
        rows, had = tf.zeros(0, tf.int32), tf.zeros(0, tf.int32)
        if self._owner:
            owners = tf.cast(batch[self._owner.key], tf.int32)
            places = tf.ragged.range(tf.gather(self._starts, owners), tf.gather(self._starts, owners + 1))
            rows, had = tf.cast(places.value_rowids(), tf.int32), tf.cast(tf.gather(self._had, places.values), tf.int32)
        # A few rows must not fetch all the vectors at once.
        step = _SCORES_AT_ONCE // tf.maximum(tf.shape(query)[0], 256) + 1

        def body(first: Tensor, state: Any) -> tuple[Tensor, Any]:
            items = tf.range(first, tf.minimum(first + step, self._size))
            scores = tf.matmul(query, self._vectors_of(items), transpose_b=True)
            cells = tf.boolean_mask(tf.stack([rows, had - first], axis=1), (had >= first) & (had < first + step))
            scores = tf.tensor_scatter_nd_update(scores, cells, tf.fill(tf.shape(cells)[:1], _PASSED_OVER))
            return first + step, merge(state, items, scores)

        return tf.while_loop(lambda first, _: first < self._size, body, (FIRST, start), parallel_iterations=1)[1]

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        own = tf.reduce_sum(output * self._vectors_of(targets), axis=1)

        def merge(state: Any, items: Tensor, scores: Tensor) -> Any:
            ahead, others, is_offered = state
            place = targets - items[0]
            is_here = (place >= 0) & (place < tf.size(items))
            found = tf.gather(scores, tf.clip_by_value(place, 0, tf.size(items) - 1), batch_dims=1)
            cells = tf.boolean_mask(tf.stack([tf.range(tf.size(place)), place], axis=1), is_here)
            scores = tf.tensor_scatter_nd_update(scores, cells, tf.fill(tf.shape(cells)[:1], _PASSED_OVER))
            # A tie counts against the model.
            ahead += tf.reduce_sum(tf.cast(scores >= own[:, None], tf.float32), axis=1)
            others += tf.reduce_sum(tf.exp(_SHARPNESS * scores), axis=1)
            return ahead, others, is_offered | (is_here & (found > _PASSED_OVER))

        zeros = tf.zeros_like(own)
        ahead, others, is_offered = self._through_all(output, batch, (zeros, zeros, zeros > 0), merge)
        loss = tf.math.log1p(others / tf.exp(_SHARPNESS * own))
        values = {"loss": tf.where(targets >= FIRST, loss, np.float32(np.log(self._size - FIRST)))}
        places, names = tf.where(is_offered, ahead, 1e9), [each.name for each in self._listed if each.name in AT_A_RANK]
        return values | {name: at_a_rank(name, places, tf.math.log) for name in names}, None

    def decoded(self, output: Tensor, probabilities: bool, decision: Decision, batch: Batch) -> Values:
        shape = (tf.shape(output)[0], top := min(self.label.fitted["top"], self._size - FIRST))

        def merge(state: Any, items: Tensor, scores: Tensor) -> Any:
            best = tf.math.top_k(tf.concat([state[0], scores], axis=1), top)
            kept = tf.gather(state[1], tf.minimum(best.indices, top - 1), batch_dims=1)
            return best.values, tf.where(best.indices < top, kept, best.indices - top + items[0])

        scores, items = self._through_all(output, batch, (tf.fill(shape, _NO_ITEM), tf.zeros(shape, tf.int32)), merge)
        return {PREDICTION: tf.gather(self._name_table, items), SCORES: scores}

    def finished(self, columns: Columns, batch: Columns) -> Columns:
        return columns | {PREDICTION: pa.array(columns[PREDICTION].tolist(), pa.list_(pa.string()))}

    def examples(self, batch: Columns, columns: Columns) -> list[Example]:
        named = [each for each in self.schema.inputs if each.type in ("id", "category") and each.file][:3]
        values = {each.name: ["", "(unknown)", *json.loads(self._read(each.file or ""))] for each in named}
        return [
            Example(
                id=name,
                given=", ".join(f"{e.name}: {values[e.name][batch[e.key][row]]}" for e in named) or name,
                truth=self._names[batch[self.label.key][row]] or "(an item that training lacks)",
                prediction=", ".join(columns[PREDICTION][row]),
            )
            for row, name in enumerate(batch[SAMPLE_ID])
        ]
