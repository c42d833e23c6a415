"""Fits each column's type to the training rows: tasks observe groups of parts, and then one task fits each column."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

import cloudpickle
import numpy as np

from trainshed.data.columns.column_type import BadValue, Fit
from trainshed.data.labels.kind import LabelType
from trainshed.data.loader.sample_order import share
from trainshed.data.shards.earlier_model import EarlierModel
from trainshed.data.shards.schema import LABEL, SIDE, TRAINED, Field, Schema, Spelling, input_name
from trainshed.data.tables.cells import read_column
from trainshed.data.tables.parts import TablePart
from trainshed.data.tables.roles import Roles, TypedColumn
from trainshed.data.tables.workspace import Workspace
from trainshed.errors import InputError
from trainshed.store import Location
from trainshed.store.records import StoredFile

# Fixed, so that sums are formed in the same order on any cluster.
_MOST_GROUPS = 256
_YEAR = 365.2425 * 86_400


def _observed(columns: Sequence[TypedColumn], group: Sequence[TablePart]) -> list[Any]:
    sums: list[Any] = [None] * len(columns)
    for part in group:
        table = part.table()
        kept = np.flatnonzero(table[SIDE].to_numpy() == TRAINED)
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
    carried = Fit(carried.values | {"spelling": fit.values.get("spelling", {})}, carried.file)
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
    try:
        values, content = _carried_over(column, column.type.fit(total), earlier)
    except BadValue as error:
        raise InputError(f"{origin}: the column '{column.name}' {error.problem}.") from None
    stored = None if content is None else StoredFile.of(f"{column.key}.json", content)
    if stored and content is not None:
        (folder / stored.name).write(content)
    declared, spelling = column.typed.model_dump(mode="json"), _spelling(column, values)
    values |= {"declared": declared, "file": stored and stored.name, "spelling": spelling}
    return Field(name=column.name, key=column.key, **values), stored


def _spelling(column: TypedColumn, fitted: dict[str, Any]) -> Spelling:
    spelling = column.spelling.model_copy(update=fitted.get("spelling", {}))
    if column.type.reads != "dates" or spelling.last_year:
        return spelling
    # Training wrote its years in full. One of two digits then lies within fifty years of those.
    now, middle = datetime.now(UTC).year, 1970 + int(fitted["fitted"]["mean"] // _YEAR)
    return spelling.model_copy(update={"last_year": min(max(middle + 50, now), now + 50)})


def _with_input_names(inputs: Sequence[Field], labels: Sequence[Field]) -> tuple[Field, ...]:
    """Gives each input, and so its extras, a name that no other has. Those that need no change go first."""
    taken, named = {label.name for label in labels}, {}
    for each in sorted(inputs, key=lambda each: ("/" in each.name, ":" in each.name)):
        name = input_name(each.name)
        while not taken.isdisjoint(own := {name, *(f"{name}:{extra}" for extra in each.extras)}):
            name += "_"
        taken |= own
        named[each.key] = each.model_copy(update={"input": name})
    return tuple(named[each.key] for each in inputs)


def fit_schema(
    work: Workspace, parts: Sequence[TablePart], roles: Roles, folder: Location, earlier: EarlierModel | None
) -> tuple[Schema, list[StoredFile]]:
    """Fits every column. Returns the schema, and the vocabularies that it has written into `folder`."""
    columns, scratch, origin = roles.columns, work.scratch, parts[0].origin.name
    count = min(len(parts), _MOST_GROUPS)
    groups = [(number, [parts[n] for n in share(len(parts), number, count)]) for number in range(count)]

    def observe(item: tuple[int, Any]) -> tuple[Location, list[int]]:
        blocks = [cloudpickle.dumps(seen) for seen in _observed(columns, item[1])]
        (file := scratch / f"observed-{item[0]}").write(b"".join(blocks))
        return file, list(accumulate(map(len, blocks), initial=0))

    observed = work.map(observe, groups)
    tasks = [(each, [(file, ends[n], ends[n + 1]) for file, ends in observed]) for n, each in enumerate(columns)]
    fitted = work.map(lambda task: _fitted(task[0], task[1], folder, origin, earlier), tasks)
    fields: dict[str, Field] = {field.key: field for field, _ in fitted}
    inputs = [fields[each.key] for each in roles.inputs]
    labels = tuple(
        each.type.beside(fields[each.key], inputs) if isinstance(each.type, LabelType) else fields[each.key]
        for each in roles.labels
    )
    schema = Schema(
        source=work.plan.kind,
        inputs=_with_input_names(inputs, labels),
        labels=labels,
        weight=fields[roles.weight.key] if roles.weight else None,
        id=roles.id,
        left_out=roles.left_out,
        inferred=roles.inferred,
        reads_other_files=any(each.type.reads_other_files(fields[each.key]) for each in columns),
    )
    return schema, [stored for _, stored in fitted if stored]
