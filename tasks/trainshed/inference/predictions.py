"""Turns a published model's outputs into the columns that `predict` writes and the signature `raw` gives."""

import threading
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
from trainshed.runs.decisions import Decisions, Interval, Threshold
from trainshed.runs.result import PREDICTION
from trainshed.runs.serving import Serving
from trainshed.training.interfaces import Batch, Tensor, signature_of
from trainshed.training.joined_columns import apart, joined

PROBABILITIES, LOWER, UPPER = "probabilities", "lower", "upper"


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


def _interpolated(at: Tensor, points: Sequence[float], values: Sequence[float]) -> Tensor:
    starts, widths, rises = (np.asarray(e, np.float32) for e in (points[:-1], np.diff(points), np.diff(values)))
    return values[0] + tf.reduce_sum(tf.clip_by_value((at[:, None] - starts) / widths, 0, 1) * rises, axis=1)


def _of_label(
    label: Field, scores: Tensor, are_probabilities: bool, decision: Threshold | Interval | None
) -> dict[str, Tensor]:
    if isinstance(decision, Interval):
        below, above = (_interpolated(scores[:, 0], decision.predictions, e) for e in (decision.below, decision.above))
        return {PREDICTION: scores[:, 0], LOWER: scores[:, 0] - below, UPPER: scores[:, 0] + above}
    if label.type == "number":
        return {PREDICTION: scores[:, 0]}
    if label.type == "classes":
        return {PROBABILITIES: scores if are_probabilities else tf.sigmoid(scores)}
    probabilities, size = class_probabilities(scores, are_probabilities), label.column.size or 1
    chosen = tf.argmax(probabilities[:, :size], axis=1)
    if decision:
        is_positive = probabilities[:, decision.positive] >= decision.probability
        chosen = tf.cast(is_positive if decision.positive else ~is_positive, tf.int64)
    if label.column.names:
        chosen = tf.gather(class_values(label), chosen)
    return {PREDICTION: chosen, PROBABILITIES: probabilities}


def decoded(outputs: Any, are_probabilities: Sequence[bool], schema: Schema, decisions: Decisions) -> dict[str, Tensor]:
    """Returns the columns of a prediction. `are_probabilities` is empty if the outputs are no scores of the labels."""
    if not are_probabilities:
        named = outputs if isinstance(outputs, dict) else dict(enumerate(tf.nest.flatten(outputs)))
        return {f"{name}/{PREDICTION}" if len(named) > 1 else PREDICTION: as_rows(each) for name, each in named.items()}
    return {
        schema.score_name(label, name): column
        for label, output, flag in zip(schema.labels, by_label(outputs, schema), are_probabilities, strict=True)
        for name, column in _of_label(label, as_rows(output), flag, decisions.get(label.name)).items()
    }


class Predictor:
    """A model folder's SavedModel, for batches of stored columns."""

    def __init__(self, folder: Path, schema: Schema, serving: Serving) -> None:
        self.saved, self._wanted = load_saved_model(folder)
        self._schema, self._are_probabilities, self.decisions = schema, serving.gives_probabilities, serving.decisions
        keys, is_dict = schema.input_keys, isinstance(self._wanted, dict)
        self._keys = [keys[name] for name in self._wanted] if is_dict else list(keys.values())[:1]
        self._traced: tuple[list[str], Any] | None = None
        self._tracing = threading.Lock()

    def outputs(self, batch: Batch) -> tuple[Any, list[bool]]:
        """Returns the model's outputs, and whether each label's holds probabilities."""
        outputs = served(self.saved, inputs_from(batch, self._schema, self._wanted))
        flags = self._are_probabilities
        scores = by_label(outputs, self._schema) if flags else []
        return outputs, [add_up_to_one(s.numpy()) if f is None else f for f, s in zip(flags, scores, strict=True)]

    def _trace(self, batch: Columns, given: Columns) -> tuple[list[str], Any]:
        """Returns the names of a prediction's columns, and one function that gives them all."""
        schema, stored, names = self._schema, self._are_probabilities, list[str]()
        flags = self.outputs(batch)[1] if None in stored else list(map(bool, stored))

        def answer(*tensors: Tensor) -> list[Tensor]:
            inputs = inputs_from(apart(dict(zip(given, tensors, strict=True))), schema, self._wanted)
            columns = decoded(self.saved.serve(inputs), flags, schema, self.decisions)
            names[:] = columns
            return list(columns.values())

        return names, tf.function(answer, autograph=False).get_concrete_function(*signature_of(given).values())

    def __call__(self, batch: Columns) -> Columns:
        schema, rows, given = self._schema, len(batch[SAMPLE_ID]), joined({key: batch[key] for key in self._keys})
        with self._tracing:
            names, answer = self._traced = self._traced or self._trace(batch, given)
        # As in `served`, a single record goes twice.
        found = answer(*(tf.constant(each.repeat(2, axis=0) if rows == 1 else each) for each in given.values()))
        arrays = [each.numpy() for each in found]
        columns = {n: e[: len(e) // 2] if rows == 1 else e for n, e in zip(names, arrays, strict=True)}
        ordered = {SAMPLE_ID: batch[SAMPLE_ID]}
        for name, column in columns.items():
            for label in schema.labels:
                # A tensor cannot hold a list for each row.
                if label.type == "classes" and name == schema.score_name(label, PROBABILITIES):
                    ordered[schema.score_name(label, PREDICTION)] = _sets_of(label, column)
            ordered[name] = np.array([each.decode() for each in column], object) if column.dtype == object else column
        return ordered
