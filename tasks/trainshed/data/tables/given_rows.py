"""Encodes rows that a Python caller holds in memory, by the steps that `predict` takes on Spark."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.config.recipe import Recipe
from trainshed.data.columns.column_type import Array
from trainshed.data.columns.values import is_text
from trainshed.data.shards.placement import SHARD_BYTES
from trainshed.data.shards.schema import SAMPLE_ID, Schema
from trainshed.data.tables.cells import row_ids
from trainshed.data.tables.encoding import Encoding
from trainshed.data.tables.parts import Origin, TablePart, flattened
from trainshed.data.tables.roles import Roles, TypedColumn
from trainshed.data.tables.steps import as_trained
from trainshed.data.tables.workspace import Workspace
from trainshed.errors import InputError
from trainshed.store import Location


@dataclass(frozen=True)
class GivenRows(TablePart):
    given: pa.Table = None

    @classmethod
    def of(cls, rows: Any, missing: Sequence[str] = ()) -> "GivenRows":
        """Takes dicts or a pandas DataFrame. `missing` are texts that stand for no value."""
        if is_frame := hasattr(rows, "iloc"):
            cells = {name: rows.iloc[:, number].tolist() for number, name in enumerate(rows.columns)}
        elif isinstance(rows, Sequence) and not isinstance(rows, str) and all(isinstance(r, Mapping) for r in rows):
            cells = {name: [row.get(name) for row in rows] for name in {name: 0 for row in rows for name in row}}
        else:
            raise InputError(f"predict got a {type(rows).__name__}. Give it a list of dicts, or a pandas DataFrame.")
        table = pa.table({str(name): _column(values, missing) for name, values in cells.items()})
        # As in JSON lines, a dict may leave out what is missing.
        origin = Origin("The given data", "frame" if is_frame else "jsonl")
        return cls("", len(rows), 0, origin, table.schema, flattened(table).schema, given=table)

    def nested(self) -> pa.Table:
        return self.given.slice(self.start, self.rows)


def _column(cells: list[Any], missing: Sequence[str]) -> pa.Array:
    cells = [c.tolist() if isinstance(c, np.ndarray) else str(c) if isinstance(c, Path) else c for c in cells]
    try:
        values = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Cells of several types, as a file of text would hold them.
        absent = [cell is None or (isinstance(cell, float) and np.isnan(cell)) for cell in cells]
        values = pa.array(list(map(str, cells)), mask=np.array(absent))
    return pc.if_else(pc.is_in(values, pa.array(missing)), None, values) if missing and is_text(values.type) else values


class RowEncoder:
    """Holds a trained model's encoders. `folder` has its vocabularies."""

    def __init__(self, schema: Schema, recipe: Recipe, folder: Location) -> None:
        self._schema, self._folder = schema, folder
        scratch = Path(tempfile.gettempdir())
        self._work = Workspace(recipe, lambda f, items: list(map(f, items)), folder, lambda: scratch, SHARD_BYTES)
        roles = Roles([TypedColumn.trained("data.inputs", each) for each in schema.inputs])
        self._encoders = Encoding(schema, roles, folder).load_encoders()

    def batches(self, rows: GivenRows, size: int) -> list[dict[str, Array]]:
        """Returns batches as a shard would hold them."""
        ready = as_trained(self._work, {"test": [rows]}, self._schema, self._folder)
        stored, batches = self._schema.stored_columns, []
        for part in (each for some in ready.parts["test"] for each in some.slices(size)):
            table = part.table()
            arrays = ready.encoding.arrays(part, table, self._encoders).items()
            batch = {key: a if a.dtype == object else a.astype(stored[key].dtype, copy=False) for key, a in arrays}
            batches.append(batch | {SAMPLE_ID: np.asarray(row_ids(part, table, ready.encoding.roles.id))})
        return batches
