"""Parts: the scratch files into which the first pass copies a table's rows, for the later steps to read quickly."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainshed.data.columns.column_type import Array, BadValue
from trainshed.data.columns.values import is_mllib_vector, is_text, value_type
from trainshed.data.readers.image_records import ID, is_record
from trainshed.data.readers.rows import BLANK, HIDDEN, LINE, WHERE, Fetch, Names
from trainshed.data.shards.arrow_io import Part, read_table, write_table
from trainshed.data.shards.schema import SIDE, Spelling
from trainshed.errors import InputError
from trainshed.store import Location

SOURCE_ID = f"{HIDDEN}id"
"""In a prediction, the id that each row had before `data.prepare`."""
SOURCE_CELL = f"{HIDDEN}cell:"
"""Likewise, the start of the name of each column that is copied to the output."""
_SKIPPED = f"{HIDDEN}skipped"


@dataclass(frozen=True)
class Origin:
    """The file, query or function that some rows came from."""

    name: str
    format: str
    id_prefix: str = "row"
    """What goes before the number of a row that has no id."""
    place: str = ""
    """What tells it from the split's other files, wherever the split lies."""
    folder: str | None = None
    """Where the paths in its rows start."""
    path_values: Mapping[str, str | None] = field(default_factory=dict)
    """The partition columns of its whole path, for when the recipe names one partition."""
    key_prefix: str = ""
    """What goes before each id, where the split's other files have the same ones."""
    has_semicolons: bool = False
    fetch: Fetch | None = None
    base64_images: bool = False
    """Whether text in an image's column is the file itself, and not its path."""

    @property
    def has_types(self) -> bool:
        return self.format not in ("csv", "jsonl")

    @property
    def lists_columns(self) -> bool:
        return self.format not in ("jsonl", "tfrecord")


@dataclass(frozen=True)
class TablePart(Part):
    """Some rows of a table, with their cells as the reader found them."""

    origin: Origin
    nested_schema: pa.Schema
    schema: pa.Schema
    """With struct fields as columns, by their dotted names."""
    first_row: int = 0
    """Within its origin."""
    start: int = 0
    """Within the scratch file, of which this may be a slice."""
    picked: Array | None = None
    """If set, the part has only these rows of the slice, in this order."""
    blank_rows: tuple[int, int] = (0, 0)
    """How many its origin had before the scratch file, and within it."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """The decimal mark or the order of dates in each column, where its file has shown that."""
    claimed: frozenset[str] = frozenset()
    """The names of all columns that are read, none of which may stand for another."""

    def nested(self) -> pa.Table:
        table, sides = read_table(Location(self.uri)), self.read_sides()
        table = (table if sides is None else table.append_column(SIDE, pa.array(sides))).slice(self.start, self.rows)
        return table if self.picked is None else table.take(self.picked)

    def table(self) -> pa.Table:
        return flattened(self.nested())

    def whole(self, table: pa.Table, scratch: Path) -> pa.Table:
        """Returns the part's table with the cells that its reader left in their file."""
        return self.origin.fetch(table, scratch) if self.origin.fetch else table

    @cached_property
    def _names(self) -> Names:
        return Names(self.schema.names, self.claimed)

    def find(self, name: str) -> str | None:
        return self._names.find(name)

    def has(self, name: str) -> bool:
        return bool(self.find(name) or Names(self.origin.path_values).find(name))

    def holds_text(self, name: str) -> bool:
        found = self.find(name)
        return is_text(value_type(self.schema.field(found))) if found else self.has(name)

    def column(self, table: pa.Table, name: str) -> pa.Array:
        if found := self.find(name):
            cells = table[found]
            return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        values = self.origin.path_values
        return repeated(values.get(Names(values).find(name) or ""), len(table))

    def spelling_of(self, name: str, trained: Spelling) -> Spelling:
        """Returns the spelling by which this part's cells of a column are read."""
        changes = {"cleaning": "light"} if trained.cleaning == "none" and self.origin.format == "csv" else {}
        if choice := self.spellings.get(name):
            changes["decimal" if choice in ("point", "comma") else "dates"] = choice
        return trained.model_copy(update=changes) if changes else trained

    @property
    def numbers(self) -> Array:
        """Each row's number within its origin."""
        return self.first_row + (np.arange(self.rows) if self.picked is None else self.picked)

    def records(self, table: pa.Table) -> Array:
        """Returns each row's number within its origin, counting blank rows too."""
        skipped = table[_SKIPPED].to_numpy() if self.blank_rows[1] else 0
        return np.asarray(self.numbers + self.blank_rows[0] + skipped)

    def slice(self, first: int, rows: int) -> "TablePart":
        rows = min(rows, self.rows - first)
        size = self.size * rows // self.rows
        return replace(self, start=self.start + first, first_row=self.first_row + first, rows=rows, size=size)

    def slices(self, most_rows: int) -> list["TablePart"]:
        rows = math.ceil(self.rows / math.ceil(self.rows / most_rows))
        return [self.slice(first, rows) for first in range(0, self.rows, rows)]

    @contextmanager
    def blaming(self, table: pa.Table, name: str, rows: Array | None = None) -> Iterator[None]:
        """Says where a bad value is. `rows` are those of the table that the values were taken from."""
        try:
            yield
        except BadValue as error:
            row, problem = (
                error.position if rows is None else int(rows[error.position]),
                " ".join(error.problem.split()),
            )
            if WHERE in table.column_names:
                raise InputError(f"{table[WHERE][row]} {problem}.") from None
            if self.origin.format in ("lmdb", "idx"):
                raise InputError(f"{self.origin.name}, record '{table[ID][row]}' {problem}.") from None
            where = f"line {table[LINE][row]}" if LINE in table.column_names else f"row {self.numbers[row]}"
            raise InputError(f"{self.origin.name}, {where}: the column '{name}' {problem}.") from None


PartsBySplit = dict[str, list[TablePart]]
"""In input order."""


def repeated(value: str | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows)
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.array([value]))


def flattened(table: pa.Table) -> pa.Table:
    """Replaces each struct by its fields, unless it is a vector or an image."""
    for number, kind in reversed(list(enumerate(table.schema.types))):
        if pa.types.is_struct(kind) and not is_mllib_vector(kind) and not is_record(kind):
            fields, table = flattened(table.select([number]).flatten()), table.remove_column(number)
            for name in reversed(fields.column_names):
                table = table.add_column(number, name, fields[name])
    return table


def _write_part(table: pa.Table, origin: Origin, location: Location) -> TablePart:
    blank = np.asarray(table[BLANK]) if BLANK in table.column_names else np.zeros(0, bool)
    table = table.drop_columns([BLANK] if len(blank) else [])
    if blank.any():
        table = table.append_column(_SKIPPED, pa.array(np.cumsum(blank))).filter(~blank)
    # Once here, so that each later step works on a column's few distinct texts. Ids all differ.
    columns = [each.cast(pa.string()) if is_text(each.type) else each for each in table.columns]
    named = zip(table.column_names, columns, strict=True)
    table = pa.table(
        [c.dictionary_encode() if is_text(c.type) and n != ID else c for n, c in named], table.column_names
    )
    empty = table.select([name for name in table.column_names if not name.startswith(HIDDEN)]).slice(0, 0)
    size, schemas = write_table(table, location).size, (empty.schema, flattened(empty).schema)
    return TablePart(location.uri, len(table), size, origin, *schemas, blank_rows=(0, int(blank.sum())))


def write_parts(tables: Iterable[pa.Table], origin: Origin, stem: Location, part_bytes: int) -> list[TablePart]:
    """Writes an origin's rows as scratch files of up to about `part_bytes`."""
    parts: list[TablePart] = []
    pending: list[pa.Table] = []

    def flush() -> None:
        table = pa.concat_tables(pending).combine_chunks()
        parts.append(_write_part(table, origin, Location(f"{stem}-{len(parts)}.arrow")))
        pending.clear()

    for table in filter(len, tables):
        if pending and (table.schema != pending[0].schema or sum(t.nbytes for t in pending) > part_bytes // 2):
            flush()
        pending.append(table)
    if pending:
        flush()
    return parts


def joined(parts: Sequence[TablePart], folder: Path) -> list[TablePart]:
    """Copies numbered parts into a local folder, and makes one of neighbours that differ only in their rows."""
    copies: list[TablePart] = []

    def likeness(item: tuple[TablePart, pa.Table]) -> object:
        return id(item[0]) if any(item[0].blank_rows) else (item[0].origin.name, item[1].schema)

    for _, alike in groupby([(part, part.nested()) for part in parts], likeness):
        some, tables = zip(*alike, strict=True)
        table = pa.concat_tables(tables)
        write_table(table, location := Location(str(folder / f"{len(copies)}.arrow")))
        copies.append(replace(some[0], uri=location.uri, start=0, rows=len(table), sides=None))
    return copies


def numbered(parts: Iterable[TablePart]) -> list[TablePart]:
    """Gives each part its place within its origin, and drops those that have only blank rows."""
    before: dict[str, tuple[int, int]] = {}
    placed = []
    for part in parts:
        rows, blank = before.get(part.origin.name, (0, 0))
        placed += [replace(part, first_row=rows, blank_rows=(blank, part.blank_rows[1]))] if part.rows else []
        before[part.origin.name] = rows + part.rows, blank + part.blank_rows[1]
    return placed
