"""`number`: standardised, with its bin and, for whole numbers that may be ids, its own index."""

import json
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field as Limits

from trainshed.data.columns.column_type import Array, ColumnType, Encoder, Fit
from trainshed.data.columns.lookup import FIRST, grown, key_lookup
from trainshed.data.columns.parsing import as_numbers
from trainshed.data.columns.statistics import Counts, Extremes, Moments, Quantiles, StatsTuple, standardised
from trainshed.data.columns.values import as_floats
from trainshed.data.shards.earlier_model import extended
from trainshed.data.shards.packing import too_fine_for_float32
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column

_MOST_VALUES = 100_000
_COMMON = 5


def edges_of(field: Field) -> tuple[float, ...]:
    """Returns a column's extremes and the edges of its bins, standardised and in order."""
    points = np.unique([*field.fitted["edges"], *field.fitted.get("range", ())])
    return tuple(standardised(points, field.fitted).tolist())


class Number(ColumnType):
    """A number. An infinite one counts as the largest or the smallest of the training rows."""

    reads = "numbers"

    bins: Annotated[int, Limits(ge=2, le=255)] = 32

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return as_numbers(values, spelling)

    def observe(self, values: pa.Array) -> Any:
        numbers = as_floats(values)
        present = numbers[np.isfinite(numbers)]
        fractions = np.count_nonzero(present != np.round(present))
        distinct, counts = np.unique(present[: 0 if fractions else None], return_counts=True)
        whole = Counts.of(pa.array(distinct), counts, 4 * _MOST_VALUES)
        sizes = (Moments.of(present), Quantiles.of(present), Extremes.of(present))
        return StatsTuple((*sizes, whole, fractions, int(np.isnan(numbers).sum())))

    def fit(self, statistics: Any) -> Fit:
        moments, quantiles, extremes, whole, fractions, missing = statistics.each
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
        # Beyond 2**24, float32 takes a whole number for its neighbour.
        is_fine = max(map(abs, extremes.range)) >= (1e38 if fractions else 2**24)
        dtype = "float64" if is_fine or too_fine_for_float32(moments.mean, moments.std) else "float32"
        fitted = moments.scaling | {"edges": edges.tolist(), "range": extremes.range, "dtype": dtype}
        values = {"column": Column((1,), "float32", "number"), "extras": extras, "fitted": fitted, "about": about}
        return Fit(values, json.dumps([int(value) for value in common]).encode() if has_values else None)

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        if earlier.file is None:
            return earlier
        values = extended(json.loads(earlier.file), json.loads(fit.file or b"[]"), _MOST_VALUES)
        extras = earlier.values["extras"] | {"value": grown(earlier.values["extras"]["value"], len(values))}
        return Fit(earlier.values | {"extras": extras}, json.dumps(values).encode())

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        # Rounded to the type in which `raw` takes them, so that a number has the same bin whichever way it comes.
        dtype, (low, high) = field.fitted.get("dtype", "float64"), field.fitted.get("range", (np.nan, np.nan))
        edges, find = np.array(field.fitted["edges"], dtype), key_lookup(np.array(json.loads(file or b"[]"), dtype))

        def encode(values: pa.Array) -> dict[str, Array]:
            with np.errstate(over="ignore"):
                numbers = as_floats(values).astype(dtype)
            numbers = np.where(np.isinf(numbers), np.where(numbers > 0, high, low).astype(dtype), numbers)
            present = ~np.isnan(numbers)
            bins = (1 + np.searchsorted(edges, numbers)).astype(np.uint8) * present
            arrays = {"": standardised(numbers, field.fitted)[:, None], "bin": bins}
            return arrays | ({"value": find(numbers) * present} if file else {})

        return encode
