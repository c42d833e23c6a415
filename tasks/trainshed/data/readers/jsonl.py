"""Reads JSON lines: one object on each line."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.lines import LineRange, line_ranges
from trainshed.data.readers.rows import LINE, ReadOptions, RowPiece, table_of
from trainshed.errors import InputError


@dataclass(frozen=True)
class JsonLines(RowPiece):
    lines: LineRange

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        first = self.lines.first_line
        for block in self.lines.text.blocks():
            lines = enumerate(block.split(b"\n"), start=first)
            records = {number: self._record(line, number) for number, line in lines if line.strip()}
            first += block.count(b"\n")
            if filled := {number: record for number, record in records.items() if record}:
                yield table_of(list(filled.values()), reading, self.file).append_column(LINE, pa.array(list(filled)))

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
