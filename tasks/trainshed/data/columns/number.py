"""`number`: standardised, with its bin and, for whole numbers that may be ids, its own index."""

import json
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field as Limits

from trainshed.data.columns.column_type import Array, ColumnType, Encoder, Fit
from trainshed.data.columns.lookup import FIRST, grown, key_lookup
from trainshed.data.columns.statistics import Counts, Moments, Quantiles, StatsTuple, standardised
from trainshed.data.columns.values import as_floats
from trainshed.data.shards.earlier_model import extended
from trainshed.data.shards.schema import Field
from trainshed.spec import Column

_MOST_VALUES = 100_000
_COMMON = 5


class Number(ColumnType):
    reads = "numbers"

    bins: Annotated[int, Limits(ge=2, le=255)] = 32

    def observe(self, values: pa.Array) -> Any:
        numbers = as_floats(values)
        present = numbers[~np.isnan(numbers)]
        fractions = np.count_nonzero(present != np.round(present))
        distinct, counts = np.unique(present[: 0 if fractions else None], return_counts=True)
        whole = Counts.of(pa.array(distinct), counts, 4 * _MOST_VALUES)
        return StatsTuple((Moments.of(present), Quantiles.of(present), whole, fractions, len(numbers) - len(present)))

    def fit(self, statistics: Any) -> Fit:
        moments, quantiles, whole, fractions, missing = statistics.each
        edges = np.unique(quantiles.at(np.arange(1, self.bins) / self.bins))
        extras = {"bin": Column((), "uint8", "category", len(edges) + 2)}
        common = [] if fractions else whole.commonest(_MOST_VALUES, _COMMON)["value"].to_pylist()
        # Where each value has a bin to itself, an index would say nothing new.
        has_values = len(common) > len(edges) + 1
        if has_values:
            extras["value"] = Column((), "int32", "category", len(common) + FIRST)
        about = f"mean {moments.mean:.6g}, standard deviation {moments.std:.6g}" + f", {missing:,} missing" * (
            missing > 0
        )
        fitted = moments.scaling | {"edges": edges.tolist()}
        values = {"column": Column((1,), "float32", "number"), "extras": extras, "fitted": fitted, "about": about}
        return Fit(values, json.dumps([int(value) for value in common]).encode() if has_values else None)

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        if earlier.file is None:
            return earlier
        values = extended(json.loads(earlier.file), json.loads(fit.file or b"[]"), _MOST_VALUES)
        extras = earlier.values["extras"] | {"value": grown(earlier.values["extras"]["value"], len(values))}
        return Fit(earlier.values | {"extras": extras}, json.dumps(values).encode())

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        edges, find = np.array(field.fitted["edges"]), key_lookup(np.array(json.loads(file or b"[]"), np.float64))

        def encode(values: pa.Array) -> dict[str, Array]:
            numbers = as_floats(values)
            present = ~np.isnan(numbers)
            bins = (1 + np.searchsorted(edges, numbers)).astype(np.uint8) * present
            arrays = {"": standardised(numbers, field.fitted)[:, None], "bin": bins}
            return arrays | ({"value": find(numbers) * present} if file else {})

        return encode
