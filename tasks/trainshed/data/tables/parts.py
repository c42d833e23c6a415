"""The first pass over a table: copies its rows into parts, scratch files that the later steps can read quickly."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainshed.data.columns.column_type import Array, BadValue
from trainshed.data.columns.values import is_mllib_vector, is_text
from trainshed.data.files.discovery import InputFile, partition_values
from trainshed.data.formats import Source
from trainshed.data.readers.csv.pieces import csv_pieces
from trainshed.data.readers.hdf5 import hdf5_pieces
from trainshed.data.readers.jsonl import jsonl_pieces
from trainshed.data.readers.orc import orc_pieces
from trainshed.data.readers.parquet import parquet_pieces
from trainshed.data.readers.rows import LINE, ReadOptions, RowPiece, find_name, grouped
from trainshed.data.readers.tfrecord import tfrecord_pieces
from trainshed.data.shards.arrow_io import Part, read_table, write_table
from trainshed.data.tables.workspace import Workspace
from trainshed.errors import InputError
from trainshed.store import Location

READERS: dict[str, Callable[[InputFile, ReadOptions, Path], list[RowPiece]]] = {
    "csv": csv_pieces,
    "jsonl": jsonl_pieces,
    "parquet": parquet_pieces,
    "orc": orc_pieces,
    "tfrecord": tfrecord_pieces,
    "hdf5": hdf5_pieces,
}


@dataclass(frozen=True)
class Origin:
    """The file, query or function that some rows came from."""

    name: str
    format: str
    id_prefix: str = "row"
    place: str = ""
    """What tells it from the split's other files, wherever the split lies."""
    folder: str | None = None
    """Where the paths in its rows start."""
    path_values: Mapping[str, str | None] = field(default_factory=dict)
    """The partition columns of its whole path, for when the recipe names one partition."""

    @property
    def has_types(self) -> bool:
        return self.format not in ("csv", "jsonl")

    @property
    def lists_columns(self) -> bool:
        return self.format not in ("jsonl", "tfrecord")


@dataclass(frozen=True)
class TablePart(Part):
    origin: Origin
    nested_schema: pa.Schema
    schema: pa.Schema
    """With struct fields as columns, by their dotted names."""
    first_row: int = 0
    """Within its origin."""
    start: int = 0
    """Within the scratch file, of which this may be a slice."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """How its origin spells each column of text that holds numbers or dates."""

    def nested(self) -> pa.Table:
        return read_table(Location(self.uri)).slice(self.start, self.rows)

    def table(self) -> pa.Table:
        return flattened(self.nested())

    def find(self, name: str) -> str | None:
        return find_name(name, self.schema.names)

    def has(self, name: str) -> bool:
        return bool(self.find(name) or find_name(name, list(self.origin.path_values)))

    def column(self, table: pa.Table, name: str) -> pa.Array:
        if found := self.find(name):
            return table[found].chunk(0) if table[found].num_chunks == 1 else table[found].combine_chunks()
        values = self.origin.path_values
        return _repeated(values.get(find_name(name, list(values)) or ""), len(table))

    def slices(self, most_rows: int) -> list["TablePart"]:
        return [
            replace(self, start=self.start + n, first_row=self.first_row + n, rows=min(most_rows, self.rows - n))
            for n in range(0, self.rows, most_rows)
        ]

    @contextmanager
    def blaming(self, table: pa.Table, name: str, rows: Array | None = None) -> Iterator[None]:
        """Says where a bad value is. `rows` are those of the table that the values were taken from."""
        try:
            yield
        except BadValue as error:
            row = error.position if rows is None else int(rows[error.position])
            where = f"line {table[LINE][row]}" if LINE in table.column_names else f"row {self.first_row + row}"
            problem = " ".join(error.problem.split())
            raise InputError(f"{self.origin.name}, {where}: the column '{name}' {problem}.") from None


PartsBySplit = dict[str, list[TablePart]]
"""By split, in input order."""


def _repeated(value: str | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows)
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.array([value]))


def flattened(table: pa.Table) -> pa.Table:
    for number, column in reversed(list(enumerate(table.schema))):
        if pa.types.is_struct(column.type) and not is_mllib_vector(column.type):
            fields, table = flattened(table.select([number]).flatten()), table.remove_column(number)
            for name in reversed(fields.column_names):
                table = table.add_column(number, name, fields[name])
    return table


def write_parts(tables: Iterable[pa.Table], origin: Origin, stem: Location, part_bytes: int) -> list[TablePart]:
    parts: list[TablePart] = []
    pending: list[pa.Table] = []

    def flush() -> None:
        table = pa.concat_tables(pending).combine_chunks()
        # Once here, so that each later step works on a column's few distinct texts.
        arrays = [each.cast(pa.string()).dictionary_encode() if is_text(each.type) else each for each in table.columns]
        table, location = pa.table(arrays, table.column_names), Location(f"{stem}-{len(parts)}.arrow")
        empty, size = (
            table.select([n for n in table.column_names if n != LINE]).slice(0, 0),
            write_table(table, location).size,
        )
        parts.append(TablePart(location.uri, len(table), size, origin, empty.schema, flattened(empty).schema))
        pending.clear()

    for table in filter(len, tables):
        if pending and (table.schema != pending[0].schema or sum(t.nbytes for t in pending) > part_bytes // 2):
            flush()
        pending.append(table)
    if pending:
        flush()
    return parts


def numbered(parts: Iterable[TablePart]) -> list[TablePart]:
    rows: dict[str, int] = {}
    placed = []
    for part in parts:
        placed.append(replace(part, first_row=rows.get(part.origin.name, 0)))
        rows[part.origin.name] = placed[-1].first_row + part.rows
    return placed


def id_prefixes(files: Sequence[InputFile]) -> dict[str, str]:
    """Returns each file's path from the folder that they all share."""
    shared = posixpath.commonprefix([file.uri for file in files]).rpartition("/")[0]
    return {file.uri: file.name if len(files) == 1 else file.uri[len(shared) :].lstrip("/") for file in files}


def _with_partitions(table: pa.Table, file: InputFile) -> pa.Table:
    for name, value in partition_values(file.below_source).items():
        if not find_name(name, table.column_names):
            table = table.append_column(name, _repeated(value, len(table)))
    return table


def read_parts(
    work: Workspace, sources: Mapping[str, Source], reading: ReadOptions, sample: bool = False
) -> PartsBySplit:
    """With `sample`, only the first rows of each split are read."""
    scratch, task_scratch = work.scratch, work.task_scratch
    files = [(split, source.format, file) for split, source in sources.items() for file in source.files if file.size]
    found = work.map(lambda item: READERS[item[1]](item[2], reading, task_scratch()), files)
    tasks = []
    for split, source in sources.items():
        prefixes = id_prefixes(source.files)
        pieces = [
            (piece, _origin(file, kind, prefixes[file.uri]))
            for (owner, kind, file), pieces in zip(files, found, strict=True)
            for piece in pieces
            if owner == split
        ][: 1 if sample else None]
        for numbers, _ in grouped([piece.size for piece, _ in pieces], work.piece_bytes):
            tasks.append((split, [(*pieces[n], scratch / f"{split}-{n}") for n in numbers]))

    def read(piece: RowPiece, origin: Origin, stem: Location) -> list[TablePart]:
        batches = islice(piece.batches(reading, task_scratch()), 1 if sample else None)
        return write_parts(
            (_with_partitions(table, piece.file) for table in batches), origin, stem, reading.piece_bytes
        )

    written = work.map(lambda task: [part for item in task[1] for part in read(*item)], tasks)
    by_split = [(split, part) for (split, _), parts in zip(tasks, written, strict=True) for part in parts]
    return {split: numbered(part for owner, part in by_split if owner == split) for split in sources}


def _origin(file: InputFile, kind: str, id_prefix: str) -> Origin:
    return Origin(
        file.uri, kind, id_prefix, file.below_source, Location(file.uri).parent.uri, partition_values(file.uri)
    )
