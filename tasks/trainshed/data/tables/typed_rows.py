"""Gives a split's parts one schema, with numbers and dates as such, for the DataFrame that `data.prepare` gets."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainshed.data.columns.cleaning import clean_texts
from trainshed.data.columns.parsing import as_numbers, as_times
from trainshed.data.columns.values import decoded, is_list, is_text, value_type
from trainshed.data.readers.rows import Names, united
from trainshed.data.shards.schema import SourceColumn, Spelling
from trainshed.data.tables.file_spellings import FileSpellings
from trainshed.data.tables.parts import PartsBySplit, TablePart
from trainshed.data.tables.sample import column_names, sample_columns
from trainshed.data.tables.type_inference import spelt_as
from trainshed.data.tables.workspace import Workspace

_TYPES = {"string": pa.string(), "bool": pa.bool_(), "int64": pa.int64(), "float64": pa.float64()}
_TYPES["timestamp"] = pa.timestamp("us", "UTC")
_KINDS = {"int64": "numbers", "float64": "numbers", "timestamp": "dates"}

SourceColumns = dict[str, SourceColumn]


def _inferred(work: Workspace, parts: Sequence[TablePart], known: SourceColumns) -> SourceColumns:
    untyped, light = [part for part in parts if not part.origin.has_types], _light(work)
    names = [name for name in column_names(untyped) if not Names(known).find(name)]
    columns, labels = SourceColumns(), Names(work.plan.labels)
    for name, values in (sample_columns(work, untyped, names) if names else {}).items():
        if is_text(values.type):
            column = clean_texts(values, light)
            texts = column.texts.filter(column.counts > 0)
            spelt = spelt_as(name, column, light) if len(texts) else None
            kind = "bool" if len(texts) and set(texts[:3].to_pylist()) <= {"true", "false"} else "string"
            kind = {"numbers": "int64", "dates": "timestamp"}[spelt[0]] if spelt else kind
            commonest = column.texts.take(np.argsort(-column.counts, kind="stable")[: min(2, len(texts))])
            columns[name] = SourceColumn(type=kind, examples=commonest.to_pylist() if labels.find(name) else ())
    return columns


def _light(work: Workspace) -> Spelling:
    """The function gets words such as NA as they are."""
    return Spelling(cleaning="light", missing=work.plan.csv.missing)


def source_columns(
    work: Workspace, parts: PartsBySplit, trained: SourceColumns | None, labelled: bool
) -> tuple[PartsBySplit, SourceColumns]:
    """Settles the type and spelling of each column of text: as they were in training, or else by the first split."""
    trained = trained or {}
    columns = _inferred(work, next(iter(parts.values())), trained) | trained
    kinds = {name: _KINDS[each.type] for name, each in columns.items() if each.type in _KINDS}
    files, known = FileSpellings(work, parts, kinds), {name: each.spelling for name, each in columns.items()}
    parts, spellings = (files.for_a_model(known), known) if trained and not labelled else files.for_training(known)
    settled = {}
    for name, each in columns.items():
        spelling = each.spelling if name in trained else spellings.get(name, each.spelling)
        spelling = spelling.model_copy(update={"cleaning": "light", "missing": work.plan.csv.missing})
        is_float = each.type == "int64" and not files.are_whole(name)
        settled[name] = each.model_copy(update={"type": "float64" if is_float else each.type, "spelling": spelling})
    return parts, settled


def common_schema(parts: Sequence[TablePart], stated: Mapping[str, SourceColumn]) -> pa.Schema:
    schemas = list(dict.fromkeys(part.nested_schema for part in parts))
    names, known, types = united(schema.names for schema in schemas), Names(stated), dict[str, pa.DataType]()
    for each in (each for schema in schemas for each in schema):
        name, found = names[each.name], value_type(each)
        if own := known.find(name):
            found = _TYPES[stated[own].type] if is_text(found) or pa.types.is_null(found) else found
        types[name] = wider(types.get(name, found), found)
    return pa.schema({name: _for_spark(kind) for name, kind in types.items()})


def wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Returns a type that holds the values of both."""
    if is_list(first) != is_list(second) and pa.null() not in (first, second):
        return first if is_list(first) else second
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": kind}) for kind in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return pa.string()


def _for_spark(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_unsigned_integer(kind):
        return pa.int64()
    return pa.string() if pa.types.is_null(kind) else pa.float32() if pa.types.is_float16(kind) else kind


def as_typed(part: TablePart, schema: pa.Schema, stated: Mapping[str, SourceColumn], scratch: Path) -> pa.Table:
    """Returns a part's rows with the columns of `schema`."""
    table, columns, known = part.whole(part.nested(), scratch), {}, Names(stated)
    present = Names(table.column_names)
    for each in schema:
        found, own = present.find(each.name), known.find(each.name)
        values = table[found].combine_chunks() if found else pa.nulls(len(table))
        if own and is_text(value_type(values)) and not part.origin.has_types:
            spelling = part.spelling_of(own, stated[own].spelling)
            with part.blaming(table, each.name):
                if stated[own].type != "string":
                    values = (as_times if stated[own].type == "timestamp" else as_numbers)(values, spelling)
                elif part.origin.format == "csv":
                    values = clean_texts(values, spelling).array
        if is_list(each.type) and not is_list(values.type) and values.null_count < len(values):
            values = pa.ListArray.from_arrays(range(len(values) + 1), decoded(values), mask=values.is_null())
        columns[each.name] = decoded(values)
    return pa.table(columns)
