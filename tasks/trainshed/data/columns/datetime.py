"""`datetime`: the time itself, standardised, and its place in the year, the week and the day. All in UTC."""

from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.columns.column_type import Array, ColumnType, Encoder, Fit, with_earlier_scaling
from trainshed.data.columns.statistics import Moments, standardised
from trainshed.data.columns.values import as_floats, is_number, refuse_any, value_type
from trainshed.data.shards.schema import Field
from trainshed.spec import Column

DAY = 86_400
PERIODS = np.array([365.2425 * DAY, 7 * DAY, DAY])
CALENDAR = {"month": 12, "weekday": 7, "hour": 24}


def _seconds(values: pa.Array) -> Array:
    seconds = as_floats(values)
    if is_number(value_type(values)):
        refuse_any(np.abs(seconds) < 1e8, "holds {}, which is no Unix time. Write dates as 2026-01-31", values)
        # Up to the year 5000, the size tells seconds from milliseconds and finer units.
        for _ in range(3):
            seconds = np.where(np.abs(seconds) > 1e11, seconds / 1000, seconds)
    return seconds


class Datetime(ColumnType):
    reads = "dates"

    def observe(self, values: pa.Array) -> Any:
        return Moments.of(_seconds(values))

    def fit(self, statistics: Any) -> Fit:
        extras = {name: Column((), "uint8", "category", count + 1) for name, count in CALENDAR.items()}
        about = f"around {np.datetime64(int(statistics.mean), 's').astype('datetime64[D]')}"
        column = Column((1 + 2 * len(PERIODS),), "float32", "datetime")
        return Fit({"column": column, "extras": extras, "fitted": statistics.scaling, "about": about})

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        return with_earlier_scaling(fit, earlier)

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        def encode(values: pa.Array) -> dict[str, Array]:
            seconds = _seconds(values)
            angles = 2 * np.pi * (seconds[:, None] / PERIODS % 1)
            vector = np.column_stack([standardised(seconds, field.fitted), np.sin(angles), np.cos(angles)])
            whole = np.floor(np.nan_to_num(seconds)).astype(np.int64)
            months = whole.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
            # The first of January 1970 was a Thursday.
            counted = {"month": months, "weekday": whole // DAY + 3, "hour": whole // 3600}
            calendar = {name: (1 + counted[name] % size) * ~np.isnan(seconds) for name, size in CALENDAR.items()}
            return {"": np.nan_to_num(vector)} | calendar

        return encode
