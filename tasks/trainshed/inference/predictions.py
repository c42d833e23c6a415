"""Turns a published model's outputs into the columns that `predict` writes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import SAMPLE_ID, Schema
from trainshed.inference.export import by_label, load_saved_model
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
        "probabilities": np.exp(log_probabilities(scores)),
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
    saved, wanted = load_saved_model(folder)
    keys = schema.input_keys
    for batch in batches:
        if schema.model_takes == "dict":
            inputs = {name: tf.cast(batch[keys[name]], spec.dtype) for name, spec in wanted.items()}
        else:
            inputs = tf.cast(batch[next(iter(keys.values()))], wanted.dtype)
        rows, outputs = {SAMPLE_ID: batch[SAMPLE_ID]}, by_label(saved.serve(inputs), schema)
        for label, output, flag in zip(schema.labels, outputs, are_probabilities, strict=True):
            scores = np.asarray(output, np.float32).reshape(len(output), -1)
            decoded = _DECODERS[label.type](scores, label.column, flag)
            rows |= {schema.score_name(label, name): column for name, column in decoded.items()}
        note_progress()
        yield rows
