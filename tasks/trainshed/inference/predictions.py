"""Turns a published model's outputs into the columns that `predict` writes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import SAMPLE_ID, Schema
from trainshed.inference.export import by_label, inputs_from, load_saved_model
from trainshed.inference.language_model import log_probabilities
from trainshed.runs.result import PREDICTION
from trainshed.spec import Column
from trainshed.training.interfaces import Array


def _number(scores: Array, label: Column, are_probabilities: bool) -> Columns:
    return {PREDICTION: scores[:, 0]}


def _class(scores: Array, label: Column, are_probabilities: bool) -> Columns:
    if scores.shape[1] == 1:
        # One score serves two classes.
        scores = np.concatenate([1 - scores if are_probabilities else np.zeros_like(scores), scores], axis=1)
    chosen, names = scores[:, : label.size].argmax(axis=1), dict(enumerate(label.names or ()))
    return {
        PREDICTION: np.array([names.get(n, str(n)) for n in chosen.tolist()], object) if names else chosen,
        "probabilities": scores / scores.sum(1, keepdims=True)
        if are_probabilities
        else np.exp(log_probabilities(scores)),
    }


def _classes(scores: Array, label: Column, are_probabilities: bool) -> Columns:
    probabilities = scores if are_probabilities else tf.sigmoid(scores).numpy()
    names = np.array(label.names, object)
    chosen = np.fromiter((names[row > 0.5].tolist() for row in probabilities), object, len(scores))
    return {PREDICTION: chosen, "probabilities": probabilities}


_DECODERS = {"number": _number, "class": _class, "classes": _classes}


def predictions(
    folder: Path,
    are_probabilities: Sequence[bool],
    schema: Schema,
    batches: Iterable[Columns],
    note_progress: Callable[[], None],
) -> Iterator[Columns]:
    """`are_probabilities` is empty for a model whose outputs are no scores of its labels."""
    saved, wanted = load_saved_model(folder)
    for batch in batches:
        outputs = saved.serve(inputs_from(batch, schema, wanted))
        columns = _decoded(outputs, are_probabilities, schema) if are_probabilities else _as_they_are(outputs)
        note_progress()
        yield {SAMPLE_ID: batch[SAMPLE_ID]} | columns


def _rows(output: Any) -> Array:
    return np.asarray(output, np.float32).reshape(len(output), -1)


def _decoded(outputs: Any, are_probabilities: Sequence[bool], schema: Schema) -> Columns:
    columns: Columns = {}
    for label, output, flag in zip(schema.labels, by_label(outputs, schema), are_probabilities, strict=True):
        decoded = _DECODERS[label.type](_rows(output), label.column, flag)
        columns |= {schema.score_name(label, name): column for name, column in decoded.items()}
    return columns


def _as_they_are(outputs: Any) -> Columns:
    named = outputs if isinstance(outputs, dict) else dict(enumerate(tf.nest.flatten(outputs)))
    return {f"{name}/{PREDICTION}" if len(named) > 1 else PREDICTION: _rows(each) for name, each in named.items()}
