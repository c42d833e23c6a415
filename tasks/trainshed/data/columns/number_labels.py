"""The label `number`, and the rows' weight."""

from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.columns.class_labels import EMPTY
from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit
from trainshed.data.columns.parsing import as_numbers
from trainshed.data.columns.statistics import Moments, standardised
from trainshed.data.columns.values import as_floats, refuse_any
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column


def _complete(values: pa.Array) -> Array:
    numbers = as_floats(values)
    refuse_any(np.isnan(numbers), EMPTY)
    refuse_any(np.abs(numbers) > 1e38, "is infinite, or too large. Correct it, or drop such rows in data.prepare")
    return numbers


class NumberLabel(ColumnType):
    """A number to predict. It stays in its own units, unless the recipe asks to `standardise` it."""

    reads = "numbers"

    standardise: bool = False

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return as_numbers(values, spelling)

    def observe(self, values: pa.Array) -> Any:
        return Moments.of(_complete(values))

    def fit(self, statistics: Any) -> Fit:
        about, scaling = f"mean {statistics.mean:.6g}, standard deviation {statistics.std:.6g}", statistics.scaling
        column = Column((), "float32", "number", 1, **({} if self.standardise else scaling))
        return Fit({"column": column, "fitted": scaling if self.standardise else {}, "about": about})

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        return earlier if earlier.values["fitted"] or (earlier.values["column"].std and not self.standardise) else fit

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        return lambda values: {"": standardised(_complete(values), field.fitted) if field.fitted else _complete(values)}


class Weight(ColumnType):
    """The factor of each row's loss."""

    reads = "numbers"

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        weights = as_numbers(values, spelling)
        refuse_any(_complete(weights) < 0, "holds {}. Give each row a weight of 0 or more", weights)
        return weights

    def observe(self, values: pa.Array) -> Any:
        return Moments.of(as_floats(values))

    def fit(self, statistics: Any) -> Fit:
        if not statistics.mean:
            raise BadValue(0, "is 0 in every training row, so nothing would be learnt. Correct data.weight")
        return Fit({"column": Column((), "float32", "weight"), "about": f"mean {statistics.mean:.6g}"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        return lambda values: {"": as_floats(values)}
