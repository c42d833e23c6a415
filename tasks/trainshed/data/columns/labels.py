"""The types of labels, `class`, `classes` and `number`, and the rows' weight."""

from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field as Limits

from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit, with_earlier_scaling
from trainshed.data.columns.lookup import FIRST, UNKNOWN, vocabulary_lookup
from trainshed.data.columns.statistics import Counts, Moments, standardised
from trainshed.data.columns.values import Texts, as_floats, as_texts, padded, present_items, refuse_any
from trainshed.data.shards.schema import Field
from trainshed.spec import Column

MOST_GUESSED_CLASSES = 100
_MOST_CLASSES = 100_000
_MOST_IN_A_ROW = 128
_EMPTY = "is empty. Fill it in, or drop such rows in data.prepare"


def _complete(values: pa.Array) -> Array:
    numbers = as_floats(values)
    refuse_any(np.isnan(numbers), _EMPTY)
    return numbers


def _class_names(counts: Counts, by_value: bool) -> tuple[str, ...]:
    names = counts.commonest()["value"]
    if not 0 < len(names) <= _MOST_CLASSES:
        raise BadValue(0, f"has {len(names):,} classes, and a label takes 1 to {_MOST_CLASSES:,}. Check data.label")
    are_numbers = by_value and pc.all(pc.match_substring_regex(names, r"^-?\d+(\.\d+)?(e[-+]?\d+)?$")).as_py()
    return tuple(sorted(names.to_pylist(), key=lambda name: (float(name) if are_numbers else 0, name)))


def _refuse_new_classes(rows: Array, column: Texts, indices: Array) -> None:
    for item in np.flatnonzero(indices == UNKNOWN)[:1]:
        problem = f"has the class '{column.texts[column.indices[item]]}', which the training data lacks"
        raise BadValue(int(rows[item]), f"{problem}. Spell it as there, or remove its rows")


class Class(ColumnType):
    """Held-out rows count too, or a rare class would fail the run whenever it fell among them."""

    sees_held_out = True
    sorts_by_value: ClassVar[bool] = True

    def _texts(self, values: pa.Array) -> Texts:
        column = as_texts(values)
        refuse_any(column.indices < 0, _EMPTY)
        return column

    def observe(self, values: pa.Array) -> Any:
        column = self._texts(values)
        return Counts.of(column.texts, column.counts, 2 * _MOST_CLASSES)

    def fit(self, statistics: Any) -> Fit:
        names = _class_names(statistics, self.sorts_by_value)
        return Fit({"column": Column((), "int32", "class", len(names), names), "about": f"{len(names):,} classes"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup = vocabulary_lookup(field.column.names or ())

        def encode(values: pa.Array) -> dict[str, Array]:
            indices = lookup(column := self._texts(values))
            _refuse_new_classes(np.arange(len(values)), column, indices)
            return {"": indices - FIRST}

        return encode


class GuessedClass(Class):
    """Whole numbers that looked like classes in a sample of the rows."""

    reads = "numbers"

    def fit(self, statistics: Any) -> Fit:
        fit = super().fit(statistics)
        names = fit.values["column"].names
        if len(names) > MOST_GUESSED_CLASSES or not all(float(name).is_integer() for name in names):
            raise BadValue(0, f"has {len(names):,} different values. Set data.task to regression or classification")
        return fit


class Classes(ColumnType):
    """A row holds its classes' indices plus one, and then zeros."""

    sees_held_out = True

    separator: Annotated[str, Limits(min_length=1)] | None = None

    def observe(self, values: pa.Array) -> Any:
        _, items = present_items(values, self.separator)
        return Counts.of(items.texts, items.counts, 2 * _MOST_CLASSES)

    def fit(self, statistics: Any) -> Fit:
        names = _class_names(statistics, by_value=True)
        column = Column((min(len(names), _MOST_IN_A_ROW),), "int32", "classes", len(names), names)
        return Fit({"column": column, "about": f"any of {len(names):,} classes"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup, width, size = vocabulary_lookup(field.column.names or ()), field.column.shape[0] or 1, field.column.size

        def encode(values: pa.Array) -> dict[str, Array]:
            lengths, items = present_items(values, self.separator)
            rows, indices = np.repeat(np.arange(len(values)), lengths), lookup(items)
            _refuse_new_classes(rows, items, indices)
            rows, classes = np.divmod(np.unique(rows * (size or 1) + indices - FIRST), size or 1)
            lengths = np.bincount(rows, minlength=len(values))
            refuse_any(lengths > width, f"has more than {width} classes in one row. Keep the most important")
            return {"": padded(lengths, classes + 1, width)[0]}

        return encode


class NumberLabel(ColumnType):
    reads = "numbers"

    standardise: bool = True

    def observe(self, values: pa.Array) -> Any:
        return Moments.of(_complete(values))

    def fit(self, statistics: Any) -> Fit:
        about = f"mean {statistics.mean:.6g}, standard deviation {statistics.std:.6g}"
        fitted = statistics.scaling if self.standardise else {}
        return Fit({"column": Column((), "float32", "number", 1), "fitted": fitted, "about": about})

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        return with_earlier_scaling(fit, earlier)

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        return lambda values: {"": standardised(_complete(values), field.fitted) if field.fitted else _complete(values)}


class Weight(ColumnType):
    reads = "numbers"

    def _weights(self, values: pa.Array) -> Array:
        refuse_any((weights := _complete(values)) < 0, "holds {}. Give each row a weight of 0 or more", values)
        return weights

    def observe(self, values: pa.Array) -> Any:
        return Moments.of(self._weights(values))

    def fit(self, statistics: Any) -> Fit:
        if not statistics.mean:
            raise BadValue(0, "is 0 in every training row, so nothing would be learnt. Correct data.weight")
        return Fit({"column": Column((), "float32", "weight"), "about": f"mean {statistics.mean:.6g}"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        return lambda values: {"": self._weights(values)}
