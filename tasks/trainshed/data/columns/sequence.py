"""`sequence`: a list of categories or ids in each row. A list that is too long keeps its last items."""

from typing import Annotated, Any

import pyarrow as pa
from pydantic import Field as Limits

from trainshed.data.columns.column_type import Array, Encoder, Fit
from trainshed.data.columns.lookup import Indexed
from trainshed.data.columns.statistics import Quantiles, StatsTuple
from trainshed.data.columns.values import padded, present_items
from trainshed.data.shards.schema import Field
from trainshed.spec import Column

Length = Annotated[int, Limits(ge=1, le=2**16)]
_LONGEST_BY_DEFAULT = 256


def fitting_length(lengths: Quantiles) -> int:
    """Enough for 99 rows in 100."""
    return int(lengths.at(0.99).clip(1, _LONGEST_BY_DEFAULT))


def with_mask(fit: Fit) -> Fit:
    shape = fit.values["column"].shape
    about = f"{fit.values['about']}, up to {shape[0]} in a row"
    return Fit(fit.values | {"extras": {"mask": Column(shape, "uint8", "mask")}, "about": about}, fit.file)


class Sequence(Indexed):
    max_length: Length | None = None
    separator: Annotated[str, Limits(min_length=1)] | None = None

    def observe(self, values: pa.Array) -> Any:
        lengths, items = present_items(values, self.separator)
        return StatsTuple((self.counted(items), Quantiles.of(lengths[lengths > 0])))

    def fit(self, statistics: Any) -> Fit:
        counts, lengths = statistics.each
        return with_mask(self.indexed(counts, "sequence", (self.max_length or fitting_length(lengths),), "values"))

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup = self.lookup(file)

        def encode(values: pa.Array) -> dict[str, Array]:
            lengths, items = present_items(values, self.separator)
            rows, mask = padded(lengths, lookup(items), field.column.shape[0] or 1, keep_last=True)
            return {"": rows, "mask": mask}

        return encode
