"""Reads ORC files by stripe."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainshed.data.files.discovery import InputFile
from trainshed.data.files.ranges import open_by_range
from trainshed.data.readers.rows import ReadOptions, RowPiece
from trainshed.errors import InputError


@contextmanager
def _open_orc(file: InputFile) -> Iterator[Any]:
    from pyarrow.orc import ORCFile

    try:
        with open_by_range(file) as source:
            yield ORCFile(source)
    except (pa.ArrowException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{file.uri} is no ORC file, or is damaged ({reason}). Copy it again.") from None


@dataclass(frozen=True)
class Stripe(RowPiece):
    number: int

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        with _open_orc(self.file) as orc:
            stripe = pa.Table.from_batches([orc.read_stripe(self.number, reading.chosen(self.file, orc.schema.names))])
        rows = max(1, reading.piece_bytes * len(stripe) // max(1, stripe.nbytes))
        return (stripe.slice(first, rows) for first in range(0, len(stripe), rows))


def orc_pieces(file: InputFile, reading: ReadOptions, scratch: Path) -> list[RowPiece]:
    with _open_orc(file) as orc:
        return [Stripe(file, file.size // orc.nstripes, number) for number in range(orc.nstripes)]
