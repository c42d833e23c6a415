"""The labels `class` and `classes`."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field as Limits

from trainshed.config.values import Positive
from trainshed.data.columns.cleaning import NA_WORDS, respelt, trimmed_texts
from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit
from trainshed.data.columns.lookup import FIRST, UNKNOWN, Lookup, value_lookup
from trainshed.data.columns.parsing import as_numbers
from trainshed.data.columns.statistics import Counts, Extremes, StatsTuple
from trainshed.data.columns.text_ops import ARROW
from trainshed.data.columns.values import (
    Texts,
    as_floats,
    as_texts,
    decoded,
    is_list,
    padded,
    present_items,
    refuse_any,
)
from trainshed.data.columns.vector import Vector, dense
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column

MOST_GUESSED_CLASSES = 100
MOST_IN_A_ROW = 128
_MOST_CLASSES, _MOST_NUMBERED_CLASSES = 100_000, 1_000_000
# With more such pairs, the classes are an alphabet.
_MOST_MISSPELT = 5
EMPTY = "is empty. Fill it in, or drop such rows in data.prepare"
_DTYPES = {"bool": "true|false", "int64": r"0|-?[1-9]\d{0,17}", "float64": r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?"}


def _keys(texts: pa.Array) -> pa.Array:
    """Returns what tells classes apart: `True` and `true` are one."""
    return respelt(ARROW, texts, Spelling())


class _Named(ColumnType):
    """A label with named classes. Held-out rows count too, or a rare class among them would fail the run."""

    sees_held_out = True

    as_text: bool = False
    """Whether the file's own type for the label is text, so that "1" is no number."""

    def _names(self, counts: Counts) -> tuple[tuple[str, ...], str]:
        """Returns the classes in sorted order, and the type in which a prediction gives them."""
        written = counts.commonest()["value"].combine_chunks()
        if not 0 < len(written) <= _MOST_CLASSES:
            raise BadValue(0, f"has {len(written):,} classes, and a label takes 1 to {_MOST_CLASSES:,}. Check it")
        keys = _keys(written)
        found = next((dtype for dtype, pattern in _DTYPES.items() if ARROW.matches(keys, pattern).all()), "string")
        dtype = "string" if self.as_text else found
        # Each class is named by its commonest spelling.
        spelt = written if dtype == "string" else keys
        names = dict(zip(keys.to_pylist()[::-1], spelt.to_pylist()[::-1], strict=True))
        by_value = ARROW.matches(keys, r"-?\d+(\.\d+)?(e[-+]?\d+)?").all()
        return tuple(sorted(names.values(), key=lambda name: (float(name) if by_value else 0, name))), dtype

    def _lookup(self, field: Field) -> Lookup:
        find = value_lookup(_keys(pa.array(field.column.names or (), pa.string())).to_pylist())
        return lambda column: find(Texts(_keys(column.texts), column.indices))


def _refuse_new_classes(rows: Array, column: Texts, indices: Array) -> None:
    if (indices == UNKNOWN).any():
        item = np.argmax(indices == UNKNOWN)
        problem = f"has the class '{column.texts[column.indices[item]]}', which the training data lacks"
        raise BadValue(int(rows[item]), f"{problem}. Spell it as there, or remove its rows")


def _refuse_doubtful(names: Sequence[str]) -> None:
    remedy = "or, if that is meant, give the label the type `class` in data.label"
    if absent := sorted({*NA_WORDS, "?"}.intersection(names) - {"None"}):
        raise BadValue(0, f"has the class {absent[0]!r}, which looks like no label. Drop such rows {remedy}")
    firsts: dict[str, str] = {}
    plain = (unicodedata.normalize("NFKC", name).casefold().removesuffix(".") for name in names)
    pairs = [
        (firsts[key], name) for key, name in zip(plain, names, strict=True) if firsts.setdefault(key, name) != name
    ]
    if pairs and (len(pairs) <= _MOST_MISSPELT or any(len(name) > 1 for _, name in pairs)):
        raise BadValue(0, f"has both {pairs[0][0]!r} and {pairs[0][1]!r}. Spell the class one way {remedy}")


class Class(_Named):
    """One class for each row."""

    inferred: bool = False
    """Whether the recipe left the type open. Classes that look like mistakes are then refused."""

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        column = trimmed_texts(values, spelling, na_words=False)
        refuse_any(column.indices < 0, EMPTY)
        return column.array

    def observe(self, values: pa.Array) -> Any:
        column = as_texts(values)
        return Counts.of(column.texts, column.counts, 2 * _MOST_CLASSES)

    def fit(self, statistics: Any) -> Fit:
        names, dtype = self._names(statistics)
        if self.inferred:
            _refuse_doubtful(names)
        column = Column((), "int32", "class", len(names), names)
        return Fit({"column": column, "fitted": {"dtype": dtype}, "about": f"{len(names):,} classes"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup = self._lookup(field)

        def encode(values: pa.Array) -> dict[str, Array]:
            indices = lookup(column := as_texts(values))
            _refuse_new_classes(np.arange(len(values)), column, indices)
            return {"": indices - FIRST}

        return encode


class GuessedClass(Class):
    """Whole numbers that looked like classes in a sample of the rows."""

    reads = "numbers"

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return super().cleaned(as_numbers(values, spelling), spelling)

    def fit(self, statistics: Any) -> Fit:
        fit = super().fit(statistics)
        names = fit.values["column"].names
        if len(names) > MOST_GUESSED_CLASSES or not all(float(name).is_integer() for name in names):
            raise BadValue(
                0, f"has {len(names):,} different values. Give it the type `number` or `class` in data.label"
            )
        return fit


class ImageClass(Class):
    """The label of an image set: the name of a class or, as Caffe has it, its index."""

    as_text: bool = True
    size: Positive | Literal["any"] | None = None
    """`data.classes`."""

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        is_index = pa.types.is_integer(values.type) and not values.null_count
        return values if is_index else super().cleaned(values, spelling)

    def observe(self, values: pa.Array) -> Any:
        is_index = pa.types.is_integer(values.type)
        indices = as_floats(values) if is_index else np.zeros(0)
        return StatsTuple((super().observe(values), Extremes.of(indices), int(not is_index)))

    def fit(self, statistics: Any) -> Fit:
        (counts, indices, are_named), stated = statistics.each, None if self.size == "any" else self.size
        if not are_named:
            size = stated or max(1, min(int(indices.high) + 1, _MOST_NUMBERED_CLASSES))
            return Fit({"column": Column((), "int32", "class", size), "about": f"{size:,} classes"})
        fit = super().fit(counts)
        if stated and len(names := fit.values["column"].names) > stated:
            problem = f"has {len(names)} class folders, and '{names[stated]}' lies outside the {stated} of data.classes"
            raise BadValue(0, f"{problem}. Raise data.classes, or remove folders")
        return Fit(fit.values | {"column": replace(fit.values["column"], size=stated)}) if stated else fit

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        by_name, names, size = super().encoder(field, file), field.column.names, field.column.size or 0
        # Where the folders are named by numbers, a number means the folder of that name.
        takes_indices = not (names and all(name.isdecimal() for name in names))

        def encode(values: pa.Array) -> dict[str, Array]:
            if not (takes_indices and (names is None or pa.types.is_integer(values.type))):
                return by_name(values)
            if not pa.types.is_integer(values.type):
                problem = "has the class {}, which the training data lacks. Rename or remove it"
                refuse_any(~ARROW.matches(texts := decoded(values), r"\d{1,9}"), problem, values)
                values = texts.cast(pa.int64())
            indices = np.asarray(values)
            problem = f"has the label {{}}, outside the classes 0 to {size - 1}. Correct the label, or set data.classes"
            refuse_any(((indices < 0) | (indices >= size)) & (self.size != "any"), problem, values)
            return {"": indices}

        return encode


class Classes(_Named):
    """A set of classes for each row. It is stored as their indices plus one, and then zeros."""

    separator: Annotated[str, Limits(min_length=1)] | None = None

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return values if is_list(values.type) else trimmed_texts(values, spelling, na_words=False).array

    def observe(self, values: pa.Array) -> Any:
        _, items = present_items(values, self.separator)
        return Counts.of(items.texts, items.counts, 2 * _MOST_CLASSES)

    def fit(self, statistics: Any) -> Fit:
        names, dtype = self._names(statistics)
        column = Column((min(len(names), MOST_IN_A_ROW),), "int32", "classes", len(names), names)
        return Fit({"column": column, "fitted": {"dtype": dtype}, "about": f"any of {len(names):,} classes"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup, size = self._lookup(field), field.column.size or 1

        def encode(values: pa.Array) -> dict[str, Array]:
            lengths, items = present_items(values, self.separator)
            rows, indices = np.repeat(np.arange(len(values)), lengths), lookup(items)
            _refuse_new_classes(rows, items, indices)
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
