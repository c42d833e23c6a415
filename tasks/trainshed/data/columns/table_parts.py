"""The first pass over a Parquet table: checks its feature and label columns, and converts them to plain types."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.config.recipe import Data
from trainshed.config.settings import suggestion
from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.parquet import open_parquet
from trainshed.data.shards.arrow_io import Part, tensor_column, write_table
from trainshed.data.shards.prepared import Field
from trainshed.errors import InputError
from trainshed.store import Location

MOST_CATEGORIES = 1000


@dataclass(frozen=True)
class TablePart(Part):
    """A part (a scratch file of the first pass) of a table.

    Its columns are `SampleID`, `label` and one for each field, named by the field's position.
    """

    source: str
    fields: tuple[Field, ...]
    labels: tuple[str | float, ...]
    """The distinct labels, up to the first 10,000."""
    has_fractions: bool


@dataclass(frozen=True)
class TablePiece:
    """A piece (a slice of the input that one Spark task reads) of a table: one Parquet row group.

    `label` is None when the rows are read without labels.
    """

    file: InputFile
    number: int
    first_row: int
    features: tuple[str, ...]
    label: str | None
    id: str | None

    def write_parts(self, stem: Location, part_bytes: int, scratch: Path) -> list[TablePart]:
        parts: list[TablePart] = []
        first = self.first_row
        with open_parquet(self.file, scratch) as parquet:
            group = parquet.metadata.row_group(self.number)
            rows = max(1, min(part_bytes * group.num_rows // max(group.total_byte_size, 1), part_bytes // 64))
            names = [name for name in dict.fromkeys((*self.features, self.label, self.id)) if name]
            for batch in parquet.iter_batches(rows, [self.number], names, use_threads=False):
                parts.append(self._write(batch, first, Location(f"{stem}-{len(parts)}.arrow")))
                first += len(batch)
        return parts

    def _write(self, batch: pa.RecordBatch, first: int, location: Location) -> TablePart:
        columns = {str(n): self._plain(batch, name, first) for n, name in enumerate(self.features)}
        fields = tuple(self._field(name, column) for name, column in zip(self.features, columns.values(), strict=True))
        label = self._label(batch, first)
        if self.id:
            ids = self._without_nulls(batch[self.id], self.id, first).cast(pa.string())
        else:
            ids = pa.array([f"{self.file.name}:{row}" for row in range(first, first + len(batch))])
        size = write_table(pa.table({"SampleID": ids, "label": label, **columns}), location).size
        fractions = pa.types.is_floating(label.type) and pc.any(pc.not_equal(pc.floor(label), label)).as_py()
        distinct = tuple(label.unique()[: 10 * MOST_CATEGORIES].to_pylist())
        return TablePart(location.uri, len(batch), size, self.file.uri, fields, distinct, fractions)

    def _column_error(self, name: str, row: int, problem: str) -> InputError:
        return InputError(f"{self.file.uri}, row {row}: the column '{name}' {problem}.")

    def _without_nulls(self, column: pa.Array, name: str, first: int) -> pa.Array:
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        if column.null_count:
            row = first + column.is_null().index(True).as_py()
            raise self._column_error(name, row, "is empty. Fill it in, or remove the row")
        return column

    def _label(self, batch: pa.RecordBatch, first: int) -> pa.Array:
        if self.label is None:
            return pa.array(np.zeros(len(batch)))
        column = self._without_nulls(batch[self.label], self.label, first)
        if _is_text(column.type) or pa.types.is_boolean(column.type):
            return column.cast(pa.string())
        if self._plain(batch, self.label, first).type.list_size != 1 or not _is_number(column.type):
            raise self._column_error(
                self.label, first, "holds lists, and a label is one value. Choose another data.label"
            )
        return column.cast(pa.float64(), safe=False)

    def _plain(self, batch: pa.RecordBatch, name: str, first: int) -> pa.Array:
        """Returns a column as strings, or as float32 lists of one length."""
        column, width = self._without_nulls(batch[name], name, first), 1
        if _is_text(column.type):
            return pc.utf8_normalize(column.cast(pa.string()), "NFC")
        if pa.types.is_struct(column.type) and {"type", "values"} <= set(column.type.names):
            if (sparse := column.field("type").index(0).as_py()) >= 0:
                raise self._column_error(name, first + sparse, "is a sparse MLlib vector. Use vector_to_array on it")
            column = column.field("values")
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type) or _is_fixed_list(column.type):
            lengths = pc.list_value_length(column).to_numpy()
            width = int(lengths[0])
            for row in np.flatnonzero((lengths != width) | (lengths == 0))[:1].tolist():
                raise self._column_error(
                    name, first + row, f"has {lengths[row]} values. Give all rows as many, at least one"
                )
            column = column.flatten()
        if not _is_number(column.type):
            raise self._column_error(
                name, first, f"has the type {column.type}. Convert it, or leave it out of data.features"
            )
        values = column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False).reshape(-1, width)
        for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1].tolist():
            raise self._column_error(name, first + row, "is empty, NaN or too large. Fill it in, or remove the row")
        return tensor_column(values)

    def _field(self, name: str, column: pa.Array) -> Field:
        if not _is_text(column.type):
            return Field(name=name, width=column.type.list_size)
        return Field(name=name, categories=tuple(column.unique()[: MOST_CATEGORIES + 1].to_pylist()))


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def _is_fixed_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_fixed_size_list(kind))


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def table_pieces(
    file: InputFile, data: Data, scratch: Path, features: Sequence[str] | None, labelled: bool = True
) -> list[TablePiece]:
    """Returns a piece for each non-empty row group. `features` defaults to every column but the label and the id."""
    with open_parquet(file, scratch) as parquet:
        names = parquet.schema_arrow.names
        rows = [parquet.metadata.row_group(number).num_rows for number in range(parquet.num_row_groups)]

    def find(name: str) -> str | None:
        alike = [found for found in names if found.strip().casefold() == name.strip().casefold()]
        return name if name in names else alike[0] if len(alike) == 1 else None

    def require(key: str, name: str) -> str:
        if found := find(name):
            return found
        raise InputError(f"{key}: {file.uri} has no column '{name}'. {suggestion(name, names)}")

    stated_id = data.table.columns.get("id")
    identifier = require("data.table.columns.id", stated_id) if stated_id else find("id")
    label = require("data.label", data.label or "") if labelled else None
    # pandas stores its index under such a name.
    others = [name for name in names if name not in (label, identifier) and not name.startswith("__index_level_")]
    chosen = tuple(require("data.features", name) for name in features or others)
    if not chosen:
        raise InputError(f"{file.uri} has no column beside its label. Add the features.")
    return [TablePiece(file, n, sum(rows[:n]), chosen, label, identifier) for n in range(len(rows)) if rows[n]]
