"""What the readers of tables share. A reader is a function from a file to its pieces, which yield Arrow tables."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainshed.config.data import Csv
from trainshed.data.files.discovery import InputFile
from trainshed.errors import InputError

LINE = "trainshed:line"
"""A column that readers of text add, with the line on which each row starts."""


def plain_name(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


def find_name(wanted: str, names: Sequence[str]) -> str | None:
    """Returns the one of `names` that is meant. Case, spaces and underscores count only where two are alike."""
    alike = [name for name in names if plain_name(name) == plain_name(wanted)]
    return wanted if wanted in names else alike[0] if len(alike) == 1 else None


@dataclass(frozen=True)
class ReadOptions:
    """What to read of a table."""

    columns: tuple[str, ...] | None
    """None for all."""
    known: tuple[str, ...]
    """Names that mark a CSV file's header."""
    csv: Csv
    piece_bytes: int

    def chosen(self, file: InputFile, names: Sequence[str]) -> list[str]:
        """Returns those of a file's columns that are wanted, or that hold a wanted field."""
        wanted = [plain_name(column) + "." for column in self.columns or ()]
        chosen = [name for name in names if not wanted or any(w.startswith(plain_name(name) + ".") for w in wanted)]
        # If one is missing, the message must be able to list what there is. Only an id is looked for on the off chance.
        complete = all(any(w.startswith(plain_name(name) + ".") for name in chosen) for w in wanted if w != "id.")
        for name in (name for name in chosen if chosen.count(name) > 1):
            raise InputError(f"{file.uri} has the column '{name}' twice. Rename one of them.")
        return chosen if complete else list(dict.fromkeys(names))


@dataclass(frozen=True)
class RowPiece(ABC):
    """A slice of a table that one Spark task reads. It is pickled, and opens its file only in `batches`."""

    file: InputFile
    size: int

    @abstractmethod
    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        """Yields the rows in order, in tables of up to about `reading.piece_bytes`."""


def grouped(sizes: Sequence[int], most: int) -> Iterator[tuple[range, int]]:
    """Joins neighbours until they have `most` bytes, and yields each group's numbers and its size."""
    first, size = 0, 0
    for end, each in enumerate(sizes, start=1):
        if (size := size + each) >= most or end == len(sizes):
            yield range(first, end), size
            first, size = end, 0


def table_of(records: Sequence[dict[str, Any]], reading: ReadOptions, file: InputFile) -> pa.Table:
    """For formats without a schema. A column whose values are of several types becomes text."""
    columns = {}
    for name in reading.chosen(file, list(dict.fromkeys(name for record in records for name in record))):
        values = [record.get(name) for record in records]
        try:
            columns[name] = pa.array(values)
        except (pa.ArrowException, OverflowError):
            columns[name] = pa.array([None if value is None else _as_text(value) for value in values])
    return pa.table(columns)


def _as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
