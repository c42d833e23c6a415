"""Reads JSON lines: one object on each line."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.lines import LineRange, line_ranges
from trainshed.data.readers.rows import BLANK, LINE, ReadOptions, RowPiece, table_of
from trainshed.errors import InputError


@dataclass(frozen=True)
class JsonLines(RowPiece):
    """A piece that reads some lines."""

    lines: LineRange

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        first = self.lines.first_line
        for block in self.lines.text.blocks():
            lines = dict(enumerate(block.removesuffix(b"\n").split(b"\n") if block else (), start=first))
            records = [self._record(line, number) if line.strip() else {} for number, line in lines.items()]
            first += block.count(b"\n")
            table = table_of(records, reading, self.file)
            columns = dict(zip(table.column_names, table.columns, strict=True))
            yield pa.table(columns | {LINE: list(lines), BLANK: [not record for record in records]})

    def _record(self, line: bytes, number: int) -> dict[str, Any]:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            record = f"no JSON ({getattr(error, 'msg', error)})"
        if isinstance(record, dict):
            return record
        found = record if isinstance(record, str) and record.startswith("no JSON") else "no JSON object"
        raise InputError(
            f"{self.file.uri}, line {number} is {found}: {line[:60].decode(errors='replace')!r}. "
            "Write one whole object on each line, with no list around them."
        )


def jsonl_pieces(file: InputFile, reading: ReadOptions, scratch: Path) -> list[RowPiece]:
    return [JsonLines(file, lines.text.size, lines) for lines in line_ranges(file, reading.piece_bytes, quoted=False)]
