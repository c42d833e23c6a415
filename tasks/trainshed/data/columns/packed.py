"""The columns of a table whose builder takes the one vector `features`. The loader joins them into it."""

import math
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit, Reads
from trainshed.data.columns.labels import Class
from trainshed.data.columns.lookup import FIRST, UNKNOWN, vocabulary_lookup
from trainshed.data.columns.statistics import Counts
from trainshed.data.columns.values import as_texts
from trainshed.data.columns.vector import Vector, dense
from trainshed.data.shards.earlier_model import extended
from trainshed.data.shards.schema import Field
from trainshed.spec import Column

MOST_CATEGORIES = 1000


def too_fine_for_float32(mean: Array, std: Array) -> bool:
    """Such as Unix seconds within a day, or numbers so small that Keras's `Normalization` takes them for constant."""
    return bool(np.any((std > 0) & (std < np.maximum(np.abs(mean) / 2**14, 1e-6))))


class Unscaled(Vector):
    """Numbers stay as they are, since the published model standardises them. A missing one becomes the mean."""

    reads: ClassVar[Reads] = "numbers"

    def fit(self, statistics: Any) -> Fit:
        values = super().fit(statistics).values
        dtype = "float64" if too_fine_for_float32(statistics.moments.mean, statistics.moments.std) else "float32"
        column = Column((math.prod(values["column"].shape),), dtype, "unscaled")
        return Fit(values | {"column": column})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        # Data of format 1 keeps its means in a file of their own.
        mean = np.asarray(field.fitted.get("mean", np.full(tuple(filter(None, field.column.shape)), np.nan)))

        def encode(values: pa.Array) -> dict[str, Array]:
            numbers = dense(values, mean.shape)
            numbers = np.where(np.isnan(numbers), mean, numbers).reshape(len(values), -1)
            for position in np.flatnonzero(~(np.abs(numbers) < 1e38).all(axis=1))[:1].tolist():
                raise BadValue(position, "is empty, NaN or too large. Fill it in, or remove the row")
            return {"": numbers}

        return encode


class UnscaledDates(Unscaled):
    reads = "dates"


class OneHot(ColumnType):
    sees_held_out = True

    def observe(self, values: pa.Array) -> Any:
        column = as_texts(values, keep_empty=True)
        return Counts.of(column.texts, column.counts, 2 * MOST_CATEGORIES)

    def fit(self, statistics: Any) -> Fit:
        return self._of(sorted(statistics.commonest()["value"].to_pylist()))

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        return self._of(extended(earlier.values["fitted"]["values"], fit.values["fitted"]["values"]))

    @staticmethod
    def _of(values: list[str]) -> Fit:
        if len(values) > MOST_CATEGORIES:
            raise BadValue(
                0,
                f"has over {MOST_CATEGORIES:,} different values, too many for one feature each. "
                "List the other columns in data.features, or remove model.builder",
            )
        column, about = Column((), "int32", "one_hot", len(values) + FIRST), f"{len(values):,} values"
        return Fit({"column": column, "fitted": {"values": values}, "unknown": UNKNOWN, "about": about})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup = vocabulary_lookup(field.fitted["values"])
        return lambda values: {"": lookup(as_texts(values, keep_empty=True))}


class TextClass(Class):
    """Here a label that the file stores as text has its classes in the order of text: "10" before "2"."""

    sorts_by_value = False
