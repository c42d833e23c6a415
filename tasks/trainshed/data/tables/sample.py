"""Draws the rows from which the columns' types are inferred."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.columns.values import as_texts, decoded, is_list
from trainshed.data.loader.sample_order import share
from trainshed.data.readers.rows import united
from trainshed.data.shards.permutation import permute
from trainshed.data.tables.parts import TablePart
from trainshed.data.tables.workspace import Workspace

_PARTS, _ROWS, _BYTES = 32, 200_000, 2**25
_EXCEPTIONS = 100


def column_names(parts: Sequence[TablePart]) -> list[str]:
    """Returns the columns that any part has, in the order in which they first occur."""
    return list(dict.fromkeys(united(dict.fromkeys(tuple(part.schema.names) for part in parts)).values()))


def _joined(chunks: Sequence[pa.Array]) -> pa.Array:
    """Joins a column's cells from several files, which may differ in its type."""
    if any(is_list(chunk.type) for chunk in chunks):
        chunks = [chunk for chunk in chunks if is_list(chunk.type)]
    with suppress(pa.ArrowException):
        tables = [pa.table({"": chunk}) for chunk in chunks]
        return pa.concat_tables(tables, promote_options="permissive")[""].combine_chunks()
    if pa.types.is_nested(chunks[0].type):
        return chunks[0]
    texts = [as_texts(chunk) for chunk in chunks if not pa.types.is_nested(chunk.type)]
    return pa.concat_arrays([each.texts.take(pa.array(each.indices, mask=each.indices < 0)) for each in texts])


def _is_constant(values: pa.Array) -> bool:
    return values.null_count == len(values) or (not pa.types.is_nested(values.type) and len(values.unique()) == 1)


def sample_columns(work: Workspace, parts: Sequence[TablePart], names: Sequence[str]) -> dict[str, pa.Array]:
    """Returns some cells of each column. One that is constant among them is constant in all the rows."""
    count = min(len(parts), _PARTS)
    chosen = [parts[share(len(parts), number, count).start] for number in range(count)]
    size, rows = sum(part.size for part in chosen), sum(part.rows for part in chosen)
    fraction = min(1.0, _BYTES / size, _ROWS / rows)

    def drawn(part: TablePart) -> list[pa.Array]:
        table = part.table()
        some = np.sort(permute(np.arange(max(1, int(fraction * part.rows))), part.rows, 0))
        return [decoded(part.column(table, name).take(some)) for name in names]

    columns = dict(zip(names, map(_joined, zip(*work.map(drawn, chosen), strict=True)), strict=True))
    constant = {name: values[0].as_py() for name, values in columns.items() if _is_constant(values)}
    if not constant or (fraction == 1 and count == len(parts)):
        return columns

    def exceptions(part: TablePart) -> list[pa.Array]:
        table = part.table()
        return [_other_than(usual, decoded(part.column(table, name))) for name, usual in constant.items()]

    for name, found in zip(constant, zip(*work.map(exceptions, parts), strict=True), strict=True):
        columns[name] = _joined([columns[name], *[each for each in found if len(each)][:_PARTS]])
    return columns


def _other_than(usual: object, values: pa.Array) -> pa.Array:
    others = values.is_valid()
    with suppress(pa.ArrowException):
        others = others if usual is None else pc.not_equal(values, usual).fill_null(True)
    return values.take(np.flatnonzero(others)[:_EXCEPTIONS])
