"""`vector`: numbers of one shape in each row, from lists of any nesting or from dense and sparse MLlib vectors."""

import json
import math
import re
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.columns.cleaning import clean_texts
from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit, with_earlier_scaling
from trainshed.data.columns.statistics import Moments, standardised
from trainshed.data.columns.values import (
    as_floats,
    is_list,
    is_mllib_vector,
    is_text,
    lengths_of,
    refuse_any,
    value_type,
)
from trainshed.data.shards.packing import too_fine_for_float32
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column

MOST_VALUES = 2**16
_VALUES_AT_ONCE = 2**21
_MLLIB = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
_ONE_SHAPE = "Give all rows as many, or make the column a sequence in data.inputs"


def _parsed(values: pa.Array) -> pa.Array:
    """Reads the lists that a CSV file holds as text."""
    lists = []
    for position, text in enumerate(values.to_pylist()):
        try:
            lists.append(json.loads(re.sub(r"\b(nan|None|-?inf)\b", "null", text)) if text else None)
        except ValueError:
            raise BadValue(position, f"holds {text!r:.60}. Write a vector as [1, 2.5]") from None
    try:
        return pa.array(lists)
    except pa.ArrowException:
        raise BadValue(0, f"holds lists of different depths, or with text in them. {_ONE_SHAPE}") from None


def _shape(values: pa.Array) -> tuple[int, ...] | None:
    """Returns the shape of the first row that has a value."""
    if (first := values.is_valid().index(True).as_py()) < 0:
        return None
    row, shape = values[first].as_py(), []
    if isinstance(row, dict) and is_mllib_vector(values.type):
        shape = [len(row["values"]) if row["type"] else row["size"]]
    while isinstance(row, list):
        shape, row = [*shape, len(row)], row[0] if row else None
    if not 0 < math.prod(shape) <= MOST_VALUES:
        raise BadValue(first, f"has {math.prod(shape):,} values, and a vector takes 1 to {MOST_VALUES:,}. {_ONE_SHAPE}")
    return tuple(shape) or (1,)


def dense(values: pa.Array, shape: tuple[int, ...]) -> Array:
    """Returns float64 numbers of [rows, *shape], with NaN for what is missing or infinite."""
    rows = np.flatnonzero(values.is_valid())
    numbers = np.full((len(values), *shape), np.nan)
    try:
        if len(rows):
            fill = _from_mllib if is_mllib_vector(values.type) else _from_lists
            numbers[rows] = fill(values.take(rows), shape).reshape(-1, *shape)
    except BadValue as error:
        raise BadValue(int(rows[error.position]), error.problem) from None
    return np.where(np.isinf(numbers), np.nan, numbers)


def _from_lists(values: pa.Array, shape: tuple[int, ...]) -> Array:
    in_a_row = 1
    try:
        for size in shape:
            lengths = lengths_of(values) if is_list(values.type) else np.ones(len(values), int)
            refuse_any(lengths != size, f"has {{}} values where others have {size}. {_ONE_SHAPE}", pa.array(lengths))
            values, in_a_row = values.flatten() if is_list(values.type) else values, in_a_row * size
        return as_floats(values)
    except BadValue as error:
        raise BadValue(error.position // in_a_row, error.problem) from None


def _from_mllib(vectors: pa.Array, shape: tuple[int, ...]) -> Array:
    size, stored = math.prod(shape), vectors.field("values")
    lengths, is_dense = lengths_of(stored), np.asarray(vectors.field("type")) == 1
    sizes = np.where(is_dense, lengths, np.asarray(vectors.field("size").fill_null(0)))
    refuse_any(sizes != size, f"has another number of values than the {size} of other rows. Give all rows as many")
    rows = np.repeat(np.arange(len(vectors)), lengths)
    places = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    places[~is_dense[rows]] = np.asarray(vectors.field("indices").filter(~is_dense).flatten())
    numbers = np.zeros((len(vectors), size))
    numbers[rows, places] = np.asarray(stored.flatten())
    return numbers


@dataclass(frozen=True)
class _Seen:
    moments: Moments | None

    def __add__(self, other: "_Seen") -> "_Seen":
        if self.moments is None or other.moments is None:
            return _Seen(self.moments or other.moments)
        # Encoding then names a row that has the other shape.
        return _Seen(self.moments + other.moments) if self.moments.mean.shape == other.moments.mean.shape else self


class Vector(ColumnType):
    """Numbers of one shape."""

    standardise: bool = True

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        if is_mllib_vector(values.type):
            # From Python's dicts, a field that is always None has no type.
            return values.cast(_MLLIB)
        return _parsed(clean_texts(values, spelling).array) if is_text(value_type(values)) else values

    def observe(self, values: pa.Array) -> Any:
        if (shape := _shape(values)) is None:
            return _Seen(None)
        # Sparse rows grow many times over.
        step, moments = max(1, _VALUES_AT_ONCE // math.prod(shape)), []
        for first in range(0, len(values), step):
            try:
                moments.append(Moments.of(dense(values.slice(first, step), shape)))
            except BadValue as error:
                raise BadValue(first + error.position, error.problem) from None
        return _Seen(reduce(Moments.__add__, moments))

    def fit(self, statistics: Any) -> Fit:
        if (moments := statistics.moments) is None:
            raise BadValue(0, "is empty in every training row. Leave it out")
        fitted = moments.scaling if self.standardise else {"mean": 0.0, "std": 1.0}
        fitted |= {"dtype": "float64" if too_fine_for_float32(moments.mean, moments.std) else "float32"}
        about = f"{'x'.join(map(str, moments.mean.shape))} numbers"
        return Fit({"column": Column(moments.mean.shape, "float32", "vector"), "fitted": fitted, "about": about})

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        return with_earlier_scaling(fit, earlier)

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        shape, dtype = tuple(filter(None, field.column.shape)), field.fitted.get("dtype", "float64")
        return lambda values: {"": standardised(dense(values, shape).astype(dtype), field.fitted)}
