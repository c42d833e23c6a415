"""Gives a split's parts one schema, with numbers and dates as such, for the DataFrame that `data.prepare` gets."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from trainshed.data.columns.values import decoded, is_list, is_text, value_type
from trainshed.data.readers.rows import find_name
from trainshed.data.tables.file_spellings import gather_evidence, with_spellings
from trainshed.data.tables.parts import PartsBySplit, TablePart
from trainshed.data.tables.sample import column_names, sample_columns
from trainshed.data.tables.spellings import converted
from trainshed.data.tables.type_inference import spelt_as
from trainshed.data.tables.workspace import Workspace


def _text_types(work: Workspace, parts: Sequence[TablePart]) -> dict[str, str]:
    untyped = [part for part in parts if not part.origin.has_types]
    kinds = {}
    for name, values in (sample_columns(work, untyped, column_names(untyped)) if untyped else {}).items():
        if is_text(values.type) and values.null_count < len(values):
            if set(values.drop_null().unique()[:3].to_pylist()) <= {"true", "false"}:
                kinds[name] = "booleans"
            elif spelt := spelt_as(values):
                kinds[name] = spelt[0]
    return kinds


def with_common_types(work: Workspace, parts: PartsBySplit) -> tuple[PartsBySplit, dict[str, pa.Schema]]:
    """The first split decides which columns of text hold numbers or dates."""
    found = _text_types(work, next(iter(parts.values())))
    kinds = {name: kind for name, kind in found.items() if kind != "booleans"}
    evidence = gather_evidence(work, parts, kinds)
    types = dict.fromkeys(found, pa.bool_())
    for name, kind in kinds.items():
        whole = all(each[name].whole for each in evidence.values() if name in each)
        types[name] = pa.timestamp("us", "UTC") if kind == "dates" else pa.int64() if whole else pa.float64()
    parts = with_spellings(work, parts, kinds, evidence, {})
    return parts, {split: _common_schema(some, types) for split, some in parts.items()}


def _common_schema(parts: Sequence[TablePart], stated: dict[str, pa.DataType]) -> pa.Schema:
    types: dict[str, pa.DataType] = {}
    for schema in dict.fromkeys(part.nested_schema for part in parts):
        for each in schema:
            name = find_name(each.name, list(types)) or each.name
            types[name] = stated.get(find_name(name, list(stated)) or "") or _wider(types.get(name), value_type(each))
    return pa.schema({name: _for_spark(kind) for name, kind in types.items()})


def _wider(first: pa.DataType | None, second: pa.DataType) -> pa.DataType:
    if first is not None and is_list(first) != is_list(second) and pa.null() not in (first, second):
        return first if is_list(first) else second
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": kind}) for kind in (first or second, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return pa.string()


def _for_spark(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_unsigned_integer(kind):
        return pa.int64()
    return pa.string() if pa.types.is_null(kind) else pa.float32() if pa.types.is_float16(kind) else kind


def as_typed(part: TablePart, schema: pa.Schema) -> pa.Table:
    table, columns = part.nested(), {}
    for each in schema:
        found = find_name(each.name, table.column_names)
        values = table[found].combine_chunks() if found else pa.nulls(len(table))
        if spelt := find_name(each.name, list(part.spellings)):
            with part.blaming(table, each.name):
                values = converted(
                    values, "dates" if pa.types.is_timestamp(each.type) else "numbers", part.spellings[spelt]
                )
        if is_list(each.type) and not is_list(values.type) and values.null_count < len(values):
            values = pa.ListArray.from_arrays(range(len(values) + 1), decoded(values), mask=values.is_null())
        columns[each.name] = decoded(values)
    return pa.table(columns)
