"""Encodes rows that a Python caller holds in memory, with the column types that prepare and `predict` use."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import gettempdir
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.config.data import Data
from trainshed.data.columns.column_type import Array
from trainshed.data.columns.values import is_number, is_text
from trainshed.data.readers.rows import by_column
from trainshed.data.shards.schema import SAMPLE_ID, Schema
from trainshed.data.tables.cells import row_ids
from trainshed.data.tables.encoding import Encoding
from trainshed.data.tables.parts import Origin, TablePart, flattened
from trainshed.data.tables.roles import Roles, TypedColumn, prediction_id, require_columns
from trainshed.errors import InputError
from trainshed.store import Location

_GIVEN = "The given data"
_REMEMBERED_TYPES, _MOST_REMEMBERED = ("number", "category", "id"), 20_000


@dataclass(frozen=True)
class GivenRows(TablePart):
    """Some of a caller's rows. `picked` holds their places among all."""

    given: pa.Table = None

    def nested(self) -> pa.Table:
        return self.given


def given_parts(rows: Any, claimed: Sequence[str], base64_images: bool = False) -> Iterator[GivenRows]:
    """Takes dicts or a pandas DataFrame, and groups the rows whose cells have the same types.

    A cell then never has to be converted because of its neighbours: 3.125 stays a number beside "1.234,5".
    """
    columns: dict[str, Any]
    if hasattr(rows, "iloc"):
        if rows.columns.has_duplicates:
            raise InputError(f"{_GIVEN} has the column '{rows.columns[rows.columns.duplicated()][0]}' twice. Drop one.")
        columns = {
            str(name): cells.tolist() if cells.dtype == object else pa.array(cells) for name, cells in rows.items()
        }
    elif isinstance(rows, Sequence) and not isinstance(rows, str) and all(isinstance(row, Mapping) for row in rows):
        columns = by_column([{str(name): cell for name, cell in row.items()} for row in rows], claimed)
    else:
        raise InputError(f"predict got a {type(rows).__name__}. Give it a list of dicts, or a pandas DataFrame.")
    # As in JSON lines, a dict may leave out what is missing.
    origin = Origin(_GIVEN, "jsonl" if isinstance(rows, Sequence) else "frame", base64_images=base64_images)
    columns = {name: list(map(_plain, cells)) if isinstance(cells, list) else cells for name, cells in columns.items()}
    mixed = [
        cells for cells in columns.values() if isinstance(cells, list) and len(set(map(type, cells)) - {NoneType}) > 1
    ]
    groups: dict[tuple[type, ...], list[int]] = {}
    for number in range(len(rows)):
        groups.setdefault(tuple(type(cells[number]) for cells in mixed), []).append(number)
    for numbers in groups.values():
        table = pa.table({name: _column(cells, numbers) for name, cells in columns.items()})
        schemas, places = (table.schema, flattened(table).schema), np.array(numbers)
        yield GivenRows("", len(numbers), 0, origin, *schemas, picked=places, claimed=frozenset(claimed), given=table)


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.ndarray | np.bool_ | np.number):
        cell = cell.tolist()
    is_absent = (isinstance(cell, float) and math.isnan(cell)) or type(cell).__name__ in ("NAType", "NaTType")
    return None if is_absent else str(cell) if isinstance(cell, Path) else cell


def _column(cells: Any, numbers: list[int]) -> pa.Array:
    if not isinstance(cells, list):
        return cells.take(numbers)
    some = [cells[number] for number in numbers]
    try:
        return pa.array(some, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Such as whole numbers beyond 64 bits, or lists whose items differ in type.
        return pa.array([None if cell is None else str(cell) for cell in some])


class RowEncoder:
    """Holds a trained model's encoders. `folder` has its vocabularies."""

    def __init__(self, schema: Schema, data: Data, folder: Location) -> None:
        self._encoding = Encoding(schema, Roles.trained(schema, data.csv.missing), folder, lambda: Path(gettempdir()))
        self._encoders, self._stated_id, self._stored = self._encoding.load_encoders(), data.id, schema.stored_columns
        self._cells: dict[tuple[Any, ...], dict[str, Array]] = {}

    def _arrays(self, part: GivenRows, table: pa.Table, column: TypedColumn) -> dict[str, Array]:
        arrays = self._encoding.column_arrays(part, table, column, self._encoders[column.key]).items()
        return {key: a if a.dtype == object else a.astype(self._stored[key].dtype, copy=False) for key, a in arrays}

    def _remembered(self, part: GivenRows, table: pa.Table, column: TypedColumn) -> dict[str, Array]:
        """Encodes a single cell, or recalls it. For one row, Arrow's calls cost more than the model does."""
        cells = part.column(table, column.name)
        if column.typed.type not in _REMEMBERED_TYPES or not (is_text(cells.type) or is_number(cells.type)):
            return self._arrays(part, table, column)
        if (arrays := self._cells.get(key := (column.key, cells.type, cells[0].as_py()))) is None:
            if len(self._cells) >= _MOST_REMEMBERED:
                self._cells.clear()
            arrays = self._cells[key] = self._arrays(part, table, column)
        return arrays

    def encoded(self, parts: Sequence[GivenRows]) -> dict[str, Array]:
        """Returns the rows of `given_parts`, in their order, as a shard would hold them."""
        roles = self._encoding.roles
        identifier = prediction_id(self._encoding.schema, self._stated_id, parts)
        require_columns({"given": [*parts]}, replace(roles, id=identifier))
        batches = []
        for part in parts:
            table, batch = part.table(), dict[str, Array]()
            for column in roles.columns:
                batch |= (self._remembered if part.rows == 1 else self._arrays)(part, table, column)
            batches.append(batch | {SAMPLE_ID: np.asarray(row_ids(part, table, identifier))})
        if len(parts) == 1:
            return batches[0]
        order = np.argsort(np.concatenate([part.numbers for part in parts]))
        return {key: np.concatenate([batch[key] for batch in batches])[order] for key in batches[0]}
