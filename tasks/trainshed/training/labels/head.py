"""What a kind of label does in TensorFlow: it scores a model's output, and turns it into a prediction."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from trainshed.config.metric_names import OF_ONE_KIND
from trainshed.config.metrics import Named
from trainshed.config.recipe import Recipe
from trainshed.data.labels.registry import label_kind
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.scores import class_weights, metrics_of
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import Field, Schema
from trainshed.runs.analysis import Example
from trainshed.runs.decisions import Interval, Threshold
from trainshed.spec import Column
from trainshed.training.interfaces import Accumulator, Batch, Outputs, Tensor, Variable
from trainshed.training.metrics.measures import measure
from trainshed.training.metrics.selection import accumulators_for, is_accumulated

CROSS_ENTROPY, PROBABILITIES = "cross_entropy", "probabilities"

Values = dict[str, Tensor]
"""The loss and the metrics of each sample."""
Scored = tuple[Values, Outputs | None]
Decision = Threshold | Interval | None
Read = Callable[[str], bytes]
"""Returns a file of the prepared data or of a model's folder."""


def as_rows(output: Tensor) -> Tensor:
    width = output.shape[1:].num_elements()
    return tf.reshape(tf.cast(output, tf.float32), (-1, width) if width else (tf.shape(output)[0], -1))


def class_names(label: Field) -> list[str]:
    return list(label.column.names or map(str, range(label.column.size or 0)))


def class_values(label: Field) -> Any:
    """Returns a label's classes in the type that they had in the training files."""
    names, dtype = label.column.names or (), label.fitted.get("dtype", "string")
    if dtype == "string":
        return np.array([*names, *map(str, range(len(names), label.column.size or 0))], object)
    return np.array(names) == "true" if dtype == "bool" else np.array(names).astype(dtype)


def by_name(probabilities: Tensor, own: Field, wanted: Sequence[str]) -> Tensor:
    """Picks the probabilities of some classes from those of a model's `own` label. One that it lacks has none."""
    known = {name: index for index, name in enumerate(class_names(own))}
    with_zero = tf.concat([probabilities, tf.zeros_like(probabilities[..., :1])], axis=-1)
    return tf.gather(with_zero, [known.get(name, probabilities.shape[-1]) for name in wanted], axis=-1)


class Head:
    """One label's head. As it is made, it can decode. It scores once it has been told the recipe, in `scored_by`.

    In each method, `probabilities` says whether the output holds those or logits.
    """

    default_loss: ClassVar[Named | None] = None
    takes_indices: ClassVar[bool] = False
    """Whether its targets are indices of classes, which some of Keras's losses want as one-hot vectors."""
    reads_probabilities: ClassVar[bool] = True
    """Whether a model may end in probabilities or in logits, so that a run must find out which."""
    decodes: ClassVar[bool] = True
    """If not, a prediction is the output as it is."""
    compares_rows: ClassVar[bool] = False
    """Whether `in_training` needs the rows of all workers."""
    limits: Sequence[str] = ()
    """What the caller of a published form must do itself."""
    has_raw: ClassVar[bool] = True
    keys: Sequence[str] = ()
    """The columns of a batch that it decodes with, whether the model takes them or not."""
    trimmed_keys: Sequence[str] = ()
    """The inputs that the model takes at any length, and that `fed` cuts to the batch's longest row."""
    shift: Variable | None = None
    """What a threshold adds to the logits before a class is chosen. Set it before the head is traced."""

    def __init__(self, label: Field, schema: Schema, read: Read) -> None:
        self.label, self.schema, self._read, self._size = label, schema, read, label.column.size or 1
        self._output = f"output for '{label.name}'" if len(schema.labels) > 1 else "output"

    def scored_by(self, recipe: Recipe, manifest: Manifest) -> Self:
        train, label = recipe.train, self.label
        self.class_weights, self._manifest = class_weights(train, manifest, label), manifest
        loss = train.loss_of(label.name) or self.default_loss
        self._loss = measure("train.loss", loss) if loss else None
        self._unit = 1.0 if train.loss_of(label.name) else label.loss_unit
        self._listed = metrics_of(recipe, manifest, label)
        self._metrics = {
            metric.result_name: measure("train.metrics", metric)
            for metric in self._listed
            if metric.name not in ("accuracy", *OF_ONE_KIND) and not is_accumulated(metric)
        }
        return self

    def as_target(self, sequence_length: int) -> Column:
        """Describes the label to a builder, as a loss gets it."""
        return replace(self.label.column, shape=tuple(size or sequence_length for size in self.label.column.shape))

    def network(self, model: keras.Model) -> keras.Model:
        """Returns what is trained: the builder's model, and around it any weights of the label's own."""
        return model

    def fed(self, batch: Batch) -> Batch:
        """Returns a batch as the model gets it."""
        return batch

    def suits(self, output: Tensor) -> bool:
        """Returns whether an output has just the shape of this label's scores."""
        return bool(output.shape.rank == 2 and output.shape[-1] == self._size)

    def targets(self, labels: Tensor) -> Tensor:
        """Returns the stored labels as a loss gets them."""
        return labels

    def counted(self, batch: Batch) -> Tensor | None:
        """Returns ones where a row has a word, a token or a pixel that is scored. None if each row is one sample."""
        return None

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        """Scores validation and test rows."""
        raise NotImplementedError

    def in_training(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        return self(targets, output, probabilities, batch)

    def _measured(self, targets: Tensor, output: Tensor, behind: Tensor | None) -> Values:
        return {name: metric(targets, output, behind) for name, metric in self._metrics.items()}

    def accumulators(self) -> list[Accumulator]:
        """Returns what computes its scores that are no means."""
        return accumulators_for(self._listed, self.label.column)

    def in_terms_of(self, own: Field, output: Tensor, probabilities: bool) -> tuple[Tensor, bool]:
        """Turns another model's output, for its `own` label, into one for this, whose scale or classes may differ."""
        return output, probabilities

    def decoded(self, output: Tensor, probabilities: bool, decision: Decision, batch: Batch) -> Values:
        """Returns the columns of a prediction, as far as tensors can hold them."""
        raise NotImplementedError

    def generated(self, batch: Batch) -> Values | None:
        """Returns those columns if they do not follow from the model's output, as a text that it writes does not."""
        return None

    def finished(self, columns: Columns, batch: Columns) -> Columns:
        """Completes the decoded columns, as arrays of NumPy or Arrow. The batch has its `SOURCE`."""
        return columns

    @property
    def finished_types(self) -> dict[str, tuple[str, bool]]:
        """The type of each column that `finished` adds or changes, and whether it holds lists."""
        return {}

    def add_endpoints(self, archive: Any) -> None:
        """Adds functions to the SavedModel."""

    def save(self, folder: Path) -> None:
        """Adds files to the model's folder."""

    def serve_with(self, saved: Any, wanted: Any) -> None:
        """Takes from a loaded SavedModel what `network` gave it in training. `wanted` is the spec of its inputs."""

    def examples(self, batch: Columns, columns: Columns) -> list[Example]:
        """Shows scored rows beside their decoded predictions, where the report has no better way to."""
        return []

    def sampled_scores(self, examples: Sequence[Example]) -> dict[str, float]:
        return {}


def heads_of(schema: Schema, read: Read) -> list[Head]:
    named = [label_kind(label).head.split(":") for label in schema.labels]
    kinds = [getattr(import_module(f"{__package__}.{module}"), name) for module, name in named]
    return [kind(label, schema, read) for kind, label in zip(kinds, schema.labels, strict=True)]
