"""Turns a part's rows into the columns of a shard, with the fitted types."""

import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainshed.data.columns.column_type import Array, Encoder
from trainshed.data.columns.values import decoded
from trainshed.data.labels.kind import LabelType
from trainshed.data.shards.arrow_io import file_column, tensor_column
from trainshed.data.shards.schema import KEPT, SAMPLE_ID, SIDE, SOURCE, Field, Schema
from trainshed.data.tables.cells import read_column, row_ids
from trainshed.data.tables.parts import SOURCE_CELL, TablePart
from trainshed.data.tables.roles import Roles, TypedColumn
from trainshed.store import Location

_ID_BYTES = 24
_ENCODERS: dict[str, dict[str, Encoder]] = {}
"""Caches the newest encoding's encoders. Spark's tasks share their process, and a large vocabulary is slow to load."""


@dataclass(frozen=True)
class Encoding:
    """Converts a table's rows to a shard's columns. Labels that `roles` lacks, as in a prediction, become zeros."""

    schema: Schema
    roles: Roles
    folder: Location
    """Where the vocabularies are."""
    scratch: Callable[[], Path]
    kept: Mapping[str, pa.DataType] = field(default_factory=dict)
    """The columns that are copied as they are: for a prediction's output, or to slice the scores by."""
    token: str = field(default_factory=secrets.token_hex)

    def load_encoders(self) -> dict[str, Encoder]:
        types = {column.key: column.type for column in self.roles.columns}
        return {
            each.key: types[each.key].encoder(each, (self.folder / each.file).read() if each.file else None)
            for each in self.schema.fields
            if each.key in types
        }

    def _encoders(self) -> dict[str, Encoder]:
        if self.token not in _ENCODERS:
            _ENCODERS.clear()
            _ENCODERS[self.token] = self.load_encoders()
        return _ENCODERS[self.token]

    @cached_property
    def _fields(self) -> dict[str, Field]:
        return {each.key: each for each in self.schema.fields}

    def column_arrays(self, part: TablePart, table: pa.Table, column: TypedColumn, encode: Encoder) -> dict[str, Array]:
        """Returns one encoded column and its extras, by key."""
        with part.blaming(table, column.name):
            encoded = encode(read_column(part, table, column))
        return {self._fields[column.key].key_of(extra): array for extra, array in encoded.items()}

    def arrays(self, part: TablePart, table: pa.Table, encoders: dict[str, Encoder]) -> dict[str, Array]:
        """Returns all the encoded columns."""
        found = {each.name: self.column_arrays(part, table, each, encoders[each.key]) for each in self.roles.columns}
        for label in self.roles.labels:
            if isinstance(label.type, LabelType) and (partner := self.schema.partner):
                with part.blaming(table, label.name):
                    label.type.check(self._fields[label.key], found[label.name], found[partner.name])
                found[label.name].pop(SOURCE, None)
        return {key: array for arrays in found.values() for key, array in arrays.items()}

    def finish(self, part: TablePart) -> pa.Table:
        """Returns a part's rows as a shard holds them."""
        table, fields = part.whole(part.table(), self.scratch()), self._fields
        arrays = self.arrays(part, table, self._encoders())
        columns = {SAMPLE_ID: row_ids(part, table, self.roles.id)}
        for key, stored in self.schema.stored_columns.items():
            if key in fields and fields[key].encoded:
                columns[key] = file_column(arrays[key])
                continue
            rows = arrays[key] if key in arrays else np.zeros((len(table), *filter(None, stored.shape)))
            rows = rows.astype(stored.dtype, copy=False)
            columns[key] = tensor_column(rows) if stored.shape else pa.array(rows)
        if SOURCE in arrays:
            columns[SOURCE] = pa.array(arrays[SOURCE], pa.string())
        for name, kind in self.kept.items():
            source = SOURCE_CELL + name
            cells = table[source].combine_chunks() if source in table.schema.names else part.column(table, name)
            columns[KEPT + name] = decoded(cells).cast(kind)
        return pa.table(columns | ({SIDE: table[SIDE]} if SIDE in table.schema.names else {}))

    @property
    def row_bytes(self) -> int:
        """What a row takes in a shard, unless it holds an image's file."""
        stored = self.schema.stored_columns.values()
        return _ID_BYTES + sum(math.prod(filter(None, c.shape)) * np.dtype(c.dtype).itemsize for c in stored)
