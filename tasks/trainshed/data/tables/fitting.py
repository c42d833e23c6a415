"""Fits each column's type to the training rows: tasks observe groups of parts, and then one task fits each column."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

from trainshed.data.columns.column_type import Array, BadValue, Fit
from trainshed.data.loader.sample_order import share
from trainshed.data.shards.earlier_model import EarlierModel
from trainshed.data.shards.placement import Placement
from trainshed.data.shards.prepared import MEAN, STD, write_array
from trainshed.data.shards.schema import LABEL, Field, Schema
from trainshed.data.tables.cells import HashedHoldout, read_column
from trainshed.data.tables.parts import TablePart
from trainshed.data.tables.roles import Roles, TypedColumn
from trainshed.data.tables.workspace import Workspace
from trainshed.errors import InputError
from trainshed.store import Location
from trainshed.store.records import StoredFile

# Fixed, so that sums are formed in the same order on any cluster.
_MOST_GROUPS = 256

IsKept = Callable[[TablePart, pa.Table, int], Array]


def hashed_holdout(work: Workspace, roles: Roles) -> HashedHoldout | None:
    """A number of rows is held out by position, and so is a share for a builder that takes `features`."""
    data = work.recipe.data
    by_hash = not data.validation and 0 < (data.holdout or 0) < 1 and (work.recipe.names_inputs or data.id)
    return HashedHoldout(data.holdout or 0, roles.id) if by_hash else None


def _kept_rows(work: Workspace, roles: Roles, parts: Sequence[TablePart]) -> IsKept:
    if hashed := hashed_holdout(work, roles):
        return lambda part, table, first: ~hashed.held(part, table)
    data = work.recipe.data
    placement = Placement.of(parts, 0 if data.validation else data.holdout or 0, True, work.piece_bytes)
    return lambda part, table, first: placement.is_kept(first, len(table))


def _observed(columns: Sequence[TypedColumn], is_kept: IsKept, group: Sequence[tuple[TablePart, int]]) -> list[Any]:
    sums: list[Any] = [None] * len(columns)
    for part, first in group:
        table = part.table()
        kept = np.flatnonzero(is_kept(part, table, first))
        for number, column in enumerate(columns):
            rows = None if column.type.sees_held_out or len(kept) == len(table) else kept
            with part.blaming(table, column.name):
                values = read_column(part, table, column)
            if rows is None or len(rows):
                with part.blaming(table, column.name, rows):
                    seen = column.type.observe(values if rows is None else values.take(rows))
                sums[number] = seen if sums[number] is None else sums[number] + seen
    return sums


def _carried_over(column: TypedColumn, fit: Fit, earlier: EarlierModel | None) -> Fit:
    field = earlier and earlier.field(column.name)
    if (
        not earlier
        or not field
        or field.type != fit.values["column"].type
        or field.key.startswith(LABEL) != column.key.startswith(LABEL)
    ):
        return fit
    values = {name: getattr(field, name) for name in ("column", "extras", "fitted", "unknown", "about")}
    carried = column.type.carried_over(fit, Fit(values, earlier.file_of(field)))
    now, first_size = carried.values["column"], field.column.first_size or field.column.size
    if now.size != first_size and not column.key.startswith(LABEL):
        return Fit(carried.values | {"column": replace(now, first_size=first_size)}, carried.file)
    return carried


def _fitted(
    column: TypedColumn,
    places: Sequence[tuple[Location, int, int]],
    folder: Location,
    origin: str,
    earlier: EarlierModel | None,
) -> Any:
    total = None
    for file, start, end in places:
        with file.open(start) as stream:
            if (seen := pickle.loads(stream.read(end - start))) is not None:
                total = seen if total is None else total + seen
    if total is None:
        raise InputError(f"data.holdout leaves no row of {origin} to train on. Lower it.")
    try:
        values, content = _carried_over(column, column.type.fit(total), earlier)
    except BadValue as error:
        raise InputError(f"{origin}: the column '{column.name}' {error.problem}.") from None
    stored = None if content is None else StoredFile.of(f"{column.key}.json", content)
    if stored and content is not None:
        (folder / stored.name).write(content)
    declared = column.typed.model_dump(mode="json")
    return Field(name=column.name, key=column.key, declared=declared, file=stored and stored.name, **values), stored


def fit_schema(
    work: Workspace,
    parts: Sequence[TablePart],
    roles: Roles,
    spellings: dict[str, str],
    folder: Location,
    earlier: EarlierModel | None,
) -> tuple[Schema, list[StoredFile]]:
    """Writes the vocabularies into `folder`, and returns them with the schema."""
    columns, scratch, is_kept, origin = (
        roles.columns,
        work.scratch,
        _kept_rows(work, roles, parts),
        parts[0].origin.name,
    )
    placed = list(zip(parts, accumulate((part.rows for part in parts), initial=0), strict=False))
    count = min(len(parts), _MOST_GROUPS)
    groups = [(number, [placed[n] for n in share(len(parts), number, count)]) for number in range(count)]

    def observe(item: tuple[int, Any]) -> tuple[Location, list[int]]:
        blocks = [cloudpickle.dumps(seen) for seen in _observed(columns, is_kept, item[1])]
        (file := scratch / f"observed-{item[0]}").write(b"".join(blocks))
        return file, list(accumulate(map(len, blocks), initial=0))

    observed = work.map(observe, groups)
    tasks = [(each, [(file, ends[n], ends[n + 1]) for file, ends in observed]) for n, each in enumerate(columns)]
    fitted = work.map(lambda task: _fitted(task[0], task[1], folder, origin, earlier), tasks)
    fields: dict[str, Field] = {field.key: field for field, _ in fitted}
    schema = Schema(
        source="table",
        inputs=tuple(fields[each.key] for each in roles.inputs),
        labels=tuple(fields[each.key] for each in roles.labels),
        weight=fields[roles.weight.key] if roles.weight else None,
        id=roles.id,
        model_takes="dict" if work.recipe.names_inputs else "packed",
        left_out=roles.left_out,
        inferred=roles.inferred,
        spellings=spellings,
        reads_other_files=any(each.type.reads_other_files(fields[each.key]) for each in columns),
    )
    files = [stored for _, stored in fitted if stored]
    return schema, files + (_packed_scaling(schema, folder) if schema.model_takes == "packed" else [])


def _packed_scaling(schema: Schema, folder: Location) -> list[StoredFile]:
    dtype = "float64" if any(each.column.dtype == "float64" for each in schema.inputs) else "float32"

    def joined(name: str, neutral: float) -> Array:
        blocks = (each.fitted.get(name, [neutral] * len(each.fitted.get("values", ()))) for each in schema.inputs)
        return np.concatenate(list(map(np.ravel, blocks)))

    return [write_array(folder / MEAN, joined("mean", 0), dtype), write_array(folder / STD, joined("std", 1), dtype)]
