"""`datetime`: the time itself, standardised, and its place in the year, the week and the day. All in UTC."""

from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.columns.column_type import Array, ColumnType, Encoder, Fit, with_earlier_scaling
from trainshed.data.columns.parsing import as_times
from trainshed.data.columns.spellings import DAY
from trainshed.data.columns.statistics import Moments, standardised
from trainshed.data.columns.values import as_floats
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column

PERIODS = np.array([365.2425 * DAY, 7 * DAY, DAY])
CALENDAR = {"month": 12, "weekday": 7, "hour": 24}


class Datetime(ColumnType):
    """A date, with or without a time."""

    reads = "dates"

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return as_times(values, spelling)

    def observe(self, values: pa.Array) -> Any:
        return Moments.of(as_floats(values))

    def fit(self, statistics: Any) -> Fit:
        extras = {name: Column((), "uint8", "category", count + 1) for name, count in CALENDAR.items()}
        about = f"around {np.datetime64(int(statistics.mean), 's').astype('datetime64[D]')}"
        column = Column((1 + 2 * len(PERIODS),), "float32", "datetime")
        return Fit({"column": column, "extras": extras, "fitted": statistics.scaling, "about": about})

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        return with_earlier_scaling(fit, earlier)

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        def encode(values: pa.Array) -> dict[str, Array]:
            seconds = as_floats(values)
            angles = 2 * np.pi * (seconds[:, None] / PERIODS % 1)
            vector = np.column_stack([standardised(seconds, field.fitted), np.sin(angles), np.cos(angles)])
            whole = np.floor(np.nan_to_num(seconds)).astype(np.int64)
            months = whole.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
            # The first of January 1970 was a Thursday.
            counted = {"month": months, "weekday": whole // DAY + 3, "hour": whole // 3600}
            calendar = {name: (1 + counted[name] % size) * ~np.isnan(seconds) for name, size in CALENDAR.items()}
            return {"": np.nan_to_num(vector)} | calendar

        return encode
