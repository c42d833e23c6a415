"""Reads a part's columns as their types want them, and its rows' ids."""

import base64
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns.cleaning import clean_texts
from trainshed.data.columns.values import as_texts, decoded, is_text, refuse_any, value_type
from trainshed.data.shards.schema import Spelling
from trainshed.data.tables.parts import SOURCE_ID, TablePart
from trainshed.data.tables.roles import TypedColumn
from trainshed.store import absolute_uri
from trainshed.store.location import scheme_of


def read_column(part: TablePart, table: pa.Table, column: TypedColumn) -> pa.Array:
    """Returns a column's cells as its type has cleaned them."""
    values, spelling = part.column(table, column.name), part.spelling_of(column.name, column.spelling)
    if column.type.reads == "paths" and is_text(value_type(values)):
        root = column.typed.options.get("root") or part.origin.folder or "."
        paths = clean_texts(values, spelling, keeps_spaces=True).array.to_pylist()
        find = base64.b64decode if part.origin.base64_images else partial(_below, root)
        values = pa.array([path and find(path) for path in paths])
    if others := column.type.joined_with:
        cells = [values, *(part.column(table, name) for name in others)]
        values = pa.StructArray.from_arrays(cells, [column.name, *others])
    return column.type.cleaned(values, spelling)


def _below(root: str, path: str) -> str:
    is_absolute = path.startswith(("/", "file:")) or scheme_of(path)
    return absolute_uri(path if is_absolute else f"{root}/{path.replace(chr(92), '/').removeprefix('./')}")


def row_ids(part: TablePart, table: pa.Table, column: str | None) -> pa.Array:
    """Returns each row's `SampleID`: its cell in the id's column, or else its file and its number there."""
    if SOURCE_ID in table.schema.names:
        return decoded(table[SOURCE_ID].combine_chunks())
    if column is None:
        return pc.binary_join_element_wise(part.origin.id_prefix, pa.array(part.records(table)).cast(pa.string()), ":")
    with part.blaming(table, column):
        values = part.column(table, column)
        texts, indices = as_texts(values) if part.origin.has_types else clean_texts(values, Spelling(cleaning="light"))
        refuse_any(indices < 0, "is empty, and it is the rows' id. Fill it in, or name another column in data.id")
    ids = texts.take(indices)
    return pc.binary_join_element_wise(part.origin.key_prefix, ids, "") if part.origin.key_prefix else ids
