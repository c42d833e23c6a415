"""Reads a part's columns as their types want them, its rows' ids, and which of its rows are held out."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns.column_type import Array
from trainshed.data.columns.lookup import hashes
from trainshed.data.columns.values import as_texts, is_text, refuse_any, value_type
from trainshed.data.shards.permutation import mix
from trainshed.data.tables.parts import TablePart
from trainshed.data.tables.roles import TypedColumn
from trainshed.data.tables.spellings import converted
from trainshed.store import absolute_uri
from trainshed.store.location import scheme_of


def read_column(part: TablePart, table: pa.Table, column: TypedColumn) -> pa.Array:
    values = part.column(table, column.name)
    if spelling := part.spellings.get(column.name):
        return converted(values, str(column.type.reads), spelling)
    if column.type.reads == "paths" and is_text(value_type(values)):
        root = column.typed.options.get("root") or part.origin.folder or "."
        return pa.array([path and _below(root, path) for path in values.to_pylist()], pa.string())
    return values


def _below(root: str, path: str) -> str:
    is_absolute = path.startswith(("/", "file:")) or scheme_of(path)
    return absolute_uri(path if is_absolute else f"{root}/{path.replace(chr(92), '/').removeprefix('./')}")


def row_ids(part: TablePart, table: pa.Table, column: str | None) -> pa.Array:
    if column is None:
        numbers = pa.array(np.arange(part.first_row, part.first_row + len(table))).cast(pa.string())
        return pc.binary_join_element_wise(part.origin.id_prefix, numbers, ":")
    with part.blaming(table, column):
        texts, indices = as_texts(part.column(table, column))
        refuse_any(indices < 0, "is empty, and it is the rows' id. Fill it in, or name another column in data.id")
    return texts.take(indices)


@dataclass(frozen=True)
class HashedHoldout:
    """Holds a row out by a hash of its id, or else of its place in its file, so it keeps its side as data grows."""

    share: float
    id: str | None

    def held(self, part: TablePart, table: pa.Table) -> Array:
        if self.id:
            numbers = mix(hashes(row_ids(part, table, self.id)))
        else:
            numbers = mix(hashes([part.origin.place]), np.arange(part.first_row, part.first_row + len(table)))
        return np.asarray(numbers < np.uint64(self.share * 2**64))
