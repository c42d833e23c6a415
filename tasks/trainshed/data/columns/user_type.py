"""`module:Class`: a column type of the user's own. docs/data-reference.md describes what the class provides."""

import json
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.columns.cleaning import clean_texts
from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit
from trainshed.data.columns.values import decoded, is_text, refuse_any, value_type
from trainshed.data.shards.schema import Field, Spelling
from trainshed.errors import InputError
from trainshed.spec import Column


@dataclass(frozen=True)
class _Seen:
    statistics: Any
    example: pa.Array

    def __add__(self, other: "_Seen") -> "_Seen":
        return _Seen(self.statistics + other.statistics, self.example if len(self.example) else other.example)


class UserColumnType(ColumnType):
    """Runs the user's class. If the training cells were text, that class gets every later cell as text too."""

    name: str
    instance: Any

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        is_as_text = is_text(value_type(values)) or (spelling.needs_text and not pa.types.is_nested(values.type))
        return clean_texts(values, spelling, keeps_spaces=True).array if is_as_text else values

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise InputError(
                f"data.inputs: {self.name} failed in {place.name}, line {place.lineno}: {error!r}. Correct its code."
            ) from None

    def _encoded(self, values: pa.Array, state: Any) -> Array:
        array = np.asarray(self._call(self.instance.encode, decoded(values), state))
        if array.dtype.kind not in "biuf" or array.shape[:1] != (len(values),):
            raise InputError(
                f"data.inputs: {self.name} encodes {len(values)} values as {array.dtype} of the shape {array.shape}. "
                "Return an array of numbers with one row for each value."
            )
        return array

    def observe(self, values: pa.Array) -> Any:
        statistics = self._call(self.instance.observe, decoded(values)) if hasattr(self.instance, "observe") else 0
        return _Seen(statistics, decoded(values.take(np.arange(min(1, len(values))))))

    def fit(self, statistics: Any) -> Fit:
        state = self._call(self.instance.fit, statistics.statistics) if hasattr(self.instance, "fit") else None
        stored = self._call(lambda: json.dumps(state, default=lambda value: value.tolist()))
        example = self._encoded(statistics.example, json.loads(stored))
        size = self._call(self.instance.size, json.loads(stored)) if hasattr(self.instance, "size") else None
        column = Column(example.shape[1:], "int32" if example.dtype.kind in "iu" else "float32", self.name, size)
        about, spelling = f"{column.dtype} of the shape {list(column.shape)}", is_text(statistics.example.type)
        return Fit({"column": column, "about": about, "spelling": {"needs_text": spelling}}, stored.encode())

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        state, size = json.loads(file or b"null"), field.column.size

        def encode(values: pa.Array) -> dict[str, Array]:
            array = self._encoded(values, state)
            if array.shape[1:] != field.column.shape:
                raise BadValue(0, f"gets the shape {array.shape[1:]} from {self.name}. Return one shape for all rows")
            flat = array.reshape(len(array), -1)
            refuse_any(~np.isfinite(flat).all(axis=1), f"gets NaN or infinity from {self.name}. Return a number for it")
            if size:
                refuse_any(
                    ((flat < 0) | (flat >= size)).any(axis=1), f"gets an index outside 0 to {size - 1}. Correct it"
                )
            return {"": array}

        return encode
