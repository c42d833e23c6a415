"""What the labels with named classes share: how the names are found, ordered and looked up."""

import numpy as np
import pyarrow as pa

from trainshed.data.columns.cleaning import respelt
from trainshed.data.columns.column_type import Array, BadValue, ColumnType
from trainshed.data.columns.lookup import UNKNOWN, Lookup, value_lookup
from trainshed.data.columns.statistics import Counts
from trainshed.data.columns.text_ops import ARROW
from trainshed.data.columns.values import (
    Texts,
)
from trainshed.data.shards.schema import Field, Spelling

MOST_CLASSES = 100_000
_DTYPES = {"bool": "true|false", "int64": r"0|-?[1-9]\d{0,17}", "float64": r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?"}


def _keys(texts: pa.Array) -> pa.Array:
    """Returns what tells classes apart: `True` and `true` are one."""
    return respelt(ARROW, texts, Spelling())


class Named(ColumnType):
    """A label with named classes. Held-out rows count too, or a rare class among them would fail the run."""

    sees_held_out = True

    as_text: bool = False
    """Whether the file's own type for the label is text, so that "1" is no number."""

    def names_of(self, counts: Counts) -> tuple[tuple[str, ...], str]:
        """Returns the classes in sorted order, and the type in which a prediction gives them."""
        written = counts.commonest()["value"].combine_chunks()
        if not 0 < len(written) <= MOST_CLASSES:
            raise BadValue(0, f"has {len(written):,} classes, and a label takes 1 to {MOST_CLASSES:,}. Check it")
        keys = _keys(written)
        found = next((dtype for dtype, pattern in _DTYPES.items() if ARROW.matches(keys, pattern).all()), "string")
        dtype = "string" if self.as_text else found
        # Each class is named by its commonest spelling.
        spelt = written if dtype == "string" else keys
        names = dict(zip(keys.to_pylist()[::-1], spelt.to_pylist()[::-1], strict=True))
        by_value = ARROW.matches(keys, r"-?\d+(\.\d+)?(e[-+]?\d+)?").all()
        return tuple(sorted(names.values(), key=lambda name: (float(name) if by_value else 0, name))), dtype

    def lookup(self, field: Field) -> Lookup:
        find = value_lookup(_keys(pa.array(field.column.names or (), pa.string())).to_pylist())
        return lambda column: find(Texts(_keys(column.texts), column.indices))


def refuse_new_classes(rows: Array, column: Texts, indices: Array) -> None:
    if (indices == UNKNOWN).any():
        item = np.argmax(indices == UNKNOWN)
        problem = f"has the class '{column.texts[column.indices[item]]}', which the training data lacks"
        raise BadValue(int(rows[item]), f"{problem}. Spell it as there, or remove its rows")
