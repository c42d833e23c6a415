"""Keeps some rows as their file has them, beside their encoded columns, for the check of the served forms."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns.column_type import Array
from trainshed.data.columns.values import as_texts, decoded, is_text, value_type
from trainshed.data.shards.arrow_io import column_array, deserialize, write_table
from trainshed.data.shards.prepared import EXAMPLES, Prepared
from trainshed.data.shards.schema import KEPT
from trainshed.data.tables.cells import read_column
from trainshed.data.tables.encoding import Encoding
from trainshed.data.tables.parts import TablePart
from trainshed.data.tables.roles import TypedColumn
from trainshed.store import Location
from trainshed.store.records import StoredFile

_LOOKED_AT, _SPREAD, _MOST, _FORMS_OF_A_COLUMN = 5000, 24, 64, 8
_WITH_IMAGES = 8
_MOST_BYTES = 2**24


def _one_of_each_form(values: pa.Array) -> list[int]:
    """Returns rows that differ in how they write a cell, the rarest first: `-1.5`, `n/a`, and an empty one."""
    if not is_text(value_type(values)):
        return list(np.flatnonzero(values.is_null())[:1].tolist())
    column = as_texts(values)
    forms = pc.replace_substring_regex(pc.replace_substring_regex(column.texts, r"\d+", "0"), "[a-z]+", "a")
    _, rows, counts = np.unique(
        column.spread(np.asarray(forms.dictionary_encode().indices), -1), return_index=True, return_counts=True
    )
    return list(rows[np.argsort(counts)][:_FORMS_OF_A_COLUMN].tolist())


def _cells(part: TablePart, table: pa.Table, column: TypedColumn) -> pa.Array:
    if column.type.reads == "paths" and part.holds_text(column.name):
        paths = read_column(part, table, column).to_pylist()
        return pa.array([path and Location(path).read() for path in paths], pa.large_binary())
    # A file that spells a column otherwise than the training files do is not what the model is given later.
    own, trained = part.spelling_of(column.name, column.spelling), column.spelling
    is_respelt = (own.decimal, own.dates) != (trained.decimal, trained.dates)
    return decoded(read_column(part, table, column) if is_respelt else part.column(table, column.name))


def write_examples(encoding: Encoding, part: TablePart) -> StoredFile:
    """Picks rows from the start of a part. They are encoded among their neighbours, as they are for a shard."""
    inputs = encoding.roles.inputs
    has_images = any(each.type == "image" for each in encoding.schema.inputs)
    part = part.slice(0, _WITH_IMAGES if has_images else max(2, min(_LOOKED_AT, _MOST_BYTES // encoding.row_bytes)))
    table, encoded = part.table(), encoding.finish(part)
    by_column = [_one_of_each_form(part.column(table, each.name)) for each in inputs]
    unusual = [rows[rank] for rank in range(_FORMS_OF_A_COLUMN) for rows in by_column if rank < len(rows)]
    rows = np.sort(list(dict.fromkeys([*range(0, part.rows, -(-part.rows // _SPREAD)), *unusual]))[:_MOST])
    part = replace(part, picked=rows)
    table, encoded = part.whole(part.table(), encoding.scratch()), encoded.take(rows)
    columns = dict(zip(encoded.column_names, encoded.columns, strict=True))
    columns |= {KEPT + each.name: _cells(part, table, each) for each in inputs}
    return write_table(pa.table(columns), encoding.folder / EXAMPLES)


def read_examples(prepared: Prepared) -> tuple[pa.Table, dict[str, Array]] | None:
    """Returns the rows' cells by column name, and the rows as a stored batch. Plain text has no examples."""
    if all(file.name != EXAMPLES for file in prepared.manifest.files):
        return None
    table, schema = deserialize(prepared.read(EXAMPLES)), prepared.schema
    shapes = {key: () if key in schema.encoded_keys else each.shape for key, each in schema.stored_columns.items()}
    batch = {key: column_array(table, key, tuple(filter(None, shape))) for key, shape in shapes.items()}
    return pa.table({each.name: table[KEPT + each.name] for each in schema.inputs}), batch
