"""Reads a CSV file's rows: all its columns for a table, or one column's text for a language model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.config.data import Csv
from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.csv.layout import Layout, Row, read_layout
from trainshed.data.readers.lines import LineRange, line_ranges
from trainshed.data.readers.rows import BLANK, LINE, ReadOptions, RowPiece, plain_name
from trainshed.errors import InputError

_TEXT_NAMES = ("text", "body", "comment", "content", "sentence")


@dataclass(frozen=True)
class CsvRows(RowPiece):
    """A piece that reads some lines of a CSV file. Each cell is text, as the file has it."""

    lines: LineRange
    layout: Layout

    @property
    def has_semicolons(self) -> bool:
        return self.layout.splitter.delimiter == ";"

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        names = [name or f"column{number}" for number, name in enumerate(self.layout.names)]
        chosen, places = reading.chosen(self.file, names), {name: n for n, name in reversed(list(enumerate(names)))}
        needed = max((number for number, name in enumerate(self.layout.names, start=1) if name), default=1)
        for cells in self.cells(reading, scratch, needed):
            yield pa.table({name: cells[places[name]] for name in chosen} | {LINE: cells[LINE], BLANK: cells[BLANK]})

    def cells(self, reading: ReadOptions, scratch: Path, needed: int) -> Iterator[pa.Table]:
        """Yields the rows below the header. Those that are not `BLANK` have `needed` fields or more."""
        splitter, names = self.layout.splitter, self.layout.names
        for table in splitter.tables(self.lines.text.blocks(), self.lines.first_line, reading.piece_bytes, scratch):
            table = table.filter(pc.greater_equal(table[LINE], self.layout.first_line))
            trimmed = [pc.utf8_trim_whitespace(cells) for cells in table.columns[:-1]]
            filled = [pc.not_equal(cells, "").fill_null(False) for cells in trimmed]
            is_row = reduce(pc.or_, filled)
            too_many = reduce(pc.or_, filled[len(names) :], table[splitter.width - 1].is_valid())
            wrong = pc.and_(is_row, pc.or_(too_many, table[needed - 1].is_null()))
            if (row := wrong.index(True).as_py()) >= 0:
                fields = sum(cells[row].is_valid for cells in trimmed)
                raise splitter.wrong_width(f"{self.file.uri}, line {table[LINE][row]}", fields)
            if splitter.delimiter == "\t" and reading.csv.quoted is None:
                self._refuse_swallowed_rows(table)
            # Files that were joined repeat their header. With one column, that could be any cell.
            if len(names) > 1 and reading.csv.header:
                same = (pc.equal(cells, name).fill_null(True) for cells, name in zip(trimmed, names, strict=False))
                is_row = pc.and_not(is_row, reduce(pc.and_, same))
            yield table.append_column(BLANK, pc.invert(is_row))

    def _refuse_swallowed_rows(self, table: pa.Table) -> None:
        """Tab-separated files often quote nothing, and a text that starts with a quote then runs on to the next."""
        whole_row = rf"\n[^\t\n]+(\t[^\t\n]*){{{min(len(self.layout.names) - 1, 1000)}}}(\n|$)"
        for cells in table.columns[:-1] if len(self.layout.names) > 1 else ():
            if (row := pc.match_substring_regex(cells, whole_row).index(True).as_py()) >= 0:
                raise InputError(
                    f"{self.file.uri}, line {table[LINE][row]}: a quote opens a field that runs on over what look like "
                    "further rows. Set data.csv.quoted to false if quotes are ordinary characters, or else to true."
                )


def _pieces(file: InputFile, layout: Layout, reading: ReadOptions) -> list[CsvRows]:
    ranges = line_ranges(file, reading.piece_bytes, layout.splitter.quoted)
    return [CsvRows(file, lines.text.size, lines, layout) for lines in ranges]


def csv_pieces(file: InputFile, reading: ReadOptions, scratch: Path) -> list[RowPiece]:
    found = read_layout(file, reading.csv, reading.known, scratch)
    return [*_pieces(file, found[0], reading)] if found else []


@dataclass(frozen=True)
class CsvText:
    """A piece that gives one column as text, with a line end after each cell."""

    rows: CsvRows
    column: int
    reading: ReadOptions

    @property
    def size(self) -> int:
        return self.rows.size

    def blocks(self, scratch: Path) -> Iterator[bytes]:
        for cells in self.rows.cells(self.reading, scratch, self.column + 1):
            texts = cells[self.column].filter(pc.invert(cells[BLANK])).to_pylist()
            yield "".join(f"{text.strip()}\n" for text in texts).encode()


def csv_text_pieces(file: InputFile, settings: Csv, piece_bytes: int, scratch: Path) -> list[CsvText]:
    known = (settings.column,) if isinstance(settings.column, str) else _TEXT_NAMES if settings.column is None else ()
    reading = ReadOptions(None, known, settings, piece_bytes)
    if not (found := read_layout(file, settings, known, scratch)):
        return []
    column = _text_column(file, found[0].names, found[1], reading)
    return [CsvText(rows, column, reading) for rows in _pieces(file, found[0], reading)]


def _text_column(file: InputFile, names: Sequence[str], rows: Sequence[Row], reading: ReadOptions) -> int:
    wanted, listed = reading.csv.column, ", ".join(repr(name[:40]) for name in names)
    if isinstance(wanted, int) and wanted < len(names):
        return wanted
    named = [number for number, name in enumerate(names) if plain_name(name) in map(plain_name, reading.known)]
    if wanted is not None and len(named) != 1:
        raise InputError(f"{file.uri} has no single column {wanted!r}; it has {listed}. Correct data.csv.column.")
    words = [sum(len(row[n].split()) for row in rows if n < len(row)) for n in range(len(names))]
    longest = int(np.argmax(words))
    if len(named) == 1 and wanted is None and words[longest] > 3 * max(words[named[0]], len(rows)):
        raise InputError(
            f"{file.uri} has a column '{names[named[0]]}', but '{names[longest]}' has far more words. "
            "Name the one that you mean in data.csv.column."
        )
    if len(named) == 1:
        return named[0]
    if len(names) > 1 and words[longest] < 3 * sorted(words)[-2]:
        raise InputError(f"{file.uri} has the columns {listed}. Name the one with the text in data.csv.column.")
    return longest


def names_column(head: bytes, column: str) -> bool:
    """Whether a file that is not named like a CSV file starts with a header that has this column among others."""
    cells = re.split(r"[,;\t|]", head.decode(errors="replace").lstrip().partition("\n")[0])
    return len(cells) > 1 and plain_name(column) in (plain_name(cell.strip(' "')) for cell in cells)
