"""Reads the text column of a CSV file, as spreadsheets and scripts write them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from trainshed.config.recipe import Csv
from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.text import MAX_LINE_BYTES, TextPiece
from trainshed.errors import InputError

_DELIMITERS = ",;\t|"
# For a file of one column, in which a comma is only a comma. Text never holds a NUL.
_NO_DELIMITER = "\0"
_TEXT_NAMES = ("text", "body", "comment", "content", "sentence")
_SAMPLE_LINES = 2000
_MOST_TITLE_ROWS = 20
_LONGEST_NAME_WORDS = 5
_BLOCK_CHARACTERS = 2**22

Row = list[str]


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    first_row: int
    """The index of the first data row, not counting blank rows."""
    width: int
    column: int


@dataclass(frozen=True)
class CsvPiece(TextPiece):
    """A piece that reads the text column of one CSV file.

    It always covers the whole file: from the middle of one, a reader cannot tell whether a quote is open.
    """

    settings: Csv = Csv()  # noqa: RUF009 - frozen

    def blocks(self) -> Iterator[bytes]:
        csv.field_size_limit(MAX_LINE_BYTES)
        lines = (line for block in super().blocks() for line in re.findall(r".*\n|.+", block.decode()))
        head = list(islice(lines, _SAMPLE_LINES))
        # Excel's way to name the delimiter.
        stated = re.fullmatch(r'"?sep=(.)"? *\n', head[0]) if head else None
        head[:1] = ["\n"] if stated else head[:1]
        if not "".join(head).strip():
            return
        layout = _layout(self.file, head, self.settings, self.settings.delimiter or (stated[1] if stated else None))
        texts, size = [], 0
        for number, row in islice(_rows(self.file, chain(head, lines), layout.delimiter), layout.first_row, None):
            if len(row) <= layout.column or _filled(row[layout.width :]):
                raise InputError(
                    f"{self.file.uri}, line {number}: the row has {len(row)} fields, not {layout.width}. "
                    f"Quote each field that holds {layout.delimiter!r} or a line break, or set data.csv.delimiter."
                )
            texts.append(row[layout.column] + "\n")
            if (size := size + len(texts[-1])) > _BLOCK_CHARACTERS:
                yield "".join(texts).encode()
                texts, size = [], 0
        yield "".join(texts).encode()


def _rows(file: InputFile, lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, Row]]:
    """Yields each non-blank row with the number of the line on which it starts."""
    padding = re.compile(r'(?<=")[ \t]+$' if delimiter != "\t" else r'(?<=") +$')
    reader = csv.reader(
        (padding.sub("", line) if line.endswith((" \n", "\t\n", " ", "\t")) else line for line in lines),
        delimiter=delimiter,
        skipinitialspace=delimiter != " ",
        strict=True,
    )
    start = 1
    try:
        for row in reader:
            if _filled(row):
                yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file.uri}, line {start}: a quoted field is not closed properly ({error}). "
            'Close it, and write a quote inside it as "".'
        ) from None


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _name(cell: str) -> str:
    return " ".join(cell.replace("_", " ").split()).casefold()


def _sample(file: InputFile, head: Sequence[str], delimiter: str) -> list[Row]:
    rows: list[Row] = []
    # The sample may end inside a field, and the delimiter may be the wrong one.
    with suppress(InputError):
        rows.extend(row for _, row in _rows(file, head, delimiter))
    return rows


def _table_start(rows: Sequence[Row]) -> int | None:
    """Returns the index of the row where a table of several columns starts. Titles above it are narrower."""
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        alike = sum(len(later) == len(row) for later in rows[index:])
        if len(row) > 1 and alike > 0.6 * len(rows[index:]) and alike > index / 2:
            # A spreadsheet pads a title with empty cells.
            widest = max(map(_filled, rows[index:]))
            if _filled(row) > widest / 2:
                return index
    return None


def _last_header(rows: Sequence[Row], default: int) -> int:
    start = _table_start(rows)
    return default if start is None else start + _has_second_header(rows[start:])


def _layout(file: InputFile, head: Sequence[str], settings: Csv, stated: str | None) -> _Layout:
    samples = {delimiter: _sample(file, head, delimiter) for delimiter in stated or _DELIMITERS + _NO_DELIMITER}
    if not settings.header:
        return _without_header(file, samples, settings)
    names = [_name(settings.column)] if isinstance(settings.column, str) else _TEXT_NAMES
    for index in range(_MOST_TITLE_ROWS if not isinstance(settings.column, int) else 0):
        # A header of one name reads the same under every delimiter, and the last one then splits nothing.
        for delimiter, rows in reversed(samples.items()):
            cells = [_name(cell) for cell in rows[index]] if index < len(rows) else []
            found = [position for position, cell in enumerate(cells) if cell in names]
            if len(found) == 1 and index <= _last_header(rows, index):
                return _Layout(delimiter, index + 1, len(cells), found[0])
    delimiter, start = _likeliest(samples)
    if not (rows := samples[delimiter][start:]):
        # Reading it again raises the error that cut the sample short.
        return _Layout(delimiter, 0, 1, 0)
    if any(len(cell.split()) > _LONGEST_NAME_WORDS for cell in rows[0]):
        raise InputError(
            f"{file.uri} starts with {rows[0]!r:.80}, which does not look like a header. "
            "Name the text's column in data.csv.column, or set data.csv.header to false."
        )
    if _has_second_header(rows):
        raise InputError(
            f"{file.uri} seems to have two header rows, the second being {rows[1]!r:.80}. "
            "Name the text's column in data.csv.column, as the last of them has it."
        )
    return _Layout(delimiter, start + 1, len(rows[0]), _column(file, rows[0], rows[1:], settings))


def _has_second_header(rows: Sequence[Row]) -> bool:
    """Whether the second row has words in each column that holds only numbers further down."""
    numeric = [
        name
        for name, *below in (zip(*rows[1:], strict=False) if len(rows) > 3 else ())
        if all(re.fullmatch(r"[-+\d.,]+", cell.strip()) for cell in below)
    ]
    return bool(numeric) and all(re.search(r"[^\W\d]", name) for name in numeric)


def _without_header(file: InputFile, samples: dict[str, list[Row]], settings: Csv) -> _Layout:
    if len(samples) > 1:
        # Prose has commas too, so only a delimiter that every row obeys counts.
        samples = {delimiter: rows for delimiter, rows in samples.items() if len(set(map(len, rows))) <= 1}
    delimiter, _ = _likeliest(samples)
    rows = samples[delimiter] or [[""]]
    return _Layout(delimiter, 0, len(rows[0]), _column(file, list(map(str, range(len(rows[0])))), rows, settings))


def _likeliest(samples: dict[str, list[Row]]) -> tuple[str, int]:
    tables = {delimiter: start for delimiter, rows in samples.items() if (start := _table_start(rows)) is not None}
    if not tables:
        return list(samples)[-1], 0
    best = min(tables, key=lambda delimiter: (tables[delimiter], -len(samples[delimiter][tables[delimiter]])))
    return best, tables[best]


def _column(file: InputFile, header: Row, rows: Sequence[Row], settings: Csv) -> int:
    wanted, listed = settings.column, ", ".join(repr(cell.strip()[:40]) for cell in header)
    if isinstance(wanted, int) and wanted < len(header):
        return wanted
    if wanted is not None:
        raise InputError(f"{file.uri} has no single column {wanted!r}; it has {listed}. Correct data.csv.column.")
    words = [sum(len(row[n].split()) for row in rows if n < len(row)) for n in range(len(header))]
    most, second = [*sorted(words, reverse=True), 0][:2]
    if len(header) > 1 and most < 3 * second:
        raise InputError(f"{file.uri} has the columns {listed}. Name the one with the text in data.csv.column.")
    return words.index(most)
