"""Scores a published model's outputs against another run's labels, with that run's losses and metrics."""

from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from trainshed.data.loader.batches import Batches
from trainshed.data.loader.shard_cache import Columns
from trainshed.inference.export import by_label
from trainshed.inference.predictions import Predictor
from trainshed.runs.decisions import Threshold
from trainshed.training.interfaces import Batch, Scores, Tensor
from trainshed.training.labels.head import Head, class_names
from trainshed.training.parts.sample_weights import product, targets_of


class PublishedScores:
    """Adapts a SavedModel to `Evaluator`, as its parts and its batches. The heads are those of the batches' labels."""

    state_shapes, model_metrics, rows_continue = (), None, False

    def __init__(self, predictor: Predictor, heads: Sequence[Head], batches: Batches) -> None:
        self._predictor, self._heads, self._schema, self._batches = predictor, heads, heads[0].schema, batches
        self._own, self.accumulators = predictor.heads[0].schema, [head.accumulators() for head in heads]
        for head in heads:
            head.serve_with(predictor.saved, {})
            same = next((each for each in self._own.labels if each.name == head.label.name), self._own.label)
            found = predictor.decisions.get(same.name)
            if isinstance(found, Threshold) and class_names(same) == class_names(head.label):
                head.shift = tf.constant(found.shift)
        self._are_probabilities: dict[str, bool] = {}

    def training(self, batches: range) -> Columns:
        return self._batches.training(batches)

    def scoring(self, rank: int, workers: int, most: int | None = None, ids: bool = False) -> Iterator[Columns]:
        for batch in self._batches.scoring(rank, workers, most, ids):
            outputs, flags = self._predictor.outputs(batch)
            given = list(zip(self._own.labels, by_label(outputs, self._own), flags, strict=True))
            for head in self._heads:
                same = next((each for each in given if each[0].name == head.label.name), given[0])
                output, self._are_probabilities[head.label.key] = head.in_terms_of(*same)
                batch[f"{head.label.key}_output"] = np.asarray(output)
            yield batch

    def feed(self, batch: Batch, training: bool) -> Batch:
        return batch

    @property
    def objective(self) -> "PublishedScores":
        return self

    def __call__(self, batch: Batch, state: Sequence[Tensor], training: bool) -> Scores:
        counted = batch.get("weight", self._heads[0].counted(batch))
        counted = tf.ones(tf.shape(batch["label"])[:1]) if counted is None else counted
        count, means, losses, outputs = tf.reduce_sum(counted), dict[str, Tensor](), [], []
        for head, target in zip(self._heads, targets_of(batch, self._heads, training), strict=True):
            key = head.label.key
            values, scores = head(target.values, batch[f"{key}_output"], self._are_probabilities[key], batch)
            values["loss"] = product(values["loss"], target.weights)
            own = {name: tf.math.divide_no_nan(tf.reduce_sum(each * counted), count) for name, each in values.items()}
            losses.append(own["loss"])
            means |= {self._schema.score_name(head.label, name): each for name, each in own.items()}
            outputs += [scores] if scores else []
        return Scores({"loss": sum(losses)} | means, count, outputs=outputs)
