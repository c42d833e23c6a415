"""`category` and `id`: one index for each row."""

import json
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from trainshed.config.values import Positive
from trainshed.data.columns.cleaning import clean_texts
from trainshed.data.columns.column_type import Encoder, Fit
from trainshed.data.columns.lookup import Indexed, numbers_among, value_lookup
from trainshed.data.columns.statistics import StatsTuple
from trainshed.data.columns.text_ops import ARROW
from trainshed.data.columns.values import as_floats, as_texts, is_number, refuse_any, single, value_type
from trainshed.data.shards.schema import Field, Spelling

_PADDED_NUMBER = r"-?(0\d+(\.\d*)?|\d+\.\d*0)"


class Category(Indexed):
    """One of a column's values."""

    name: ClassVar[str] = "category"

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        values = single(values)
        if is_number(value_type(values)) and spelling.needs_text:
            problem = "holds the number {}, and in training the zeros in such codes counted. Give the column as text"
            refuse_any(~np.isnan(as_floats(values)), problem, values)
        if pa.types.is_floating(value_type(values)):
            problem = "holds {}, a float that has lost its last digits. Give the column as text or as whole numbers"
            sizes = np.abs(as_floats(values))
            refuse_any((sizes > 2**53) & (sizes < np.inf), problem, values)
        if pa.types.is_timestamp(values.type) and spelling.cleaning == "full":
            # Its text shows its unit and its zone.
            values = values.cast(pa.timestamp("us"), safe=False)
        return clean_texts(values, spelling).array

    def observe(self, values: pa.Array) -> Any:
        column = as_texts(values)
        return StatsTuple((self.counted(column), int(ARROW.matches(column.texts, _PADDED_NUMBER).sum())))

    def fit(self, statistics: Any) -> Fit:
        counts, padded = statistics.each
        fit = self.indexed(counts, self.name, (), "values")
        if padded and not self.buckets:
            # A vocabulary finds 01067 by the number 1067, unless it has both.
            numbers = numbers_among(pa.array(json.loads(fit.file or b"[]"), pa.string()))
            padded = len(np.unique(numbers, equal_nan=False)) < len(numbers)
        return Fit(fit.values | {"spelling": {"needs_text": bool(padded)}}, fit.file)

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup = self.lookup(file, value_lookup)
        return lambda values: {"": lookup(as_texts(values))}


class Id(Category):
    """A category of very many values. Those that occur once count as unknown, so the model learns to meet new ones."""

    name = "id"

    min_count: Positive = 2
