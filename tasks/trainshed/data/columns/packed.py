"""The column types of stored models whose builder took `features`. They only encode: no new data is fitted to them."""

from typing import ClassVar

import numpy as np
import pyarrow as pa

from trainshed.data.columns.cleaning import clean_texts
from trainshed.data.columns.column_type import Array, ColumnType, Encoder, Reads
from trainshed.data.columns.lookup import vocabulary_lookup
from trainshed.data.columns.parsing import as_numbers, as_times
from trainshed.data.columns.values import as_texts, is_text, refuse_any, value_type
from trainshed.data.columns.vector import dense
from trainshed.data.shards.schema import Field, Spelling


class Unscaled(ColumnType):
    """Numbers as they are, since the published model standardises them. A missing one becomes the mean."""

    reads: ClassVar[Reads] = "numbers"

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        parse = as_times if self.reads == "dates" else as_numbers
        return parse(values, spelling) if is_text(value_type(values)) else values

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        # The first release published no means.
        mean = np.asarray(field.fitted.get("mean", np.full(tuple(filter(None, field.column.shape)), np.nan)))

        def encode(values: pa.Array) -> dict[str, Array]:
            numbers = dense(values, mean.shape)
            numbers = np.where(np.isnan(numbers), mean, numbers).reshape(len(values), -1)
            refuse_any(
                ~(np.abs(numbers) < 1e38).all(axis=1), "is empty, NaN or too large. Fill it in, or remove the row"
            )
            return {"": numbers}

        return encode


class UnscaledDates(Unscaled):
    """Dates as Unix seconds."""

    reads = "dates"


class OneHot(ColumnType):
    """A category whose values lie in the schema itself."""

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return values if spelling.cleaning == "none" else clean_texts(values, spelling).array

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup = vocabulary_lookup(field.fitted["values"])
        return lambda values: {"": lookup(as_texts(values, keep_empty=True))}
