"""Finds the header of a CSV file among the titles that a spreadsheet puts above it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainshed.config.data import Csv
from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.csv.cells import NO_DELIMITER, Splitter, sniff
from trainshed.data.readers.rows import plain_name
from trainshed.data.readers.text import TextPiece
from trainshed.errors import InputError

_SAMPLE_BYTES = 2**18
_MOST_TITLE_ROWS = 20
_MOST_COLUMNS = 20_000
_LONGEST_NAME_WORDS = 5
_NO_HEADER = "List its columns in data.csv.names, or set data.csv.header to false"

Row = list[str]


@dataclass(frozen=True)
class Layout:
    splitter: Splitter
    """One column wider than the table, to catch rows with too many fields."""
    names: tuple[str, ...]
    first_line: int
    """No row begins above it."""


def _sample(file: InputFile) -> bytes:
    """Returns the first lines: enough to tell rows from titles, however wide they are."""
    text = b""
    for block in TextPiece(file).blocks():
        if len(text := text + block) > _SAMPLE_BYTES:
            lines = max(100, text.count(b"\n", 0, _SAMPLE_BYTES))
            return b"\n".join(text.split(b"\n", lines)[:lines]) + b"\n"
    return text


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell) for cell in row)


def _delimiter_beside(known: Sequence[str], text: bytes) -> str | None:
    """A known name in the header settles what DuckDB would have to guess."""
    head = b"\n".join(text.split(b"\n", _MOST_TITLE_ROWS)[:_MOST_TITLE_ROWS]).decode()
    names = "|".join(map(re.escape, known))
    found = re.search(rf'(?im)(?:^|([,;\t|])) *"?(?:{names})"? *(?(1)(?:\1|$)|([,;\t|]))', head) if known else None
    return found and (found[1] or found[2])


def _rows(file: InputFile, text: bytes, delimiter: str, quoted: bool, scratch: Path) -> dict[int, Row]:
    """Returns the rows that are not blank, by line. It passes over damaged ones, since the text may end in a field."""
    # Each quoted field counts as one, whatever it holds.
    unquoted = re.sub(rb'(^|[,;|\t\n]) *"[^"]*(?:""[^"]*)*"', rb"\1", text) if quoted else text
    widest = max(line.count(delimiter.encode()) for line in unquoted.split(b"\n")) + 1
    if widest > _MOST_COLUMNS:
        raise InputError(f"{file.uri} has over {_MOST_COLUMNS:,} columns. Write it as Parquet, with them as a vector.")
    splitter = Splitter(file, delimiter, quoted, widest)
    tables = splitter.tables([text], 1, len(text), scratch, lenient=True)
    rows = {row[-1]: row[:-1] for table in tables for row in zip(*table.to_pydict().values(), strict=True)}
    cells = {line: [cell.strip() for cell in row if cell is not None] for line, row in rows.items()}
    return {line: row for line, row in cells.items() if any(row)}


def read_layout(file: InputFile, settings: Csv, known: Sequence[str], scratch: Path) -> tuple[Layout, list[Row]] | None:
    """Returns a file's layout and its first rows, or None if it is empty. A row with a `known` name is the header."""
    text, quoted, given = _sample(file), settings.quoted is not False, settings.delimiter
    # Excel's way to name the delimiter.
    if stated := re.match(rb'"?sep=(.)"? *(?=\n)', text):
        text, given = text[stated.end() :], given or stated[1].decode()
    if not text.strip():
        return None
    has_header = settings.header and not settings.names
    given = given or (_delimiter_beside(known, text) if has_header else None)
    delimiter = given or sniff(text, None, quoted, scratch).delimiter
    by_line = _rows(file, text, delimiter, quoted, scratch)
    if not (settings.header or settings.names or given) and len(set(map(len, by_line.values()))) > 1:
        # Prose has commas too, so without a header only a delimiter that every row obeys counts.
        by_line = _rows(file, text, delimiter := NO_DELIMITER, quoted, scratch)
    # With no row, reading in earnest raises the error that left the sample empty.
    lines, rows = list(by_line) or [1], list(by_line.values()) or [["0"]]
    top = _table_start(rows, has_header)
    header = _named_header(rows, top, known) if has_header else None
    if has_header and header is None:
        below = b"\n".join(text.split(b"\n")[lines[top] - 1 :])
        _check_header(file, rows[top:], sniff(below, delimiter, quoted, scratch).has_header)
        header = top
    if header is not None:
        names = [" ".join(name.split()) for name in rows[header]]
    else:
        names = list(settings.names or map(str, range(len(rows[top]))))
        if len(names) > len(rows[top]) or _filled(rows[top][len(names) :]):
            raise InputError(
                f"{file.uri}, line {lines[top]} has {len(rows[top])} fields, and data.csv.names {len(names)} names. "
                "List every column."
            )
        plain = list(map(plain_name, names))
        same = (n for n, row in enumerate(rows[:_MOST_TITLE_ROWS]) if list(map(plain_name, row)) == plain)
        header = next(same, None) if settings.names else None
    start, first_line = (top, lines[top]) if header is None else (header + 1, lines[header] + 1)
    # Some programs end each row with a delimiter, but not the header.
    ends_empty = len(rows) > start and all(len(row) == len(names) + 1 and not row[-1] for row in rows[start:])
    return Layout(Splitter(file, delimiter, quoted, len(names) + ends_empty + 1), tuple(names), first_line), rows[
        start:
    ]


def _table_start(rows: Sequence[Row], has_header: bool) -> int:
    """Returns the index of the first row that is no title.

    A title is narrower or, above a header, padded with empty cells. With no header, such a row may be a sparse record.
    """
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    least = max(map(_filled, rows)) / 2 if has_header else 0
    fits = (len(row) >= width - has_header and _filled(row) > least for row in rows[:_MOST_TITLE_ROWS])
    return next((number for number, fit in enumerate(fits) if fit), 0)


def _named_header(rows: Sequence[Row], top: int, known: Sequence[str]) -> int | None:
    wanted = set(map(plain_name, known))
    # In a file of one column, a title looks like any row.
    last = top + (_MOST_TITLE_ROWS if len(rows[top]) == 1 else _has_second_header(rows[top:]))
    found = [n for n, row in enumerate(rows[: last + 1]) if wanted & set(map(plain_name, row)) and n >= top]
    return (found[0] if len(rows[top]) == 1 else found[-1]) if found else None


def _has_second_header(rows: Sequence[Row]) -> bool:
    """Whether the second row has words in each column that holds only numbers further down."""
    numeric = [
        name
        for name, *below in (zip(*rows[1:], strict=False) if len(rows) > 3 else ())
        if all(re.fullmatch(r"[-+\d.,]+", cell) for cell in below)
    ]
    return bool(numeric) and all(re.search(r"[^\W\d]", name) for name in numeric)


def _check_header(file: InputFile, rows: Sequence[Row], sniffed_header: bool) -> None:
    is_prose = len(rows[0]) < 4 and any(len(cell.split()) > _LONGEST_NAME_WORDS for cell in rows[0])
    if is_prose or not sniffed_header:
        raise InputError(f"{file.uri} starts with {rows[0]!r:.80}, which does not look like a header. {_NO_HEADER}.")
    if _has_second_header(rows):
        raise InputError(
            f"{file.uri} seems to have two header rows, the second being {rows[1]!r:.80}. "
            "Name the label or the text's column as the last of them has it."
        )
