"""What a kind of label implements. To add one, write its file here and its head in `training.labels`, and list it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from trainshed.config.data import Typed
from trainshed.config.recipe import Recipe, Train
from trainshed.data.columns.column_type import Array, ColumnType
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Manifest, Prepared
from trainshed.data.shards.schema import Field, Schema
from trainshed.errors import InputError

_MOST_TRAINING_SHARDS = 16
STANDS_ALONE = {"stands_alone": True}
"""Goes into the `fitted` of a label whose kind does."""

Rowwise = Callable[[pa.Table], dict[str, Array]]
"""Gives a trivial predictor's scores for each row of a shard. Where `COUNT` is among them, they are a row's sums."""


def stored(table: pa.Table, field: Field) -> Array:
    """Returns a shard's column with one line for each row."""
    return column_array(table, field.key).reshape(len(table), -1)


def some_training_rows(prepared: Prepared, field: Field) -> Iterator[Array]:
    """Yields a column of evenly spread training shards."""
    shards = prepared.manifest.splits["train"].shards
    for shard in shards[:: math.ceil(len(shards) / _MOST_TRAINING_SHARDS)]:
        yield stored(read_table(prepared.folder / shard.name), field)


class LabelType(ColumnType):
    """The column type of a label that goes with an input, as tags go with their words."""

    @property
    def partner(self) -> str | None:
        """The input that it goes with, whose type it decides."""
        return None

    def typed_inputs(self, name: str, inputs: Mapping[str, Typed]) -> dict[str, Typed]:
        """Returns the inputs with the types that this label, of the column `name`, needs of them."""
        return dict(inputs)

    def beside(self, label: Field, inputs: Sequence[Field]) -> Field:
        """Completes the fitted label from the fitted inputs. It names its partner in `fitted["of"]`."""
        return label

    def check(self, label: Field, own: Mapping[str, Array], partner: Mapping[str, Array]) -> None:
        """Raises BadValue for a row whose label does not fit its partner. Both are given as they were encoded."""


class Kind:
    """A kind of label, by the `type` that it has once it is fitted."""

    head: ClassVar[str]
    """Its `training.labels.head.Head`, as `module:Class` within that package."""
    types: ClassVar[Mapping[str, type[ColumnType]]] = {}
    """Its column types. A recipe may name the one that is called as the kind is, and prepare chooses the others."""
    builder: ClassVar[str | None] = None
    """Its default model, if the usual one will not do."""
    activation: ClassVar[str | None] = None
    """What the usual default model ends in."""
    headline: ClassVar[Sequence[str]] = ()
    """The scores to read first, where the recipe lists none."""
    offered: ClassVar[Sequence[str]] = ()
    """The scores that only this kind has."""
    sampled: ClassVar[Sequence[str]] = ()
    """Those of them that are computed once, on a sample, after training."""
    incomparable: ClassVar[Sequence[str]] = ()
    """The scores that mean something else in each model, and in training."""

    has_classes: ClassVar[bool] = False
    """Whether AUC, F1 and their like apply."""
    picks_one: ClassVar[bool] = False
    """Whether each row has one class. Thresholds, class weights, calibration and the confusion matrix need that."""
    is_number: ClassVar[bool] = False
    generates: ClassVar[bool] = False
    """Whether `trainshed generate` samples text from it."""
    stands_alone: ClassVar[bool] = False
    """Whether it must be the only label, of a model that leaves its loss and its metrics to the head."""

    def goal(self, label: Field) -> str:
        """Says in a few words what is predicted."""
        return label.about

    def always(self, label: Field) -> Sequence[str]:
        """Returns the scores that it has beside the loss, whatever `train.metrics` lists."""
        return ()

    def default_metrics(self, train: Train, manifest: Manifest, label: Field, positive: int) -> list[str]:
        return []

    def baseline(self, prepared: Prepared, label: Field) -> Rowwise | None:
        """Returns the predictor that ignores its inputs, with the default loss. None if there is none for rows."""
        return None

    def indices(self, values: Array) -> Array | None:
        """Returns the indices of the classes that some stored labels hold, or None if those are no classes."""
        return None

    def rule(self, recipe: Recipe, schema: Schema, rows: float) -> dict[str, Any]:
        """Returns the keys of `train` that its default model wants otherwise. What the recipe says comes first.

        `epochs` is the longest that it trains where the recipe gives no length.
        """
        return {}

    def check(self, recipe: Recipe, name: str) -> None:
        """Refuses keys of the recipe that a label of this kind, in the column `name`, cannot honour."""
        if not self.stands_alone:
            return
        where = f"The label '{name}' is of the type {recipe.data.labels[name].type}, which"
        if len(recipe.data.labels) > 1:
            raise InputError(f"{where} must be the only one. Train a model for each.")
        augments = [typed.options.get("augment") or () for typed in recipe.data.declared_inputs.values()]
        keys = {
            "the augmentation mixup": any("mixup" in str(each) for each in augments),
            "model.version: 1": recipe.model.version == 1,
            "train.sampled_softmax": recipe.train.sampled_softmax,
            "features": recipe.features,
        }
        if key := next((key for key, is_given in (keys | self.unhonoured(recipe)).items() if is_given), None):
            raise InputError(f"{where} cannot honour {key}. Remove that.")

    def unhonoured(self, recipe: Recipe) -> dict[str, Any]:
        """Returns further keys that a kind which stands alone refuses, each with whether the recipe has it."""
        return {}

    def summary(self, schema: Schema, shards: Iterator[pa.Table]) -> bytes | None:
        """Returns what it keeps of the training shards, as the file `LABEL_SUMMARY` of the data and the model."""
        return None

    def for_comparison(self, ours: Field, theirs: Field) -> Field:
        """Returns the label with which this run's rows are encoded for an earlier model, whose own is `theirs`."""
        return ours
