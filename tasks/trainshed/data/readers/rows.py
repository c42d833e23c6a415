"""What the readers of rows share. A reader cuts a file into pieces, which yield its cells as they are written."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainshed.config.data import Csv, Table
from trainshed.data.files.discovery import InputFile
from trainshed.errors import InputError

HIDDEN = "trainshed:"
"""The start of the names of the columns below, which a reader may add."""
LINE = f"{HIDDEN}line"
"""The line on which each row starts."""
WHERE = f"{HIDDEN}where"
"""Each row's file and record, for messages."""
BLANK = f"{HIDDEN}blank"
"""Marks rows that hold nothing. They are dropped, and the rows after them keep their numbers."""

Fetch = Callable[[pa.Table, Path], pa.Table]
"""Fills in the cells that a reader left in their file. It gets some rows, and a local folder for downloads."""


def plain_name(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


class Names:
    """Finds columns by name. Case, spaces and underscores count only where two names are alike."""

    def __init__(self, names: Iterable[str], claimed: Collection[str] = ()) -> None:
        """A name that is `claimed` is a column of its own, and never stands for another."""
        self._exact, self._alike = set(names), dict[str, str | None]()
        for name in self._exact.difference(claimed):
            self._alike[plain_name(name)] = None if plain_name(name) in self._alike else name

    def find(self, wanted: str) -> str | None:
        return wanted if wanted in self._exact else self._alike.get(plain_name(wanted))


def united(groups: Iterable[Collection[str]], claimed: Collection[str] = ()) -> dict[str, str]:
    """Maps each name in some rows or files to its first spelling. Names that one group holds together stay apart."""
    groups = list(groups)
    apart = {name for group in groups for name, count in Counter(map(plain_name, group)).items() if count > 1}
    firsts = {plain_name(name): name for name in claimed}
    return {
        name: name if name in claimed or plain_name(name) in apart else firsts.setdefault(plain_name(name), name)
        for group in groups
        for name in group
    }


@dataclass(frozen=True)
class ReadOptions:
    """What to read of a table."""

    columns: tuple[str, ...] | None
    """None for all."""
    known: tuple[str, ...]
    """Names that mark a CSV file's header."""
    csv: Csv
    piece_bytes: int
    table: Table = field(default_factory=Table)
    labelled: bool = True
    """False for a prediction, whose files need no labels."""

    def chosen(self, file: InputFile, names: Sequence[str]) -> list[str]:
        """Returns those of a file's columns that are wanted, or that hold a wanted field."""
        wanted = {plain_name(column) for column in self.columns or ()}
        # Each wanted name, and each struct that could hold it.
        holders = {name: {name[:end] for end, each in enumerate(f"{name}.") if each == "."} for name in wanted}
        any_holder = set().union(*holders.values())
        chosen = [name for name in names if not wanted or plain_name(name) in any_holder]
        if twice := [name for name, count in Counter(chosen).items() if count > 1]:
            raise InputError(f"{file.uri} has the column '{twice[0]}' twice. Rename one of them.")
        # If one is missing, the message must be able to list what there is. Only an id is looked for on the off chance.
        found = set(map(plain_name, chosen))
        complete = all(holders[name] & found for name in wanted - {"id"})
        return chosen if complete else list(dict.fromkeys(names))


@dataclass(frozen=True)
class RowPiece(ABC):
    """A slice of a table that one Spark task reads. It is pickled, and opens its file only in `batches`."""

    file: InputFile
    size: int

    @abstractmethod
    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        """Yields the rows in order, in tables of up to about `reading.piece_bytes`."""

    @property
    def fetch(self) -> Fetch | None:
        """Set by a piece that yields only the places of large cells, so that its rows are cheap to shuffle."""
        return None

    @property
    def has_semicolons(self) -> bool:
        """Whether its fields are separated as in the countries that write a decimal comma."""
        return False


def grouped(sizes: Sequence[int], most: int) -> Iterator[tuple[range, int]]:
    """Joins neighbours until they have `most` bytes, and yields each group's numbers and its size."""
    first, size = 0, 0
    for end, each in enumerate(sizes, start=1):
        if (size := size + each) >= most or end == len(sizes):
            yield range(first, end), size
            first, size = end, 0


def by_column(records: Sequence[Mapping[str, Any]], claimed: Collection[str] = ()) -> dict[str, list[Any]]:
    """Returns the cells of each key that any record has, with None where one lacks it."""
    names = united(dict.fromkeys(map(tuple, records)), claimed)
    if any(name != first for name, first in names.items()):
        records = [{names[name]: cell for name, cell in record.items()} for record in records]
    return {name: [record.get(name) for record in records] for name in dict.fromkeys(names.values())}


def table_of(records: Sequence[dict[str, Any]], reading: ReadOptions, file: InputFile) -> pa.Table:
    """Makes a table of records that have no schema. A column whose values are of several types becomes text."""
    cells, columns = by_column(records, reading.known), {}
    for name in reading.chosen(file, list(cells)):
        try:
            columns[name] = pa.array(cells[name])
        except (pa.ArrowException, OverflowError):
            columns[name] = pa.array([None if cell is None else str(cell) for cell in cells[name]])
    return pa.table(columns)
