"""Scores a published model's outputs against another run's labels, with that run's losses and metrics."""

from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from trainshed.config.recipe import Recipe
from trainshed.data.loader.batches import Batches
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.scores import metrics_of
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import Field, Schema
from trainshed.inference.export import by_label
from trainshed.inference.predictions import Predictor, as_rows, class_probabilities
from trainshed.runs.decisions import Threshold
from trainshed.training.interfaces import Batch, Scores, Tensor
from trainshed.training.metrics.selection import accumulators_for
from trainshed.training.parts.heads import HEADS
from trainshed.training.parts.sample_weights import product, targets_of


def _names(label: Field) -> list[str]:
    return list(label.column.names or map(str, range(label.column.size or 0)))


def _in_terms_of(label: Field, own: Field, output: Tensor, are_probabilities: bool) -> tuple[Tensor, bool]:
    """Turns an output for the model's `own` label into one for `label`, whose scale or classes may be others."""
    if label.type == "next_word":
        return output, are_probabilities
    output = as_rows(output)
    if label.type == "number":
        return (output - label.scaling[0]) / label.scaling[1], False
    known, wanted = {name: index for index, name in enumerate(_names(own))}, _names(label)
    if list(known) == wanted:
        return output, are_probabilities
    if label.type == "class":
        # To choose a class that is gone is still a mistake.
        output, wanted = class_probabilities(output, are_probabilities), list(dict.fromkeys([*wanted, *known]))
    elif not are_probabilities:
        output = tf.sigmoid(output)
    with_zero = tf.pad(output, [[0, 0], [0, 1]])
    return tf.gather(with_zero, [known.get(name, output.shape[1]) for name in wanted], axis=1), True


class PublishedScores:
    """Adapts a SavedModel to `Evaluator`, as its parts and its batches. `own` is the model's schema."""

    state_shapes, model_metrics, rows_continue = (), None, False

    def __init__(self, predictor: Predictor, own: Schema, manifest: Manifest, recipe: Recipe, batches: Batches) -> None:
        self._predictor, self._own, self._schema, self._batches = predictor, own, manifest.data_schema, batches
        labels = self._schema.labels
        self._heads = [HEADS[label.type](label, recipe, manifest) for label in labels]
        self.accumulators = [accumulators_for(metrics_of(recipe, manifest, each), each.column) for each in labels]
        for head in self._heads:
            same = next((each for each in own.labels if each.name == head.label.name), own.label)
            if isinstance(found := predictor.decisions.get(same.name), Threshold) and _names(same) == _names(
                head.label
            ):
                head.shift = tf.constant(found.shift)
        self._are_probabilities: dict[str, bool] = {}

    def training(self, batches: range) -> Columns:
        return self._batches.training(batches)

    def scoring(self, rank: int, workers: int, most: int | None = None, ids: bool = False) -> Iterator[Columns]:
        for batch in self._batches.scoring(rank, workers, most, ids):
            outputs, flags = self._predictor.outputs(batch)
            given = list(zip(self._own.labels, by_label(outputs, self._own), flags, strict=True))
            for label in self._schema.labels:
                same = next((each for each in given if each[0].name == label.name), given[0])
                output, self._are_probabilities[label.key] = _in_terms_of(label, *same)
                batch[f"{label.key}_output"] = np.asarray(output)
            yield batch

    def feed(self, batch: Batch, training: bool) -> Batch:
        return batch

    @property
    def objective(self) -> "PublishedScores":
        return self

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores:
        counted = batch["weight"] if "weight" in batch else tf.ones(tf.shape(batch["label"])[:1])
        count, means, losses, outputs = tf.reduce_sum(counted), dict[str, Tensor](), [], []
        for head, target in zip(self._heads, targets_of(batch, self._heads, training), strict=True):
            key = head.label.key
            values, scores = head(target.values, batch[f"{key}_output"], self._are_probabilities[key])
            values["loss"] = product(values["loss"], target.weights)
            own = {name: tf.math.divide_no_nan(tf.reduce_sum(each * counted), count) for name, each in values.items()}
            losses.append(own["loss"])
            means |= {self._schema.score_name(head.label, name): each for name, each in own.items()}
            outputs += [scores] if scores else []
        return Scores({"loss": sum(losses)} | means, count, outputs=outputs)
