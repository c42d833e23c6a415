"""The head of the label `tags`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainshed.config.recipe import Recipe
from trainshed.data.columns.word_list import START
from trainshed.data.labels.tags import NO_WORD, has_spans, may_follow
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import SAMPLE_ID, SOURCE, Field, Schema
from trainshed.errors import InputError
from trainshed.runs.analysis import Example
from trainshed.runs.result import PREDICTION
from trainshed.training.interfaces import Accumulator, Batch, Tensor
from trainshed.training.labels.head import (
    Decision,
    Read,
    Values,
    class_names,
    class_values,
)
from trainshed.training.labels.places import CONFIDENCE, PlacesHead
from trainshed.training.metrics.places import SpanF1

WORDS = "words"
_NEVER = -1e9


def likeliest_path(logits: Tensor, present: Tensor, names: Sequence[str]) -> Tensor:
    """Returns each row's likeliest tags among those in which every span starts with `B-` (Viterbi)."""
    moves = np.array(
        [[0 if may_follow(before, tag) else _NEVER for tag in names] for before in ["O", *names]], "float32"
    )
    longest = tf.maximum(tf.reduce_max(tf.reduce_sum(tf.cast(present, tf.int32), axis=1)), 1)
    steps = tf.transpose(tf.nn.log_softmax(logits[:, :longest]), (1, 0, 2)), tf.transpose(present[:, :longest])
    stay = tf.broadcast_to(tf.range(len(names)), tf.shape(logits[:, 0]))

    def forward(before: tuple[Tensor, Tensor], step: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (totals, _), (scores, is_word) = before, step
        ways, is_word = totals[:, :, None] + moves[1:], is_word[:, None]
        best = tf.reduce_max(ways, axis=1) + scores
        return tf.where(is_word, best, totals), tf.where(is_word, tf.argmax(ways, 1, tf.int32), stay)

    # One more step, of no word, leaves a loop that is never empty.
    later = tuple(tf.concat([each[1:], tf.zeros_like(each[:1])], 0) for each in steps)
    totals, origins = tf.scan(forward, later, (steps[0][0] + moves[0], stay))
    last = tf.argmax(totals[-1], -1, tf.int32)
    path = tf.scan(lambda tag, origin: tf.gather(origin, tag, batch_dims=1), origins, last, reverse=True)
    return tf.ensure_shape(tf.pad(tf.transpose(path), [[0, 0], [0, tf.shape(logits)[1] - longest]]), logits.shape[:2])


class TagsHead(PlacesHead):
    """The model scores each token, and a word goes by its first."""

    limits = ("The signature raw gives a tag for each place. Keep as many as the row has words.",)

    def __init__(self, label: Field, schema: Schema, read: Read) -> None:
        super().__init__(label, schema, read)
        assert schema.partner is not None
        self._words = schema.partner
        self.keys = self._start, self._mask = self._words.key_of(START), self._words.key_of("mask")

    def _trim(self, taken: Mapping[str, Any]) -> None:
        offered = self.schema.input_keys
        self.trimmed_keys = [offered[name] for name, each in taken.items() if None in tuple(each.shape[1:])]

    def scored_by(self, recipe: Recipe, manifest: Manifest) -> Self:
        # Another model might read its padding, and would then answer by the other rows of its batch.
        self._may_trim = recipe.model.builder is None
        return super().scored_by(recipe, manifest)

    def network(self, model: keras.Model) -> keras.Model:
        self._trim(model.input if self._may_trim else {})
        return model

    def serve_with(self, saved: Any, wanted: Any) -> None:
        self._trim(wanted)

    def fed(self, batch: Batch) -> Batch:
        longest = tf.maximum(tf.reduce_max(tf.reduce_sum(tf.cast(batch[self._mask], tf.int32), axis=1)), 1)
        return {**batch, **{key: batch[key][:, :longest] for key in self.trimmed_keys}}

    def _starts(self, batch: Batch) -> Tensor:
        """An earlier model that is scored on these labels may have had room for more words, or for fewer."""
        width, starts = self.label.column.shape[0] or 1, tf.cast(batch[self._start], tf.int32)
        return tf.pad(starts[:, :width], [[0, 0], [0, max(0, width - starts.shape[1])]], constant_values=NO_WORD)

    def _by_place(self, output: Tensor, batch: Batch) -> Tensor:
        if output.shape.rank != 3 or output.shape[1] not in (None, self._words.column.shape[0]):
            raise InputError(
                f"The model's output has the shape {output.shape}. Give spec.num_classes scores for each of the "
                f"{self._words.column.shape[0]} places of '{self._words.name}'."
            )
        return tf.gather(output, tf.maximum(self._starts(batch), 0), batch_dims=1)

    def _chosen(self, logits: Tensor, batch: Batch) -> Tensor:
        if not (has_spans(self.label) and self.label.fitted["spans_start_with_b"]):
            return super()._chosen(logits, batch)
        return likeliest_path(logits, self._starts(batch) != NO_WORD, class_names(self.label))

    def accumulators(self) -> list[Accumulator]:
        return [*super().accumulators(), *([SpanF1(class_names(self.label))] if has_spans(self.label) else [])]

    def decoded(self, output: Tensor, probabilities: bool, decision: Decision, batch: Batch) -> Values:
        logits = self._logits(output, probabilities, batch)
        best = tf.where(self._starts(batch) != NO_WORD, tf.reduce_max(tf.nn.softmax(logits), -1), 1.0)
        tags = tf.gather(class_values(self.label), self._chosen(logits, batch))
        return {PREDICTION: tags, CONFIDENCE: tf.reduce_min(best, axis=1)}

    def finished(self, columns: Columns, batch: Columns) -> Columns:
        words = list(map(json.loads, batch[SOURCE]))
        tags = [row[: len(own)].tolist() for row, own in zip(columns[PREDICTION], words, strict=True)]
        kind = pa.list_(pa.array(class_values(self.label)).type)
        return {WORDS: pa.array(words, pa.list_(pa.string()))} | columns | {PREDICTION: pa.array(tags, kind)}

    @property
    def finished_types(self) -> dict[str, tuple[str, bool]]:
        return {WORDS: ("string", True), PREDICTION: (self.label.fitted["dtype"], True)}

    def examples(self, batch: Columns, columns: Columns) -> list[Example]:
        def shown(words: Sequence[str], tags: Sequence[Any]) -> str:
            return " ".join(word if tag == "O" else f"{word}/{tag}" for word, tag in zip(words, tags, strict=False))

        truths, found = class_values(self.label)[batch[self.label.key]], columns[PREDICTION]
        return [
            Example(id=name, given=" ".join(words), truth=shown(words, truth), prediction=shown(words, tags))
            for name, words, truth, tags in zip(
                batch[SAMPLE_ID], map(json.loads, batch[SOURCE]), truths, found, strict=True
            )
        ]
