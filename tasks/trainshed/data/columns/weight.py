"""The rows' weight."""

from typing import Any

import pyarrow as pa

from trainshed.data.columns.column_type import BadValue, ColumnType, Encoder, Fit
from trainshed.data.columns.parsing import as_numbers
from trainshed.data.columns.statistics import Moments
from trainshed.data.columns.values import as_floats, complete_floats, refuse_any
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column


class Weight(ColumnType):
    """The factor of each row's loss."""

    reads = "numbers"

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        weights = as_numbers(values, spelling)
        refuse_any(complete_floats(weights) < 0, "holds {}. Give each row a weight of 0 or more", weights)
        return weights

    def observe(self, values: pa.Array) -> Any:
        return Moments.of(as_floats(values))

    def fit(self, statistics: Any) -> Fit:
        if not statistics.mean:
            raise BadValue(0, "is 0 in every training row, so nothing would be learnt. Correct data.weight")
        return Fit({"column": Column((), "float32", "weight"), "about": f"mean {statistics.mean:.6g}"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        return lambda values: {"": as_floats(values)}
