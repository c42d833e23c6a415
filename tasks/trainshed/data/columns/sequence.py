"""`sequence`: a list of categories or ids in each row. A list that is too long keeps its last items."""

import re
from typing import Annotated, Any

import pyarrow as pa
from pydantic import Field as Limits

from trainshed.data.columns.cleaning import NA_WORDS, SPACE, clean_texts
from trainshed.data.columns.column_type import Array, Encoder, Fit
from trainshed.data.columns.lookup import Indexed
from trainshed.data.columns.statistics import Quantiles, StatsTuple
from trainshed.data.columns.text_ops import ARROW
from trainshed.data.columns.values import AROUND_ITEMS, SEPARATORS, is_list, padded, present_items
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column

Length = Annotated[int, Limits(ge=1, le=2**16)]
_LONGEST_BY_DEFAULT = 256


def fitting_length(lengths: Quantiles) -> int:
    """Returns the length that holds 99 rows in 100."""
    return int(lengths.at(0.99).clip(1, _LONGEST_BY_DEFAULT))


def with_mask(fit: Fit) -> Fit:
    shape = fit.values["column"].shape
    about = f"{fit.values['about']}, up to {shape[0]} in a row"
    return Fit(fit.values | {"extras": {"mask": Column(shape, "uint8", "mask")}, "about": about}, fit.file)


class Sequence(Indexed):
    """A list of values."""

    max_length: Length | None = None
    separator: Annotated[str, Limits(min_length=1)] | None = None

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return values if is_list(values.type) else clean_texts(values, spelling, keeps_spaces=True).array

    def observe(self, values: pa.Array) -> Any:
        lengths, items = present_items(values, self.separator)
        breaks = re.escape(self.separator) if self.separator else SEPARATORS
        ends = rf"([{AROUND_ITEMS}]|{SPACE})"
        unwritable = rf"(?s).*({breaks}).*|({ends}|\[).*|.*({ends}|\.0)|True|TRUE|False|FALSE"
        is_odd = ARROW.matches(items.texts, unwritable) | ARROW.is_in(items.texts, NA_WORDS)
        odd = is_list(values.type) and is_odd.any()
        return StatsTuple((self.counted(items), Quantiles.of(lengths[lengths > 0]), int(odd)))

    def fit(self, statistics: Any) -> Fit:
        counts, lengths, odd = statistics.each
        fit = self.indexed(counts, "sequence", (self.max_length or fitting_length(lengths),), "values")
        # Some items would not survive being joined into one text, so `raw` must take a list.
        return with_mask(Fit(fit.values | {"fitted": {"as_list": bool(odd)}}, fit.file))

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        lookup = self.lookup(file)

        def encode(values: pa.Array) -> dict[str, Array]:
            lengths, items = present_items(values, self.separator)
            rows, mask = padded(lengths, lookup(items), field.column.shape[0] or 1, keep_last=True)
            return {"": rows, "mask": mask}

        return encode
