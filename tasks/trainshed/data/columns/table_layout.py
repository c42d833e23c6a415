"""Decides what all parts of a table have in common: its fields, their categories, and whether its label is a class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.config.recipe import Data
from trainshed.data.columns.table_parts import MOST_CATEGORIES, TablePart
from trainshed.data.shards.arrow_io import column_array, read_table, tensor_column
from trainshed.data.shards.prepared import Field
from trainshed.errors import InputError
from trainshed.spec import Column
from trainshed.store import Location

_MOST_GUESSED_CLASSES = 100


def _class_name(label: str | float) -> str:
    return label if isinstance(label, str) else f"{label:.15g}"


@dataclass(frozen=True)
class TableLayout:
    """The fields and classes of a prepared table. `finish` converts a part to features and labels."""

    fields: tuple[Field, ...]
    class_names: tuple[str, ...] | None
    """None for regression."""

    @property
    def columns(self) -> dict[str, Column]:
        width = sum(len(field.feature_names) for field in self.fields)
        label = Column((), "int32" if self.class_names else "float32")
        return {"SampleID": Column((), "string"), "features": Column((width,), "float32"), "label": label}

    def finish(self, part: TablePart) -> pa.Table:
        table, blocks = read_table(Location(part.uri)), []
        for number, (field, found) in enumerate(zip(self.fields, part.fields, strict=True)):
            if (field.width, field.categories is None) != (found.width, found.categories is None):
                raise InputError(
                    f"{part.source}: the column '{found.name}' holds {_kind(found)}, and in the training data "
                    f"{_kind(field)}. Write all files alike."
                )
            if field.categories is None:
                blocks.append(column_array(table, str(number), (field.width,)))
            else:
                # A category that training never saw is all zeros.
                chosen = pc.index_in(table[str(number)], pa.array(field.categories)).fill_null(-1).to_numpy()
                blocks.append(chosen[:, None] == np.arange(len(field.categories)))
        features = tensor_column(np.concatenate(blocks, axis=1, dtype=np.float32))
        return pa.table({"SampleID": table["SampleID"], "features": features, "label": self._labels(part, table)})

    def _labels(self, part: TablePart, table: pa.Table) -> pa.Array:
        labels = table["label"].combine_chunks()
        if self.class_names is None:
            if pa.types.is_string(labels.type):
                raise InputError(f"{part.source}: the label is text, and regression needs numbers. Correct data.task.")
            return labels.cast(pa.float32(), safe=False)
        ids, encoded = {name: number for number, name in enumerate(self.class_names)}, labels.dictionary_encode()
        names = [_class_name(label) for label in encoded.dictionary.to_pylist()]
        for name in set(names) - ids.keys():
            raise InputError(f"{part.source} has the class '{name}', which the training data lacks. Remove its rows.")
        return pa.array([ids[name] for name in names], pa.int32()).take(encoded.indices)


def _kind(field: Field) -> str:
    return "text" if field.categories is not None else f"{field.width} numbers a row"


def decide_table_layout(train: Sequence[TablePart], data: Data) -> TableLayout:
    fields = []
    for number, field in enumerate(train[0].fields):
        categories = sorted({name for part in train for name in part.fields[number].categories or ()})
        if len(categories) > MOST_CATEGORIES:
            raise InputError(
                f"{train[0].source}: the text column '{field.name}' has over {MOST_CATEGORIES:,} different values, "
                "too many for categories. List the other columns in data.features."
            )
        fields.append(field if field.categories is None else Field(name=field.name, categories=tuple(categories)))
    return TableLayout(tuple(fields), _classes(train, data))


def _classes(train: Sequence[TablePart], data: Data) -> tuple[str, ...] | None:
    labels = {label for part in train for label in part.labels}
    is_text = any(isinstance(label, str) for label in labels)
    if data.task == "regression" or (data.task == "auto" and any(part.has_fractions for part in train)):
        return None
    guessed = data.task == "auto" and not is_text
    if len(labels) > (_MOST_GUESSED_CLASSES if guessed else 10 * MOST_CATEGORIES - 1):
        remedy = "Set data.task to regression or classification" if guessed else "That is too many classes"
        raise InputError(f"{train[0].source}: the label '{data.label}' has {len(labels):,} or more values. {remedy}.")
    return tuple(dict.fromkeys(map(_class_name, sorted(labels, key=str if is_text else float))))
