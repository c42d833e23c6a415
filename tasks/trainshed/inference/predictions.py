"""Turns a published model's outputs into the columns that `predict` writes and the signature `raw` gives."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import SAMPLE_ID, Field, Schema
from trainshed.inference.export import by_label, inputs_from, load_saved_model, served
from trainshed.inference.language_model import add_up_to_one
from trainshed.runs.result import PREDICTION
from trainshed.training.interfaces import Batch, Tensor

PROBABILITIES = "probabilities"


def as_rows(output: Tensor) -> Tensor:
    width = output.shape[1:].num_elements()
    return tf.reshape(tf.cast(output, tf.float32), (-1, width) if width else (tf.shape(output)[0], -1))


def class_probabilities(scores: Tensor, are_probabilities: bool) -> Tensor:
    if scores.shape[-1] == 1:
        # One score serves two classes.
        scores = tf.concat([1 - scores if are_probabilities else tf.zeros_like(scores), scores], axis=-1)
    return scores / tf.reduce_sum(scores, -1, keepdims=True) if are_probabilities else tf.nn.softmax(scores)


def class_values(label: Field) -> Any:
    """Returns a label's classes in the type that they had in the training files."""
    names, dtype = label.column.names or (), label.fitted.get("dtype", "string")
    if dtype == "string":
        return np.array([*names, *map(str, range(len(names), label.column.size or 0))], object)
    return np.array(names) == "true" if dtype == "bool" else np.array(names).astype(dtype)


def _sets_of(label: Field, probabilities: Any) -> pa.Array:
    """Returns each row's likely classes or, if the label was written as flags, a flag for each class."""
    chosen = probabilities > 0.5
    if label.fitted.get("dtype") == "flags":
        return pa.array(list(chosen.astype(np.int64)))
    values = pa.array(class_values(label)).take(np.nonzero(chosen)[1])
    return pa.ListArray.from_arrays(np.concatenate([[0], chosen.sum(axis=1).cumsum()]).astype(np.int32), values)


def _of_label(label: Field, scores: Tensor, are_probabilities: bool) -> dict[str, Tensor]:
    if label.type == "number":
        return {PREDICTION: scores[:, 0]}
    if label.type == "classes":
        return {PROBABILITIES: scores if are_probabilities else tf.sigmoid(scores)}
    probabilities, size = class_probabilities(scores, are_probabilities), label.column.size or 1
    chosen, names = tf.argmax(probabilities[:, :size], axis=1), label.column.names
    if names:
        chosen = tf.gather(class_values(label), chosen)
    return {PREDICTION: chosen, PROBABILITIES: probabilities}


def decoded(outputs: Any, are_probabilities: Sequence[bool], schema: Schema) -> dict[str, Tensor]:
    """Returns the columns of a prediction. `are_probabilities` is empty if the outputs are no scores of the labels."""
    if not are_probabilities:
        named = outputs if isinstance(outputs, dict) else dict(enumerate(tf.nest.flatten(outputs)))
        return {f"{name}/{PREDICTION}" if len(named) > 1 else PREDICTION: as_rows(each) for name, each in named.items()}
    return {
        schema.score_name(label, name): column
        for label, output, flag in zip(schema.labels, by_label(outputs, schema), are_probabilities, strict=True)
        for name, column in _of_label(label, as_rows(output), flag).items()
    }


class Predictor:
    """A model folder's SavedModel, for batches of stored columns."""

    def __init__(self, folder: Path, schema: Schema, are_probabilities: Sequence[bool | None]) -> None:
        self.saved, self._wanted = load_saved_model(folder)
        self._schema, self._are_probabilities = schema, are_probabilities

    def outputs(self, batch: Batch) -> tuple[Any, list[bool]]:
        """Returns the model's outputs, and whether each label's holds probabilities."""
        outputs = served(self.saved, inputs_from(batch, self._schema, self._wanted))
        flags = self._are_probabilities
        scores = by_label(outputs, self._schema) if flags else []
        return outputs, [add_up_to_one(s.numpy()) if f is None else f for f, s in zip(flags, scores, strict=True)]

    def __call__(self, batch: Columns) -> Columns:
        schema, (outputs, flags) = self._schema, self.outputs(batch)
        columns = {name: column.numpy() for name, column in decoded(outputs, flags, schema).items()}
        ordered = {SAMPLE_ID: batch[SAMPLE_ID]}
        for name, column in columns.items():
            for label in schema.labels:
                # A tensor cannot hold a list for each row.
                if label.type == "classes" and name == schema.score_name(label, PROBABILITIES):
                    ordered[schema.score_name(label, PREDICTION)] = _sets_of(label, column)
            ordered[name] = np.array([each.decode() for each in column], object) if column.dtype == object else column
        return ordered
