"""Turns a published model's outputs into the columns that `predict` writes and the signature `raw` gives."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import LABEL, SAMPLE_ID, Schema
from trainshed.inference.export import by_label, inputs_from, load_saved_model, served
from trainshed.inference.language_model import add_up_to_one
from trainshed.runs.decisions import Decisions
from trainshed.runs.result import PREDICTION
from trainshed.runs.serving import Serving
from trainshed.training.interfaces import Batch, Tensor, signature_of
from trainshed.training.joined_columns import apart, joined
from trainshed.training.labels.head import Head, as_rows, heads_of


class Decoding:
    """Turns a batch into the columns of a prediction. `are_probabilities` is empty if the outputs are no scores."""

    def __init__(self, heads: Sequence[Head], are_probabilities: Sequence[bool], decisions: Decisions) -> None:
        self.heads, self._are_probabilities, self._decisions = heads, are_probabilities, decisions
        self._schema = heads[0].schema

    def __call__(self, batch: Batch, model: Callable[[Batch], Any]) -> dict[str, Tensor]:
        """Returns the columns as far as tensors can hold them. `model` gives the outputs for a batch."""
        if generated := self.heads[0].generated(batch):
            return generated
        outputs = model(batch)
        if not self._are_probabilities:
            named = outputs if isinstance(outputs, dict) else dict(enumerate(tf.nest.flatten(outputs)))
            return {f"{name}/{PREDICTION}" if len(named) > 1 else PREDICTION: as_rows(e) for name, e in named.items()}
        return {
            self._schema.score_name(head.label, name): column
            for head, output, flag in zip(
                self.heads, by_label(outputs, self._schema), self._are_probabilities, strict=True
            )
            for name, column in head.decoded(output, flag, self._decisions.get(head.label.name), batch).items()
        }

    @staticmethod
    def as_text(columns: Columns) -> Columns:
        """Decodes the bytes in which TensorFlow gives text."""
        text = np.vectorize(bytes.decode, [object])
        return {name: text(column) if column.dtype == object else column for name, column in columns.items()}

    def finished(self, columns: Columns, batch: Columns) -> Columns:
        """Adds what no tensor can hold, such as a list for each row."""
        columns, finished = self.as_text(columns), Columns()
        for head in self.heads if self._are_probabilities else ():
            prefix = self._schema.score_name(head.label, "")
            own = {own: e for name, e in columns.items() if name == prefix + (own := name.rpartition("/")[2])}
            finished |= {prefix + name: column for name, column in head.finished(own, batch).items()}
        return finished or columns


class Predictor:
    """A model folder's SavedModel, for batches of stored columns."""

    def __init__(self, folder: Path, schema: Schema, serving: Serving) -> None:
        self.saved, self._wanted = load_saved_model(folder)
        self._schema, self._are_probabilities, self.decisions = schema, serving.gives_probabilities, serving.decisions
        self.heads = heads_of(schema, lambda name: (folder / name).read_bytes())
        for head in self.heads:
            head.serve_with(self.saved, self._wanted)
        keys, is_dict = schema.input_keys, isinstance(self._wanted, dict)
        taken = [keys[name] for name in self._wanted] if is_dict else list(keys.values())[:1]
        self._keys = [key for key in dict.fromkeys([*taken, *self.heads[0].keys]) if key != LABEL]
        self._traced: tuple[list[str], Any, Decoding] | None = None
        self._tracing = threading.Lock()

    def outputs(self, batch: Batch) -> tuple[Any, list[bool]]:
        """Returns the model's outputs, and whether each label's holds probabilities."""
        outputs = served(self.saved, inputs_from(batch, self._schema, self._wanted))
        flags = self._are_probabilities
        scores = by_label(outputs, self._schema) if flags else []
        return outputs, [add_up_to_one(s.numpy()) if f is None else f for f, s in zip(flags, scores, strict=True)]

    def _trace(self, batch: Columns, given: Columns) -> tuple[list[str], Any, Decoding]:
        """Returns the names of a prediction's columns, one function that gives them all, and its decoding."""
        schema, stored, names = self._schema, self._are_probabilities, list[str]()
        decoding = Decoding(
            self.heads, self.outputs(batch)[1] if None in stored else list(map(bool, stored)), self.decisions
        )

        def model(batch: Batch) -> Any:
            return self.saved.serve(inputs_from(self.heads[0].fed(batch), schema, self._wanted))

        def answer(*tensors: Tensor) -> list[Tensor]:
            columns = decoding(apart(dict(zip(given, tensors, strict=True))), model)
            names[:] = columns
            return list(columns.values())

        traced = tf.function(answer, autograph=False).get_concrete_function(*signature_of(given).values())
        return names, traced, decoding

    def __call__(self, batch: Columns) -> Columns:
        rows, given = len(batch[SAMPLE_ID]), joined({key: batch[key] for key in self._keys})
        with self._tracing:
            names, answer, decoding = self._traced = self._traced or self._trace(batch, given)
        # As in `served`, a single record goes twice.
        found = answer(*(tf.constant(each.repeat(2, axis=0) if rows == 1 else each) for each in given.values()))
        arrays = [each.numpy() for each in found]
        columns = {n: e[: len(e) // 2] if rows == 1 else e for n, e in zip(names, arrays, strict=True)}
        return {SAMPLE_ID: batch[SAMPLE_ID]} | decoding.finished(columns, batch)
