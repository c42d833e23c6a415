"""Cuts a large text file into ranges that begin where a row does."""

from collections.abc import Iterator
from dataclasses import dataclass

from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.text import MAX_LINE_BYTES, TextPiece, can_be_cut


@dataclass(frozen=True)
class LineRange:
    text: TextPiece
    first_line: int


def line_ranges(file: InputFile, piece_bytes: int, quoted: bool) -> list[LineRange]:
    """With `quoted`, a line end inside quotes ends no row. Only counting the quotes from the start can tell."""
    if file.size <= piece_bytes or not can_be_cut(file):
        return [LineRange(TextPiece(file), 1)]
    starts = [(0, 1), *(start for start in _row_starts(file, piece_bytes, quoted) if start[0] < file.size)]
    ends = [start for start, _ in starts[1:]] + [file.size]
    return [LineRange(TextPiece(file, start, end), line) for (start, line), end in zip(starts, ends, strict=True)]


def _row_starts(file: InputFile, piece_bytes: int, quoted: bool) -> Iterator[tuple[int, int]]:
    """Yields the offset and line number of the last row that starts in each block."""
    offset, quotes, lines, unquoted_bytes = 0, 0, 1, 0
    with file.location.open() as stream:
        while block := stream.read(piece_bytes):
            quotes += block.count(b'"') if quoted else 0
            unquoted_bytes = 0 if b'"' in block else unquoted_bytes + len(block)
            lines += block.count(b"\n")
            end, before, line = len(block), quotes, lines
            while (cut := block.rfind(b"\n", 0, end)) >= 0:
                before -= block.count(b'"', cut, end) if quoted else 0
                # After a stray quote every line end seems quoted, so one is also taken that is far from any quote.
                if before % 2 == 0 or unquoted_bytes >= MAX_LINE_BYTES:
                    yield offset + cut + 1, line
                    break
                end, line = cut, line - 1
            offset += len(block)
