"""The label `classes`: any number of classes for each row."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field as Limits

from trainshed.config.recipe import Train
from trainshed.data.columns.cleaning import trimmed_texts
from trainshed.data.columns.column_type import Array, Encoder, Fit
from trainshed.data.columns.lookup import FIRST
from trainshed.data.columns.statistics import Counts
from trainshed.data.columns.values import (
    is_list,
    padded,
    present_items,
    refuse_any,
)
from trainshed.data.columns.vector import Vector, dense
from trainshed.data.labels.kind import Kind, Rowwise, some_training_rows, stored
from trainshed.data.labels.named import MOST_CLASSES, Named, refuse_new_classes
from trainshed.data.shards.prepared import Manifest, Prepared
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column

MOST_IN_A_ROW = 128


class Classes(Named):
    """A set of classes for each row. It is stored as their indices plus one, and then zeros."""

    separator: Annotated[str, Limits(min_length=1)] | None = None

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return values if is_list(values.type) else trimmed_texts(values, spelling, na_words=False).array

    def observe(self, values: pa.Array) -> Any:
        _, items = present_items(values, self.separator)
        return Counts.of(items.texts, items.counts, 2 * MOST_CLASSES)

    def fit(self, statistics: Any) -> Fit:
        names, dtype = self.names_of(statistics)
        column = Column((min(len(names), MOST_IN_A_ROW),), "int32", "classes", len(names), names)
        return Fit({"column": column, "fitted": {"dtype": dtype}, "about": f"any of {len(names):,} classes"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup, size = self.lookup(field), field.column.size or 1

        def encode(values: pa.Array) -> dict[str, Array]:
            lengths, items = present_items(values, self.separator)
            rows, indices = np.repeat(np.arange(len(values)), lengths), lookup(items)
            refuse_new_classes(rows, items, indices)
            return _as_sets(len(values), *np.divmod(np.unique(rows * size + indices - FIRST), size), field)

        return encode


def _as_sets(count: int, rows: Array, classes: Array, field: Field) -> dict[str, Array]:
    lengths, width = np.bincount(rows, minlength=count), field.column.shape[0] or 1
    refuse_any(lengths > width, f"has more than {width} classes in one row. Keep the most important")
    return {"": padded(lengths, classes + 1, width)[0]}


class Flags(Vector):
    """A set of classes that is written as a 0 or a 1 for each class."""

    def fit(self, statistics: Any) -> Fit:
        (size,) = super().fit(statistics).values["column"].shape
        column = Column((min(size, MOST_IN_A_ROW),), "int32", "classes", size, tuple(map(str, range(size))))
        return Fit({"column": column, "fitted": {"dtype": "flags"}, "about": f"{size:,} flags"})

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        return fit

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        def encode(values: pa.Array) -> dict[str, Array]:
            flags = dense(values, (field.column.size or 1,))
            refuse_any(~np.isin(flags, (0, 1)).all(axis=1), "holds {}. Give each row a 0 or a 1 for each class", values)
            rows, classes = np.nonzero(flags)
            return _as_sets(len(values), rows, classes, field)

        return encode


class ClassesKind(Kind):
    head = "classes:ClassesHead"
    types: ClassVar = {"classes": Classes, "flags": Flags}
    activation = "sigmoid"
    headline = ("auc", "f1")
    has_classes = True

    def goal(self, label: Field) -> str:
        return f"{label.column.size:,} classes"

    def always(self, label: Field) -> Sequence[str]:
        return ("accuracy",)

    def default_metrics(self, train: Train, manifest: Manifest, label: Field, positive: int) -> list[str]:
        return ["f1"]

    def indices(self, values: Array) -> Array:
        return np.asarray(values[values > 0] - 1)

    def baseline(self, prepared: Prepared, label: Field) -> Rowwise:
        """Predicts the classes that most rows have."""
        size = label.column.size or 0
        trained, rows = np.zeros(size), 0
        for sets in some_training_rows(prepared, label):
            trained, rows = trained + np.bincount(self.indices(sets), minlength=size), rows + len(sets)
        shares = np.clip(trained, 0.5, rows - 0.5) / rows
        chosen, log_odds = np.flatnonzero(shares > 0.5) + 1, np.append(0, np.log(shares) - np.log1p(-shares))

        def scored(table: pa.Table) -> dict[str, Array]:
            sets = stored(table, label)
            right = (np.isin(sets, chosen).sum(axis=1) == len(chosen)) & ((sets > 0).sum(axis=1) == len(chosen))
            losses = -(np.log1p(-shares).sum() + log_odds[sets].sum(axis=1)) / size
            return {"loss": losses, "accuracy": right, "auc": np.full(len(sets), 0.5)}

        return scored
