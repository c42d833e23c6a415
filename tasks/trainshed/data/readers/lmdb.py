"""Reads Caffe's LMDBs by key range, and writes them."""

import multiprocessing
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import lmdb
import pyarrow as pa

from trainshed.data.files.discovery import InputFile
from trainshed.data.files.local_copy import on_this_node
from trainshed.data.readers.caffe_datum import decode_datum, encode_datum
from trainshed.data.readers.image_decoding import BadRecord, Pixels
from trainshed.data.readers.image_records import Row, image_tables
from trainshed.data.readers.rows import ReadOptions, RowPiece
from trainshed.errors import InputError

_WRITE_BATCH = 1000


@dataclass(frozen=True)
class KeyRange(RowPiece):
    """A piece that reads consecutive records of an LMDB."""

    first_key: bytes
    records: int

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        return image_tables(self._rows(scratch), reading.piece_bytes)

    def _rows(self, scratch: Path) -> Iterator[Row]:
        with open_lmdb(on_this_node(self.file, scratch)) as database, database.begin() as transaction:
            cursor = transaction.cursor()
            cursor.set_range(self.first_key)
            for key, record in islice(cursor, self.records):
                name = record_name(key)
                origin = f"{self.file.uri}, record '{name}'"
                try:
                    yield name, *decode_datum(record), origin
                except BadRecord as error:
                    raise InputError(f"{origin} {error}.") from None


def record_name(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


def open_lmdb(path: Path) -> Any:
    # No lock file, so that a read-only folder will do.
    return lmdb.open(str(path), subdir=False, readonly=True, lock=False)


def key_ranges(file: InputFile, piece_bytes: int, scratch: Path) -> list[KeyRange]:
    path = on_this_node(file, scratch)
    # A damaged LMDB crashes whichever process reads it, so a child process scans it first.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        try:
            ranges = child.submit(_scan, path, piece_bytes).result()
        except (BrokenProcessPool, ValueError) as error:
            reason = error if isinstance(error, ValueError) else "reading it crashes"
            raise InputError(f"{file.uri} is no LMDB, or is damaged or cut short ({reason}). Copy it again.") from None
    return [KeyRange(file, piece_bytes, first_key, records) for first_key, records in ranges]


def _scan(path: Path, piece_bytes: int) -> list[tuple[bytes, int]]:
    ranges: list[tuple[bytes, int]] = []
    try:
        with open_lmdb(path) as database, database.begin() as transaction:
            status = database.stat()
            records, used = status["entries"], (database.info()["last_pgno"] + 1) * status["psize"]
            first = next(transaction.cursor().iternext(values=False), None)
        stride, is_short = max(1, records * piece_bytes // used), path.stat().st_size < used
        while first is not None and len(ranges) * stride <= records:
            # Opened anew for each range, since the pages that a process has mapped count as its memory.
            with open_lmdb(path) as database, database.begin() as transaction:
                cursor = transaction.cursor()
                cursor.set_range(first)
                # Free pages at the end need not exist, so only reading the values tells whether others are missing.
                found = (key for key, _ in cursor) if is_short else cursor.iternext(values=False)
                keys = list(islice(found, stride + 1))
            ranges.append((first, len(keys[:stride])))
            first = keys[stride] if len(keys) > stride else None
    except lmdb.Error as error:
        raise ValueError(str(error).removeprefix(f"{path}: ")) from None
    if (seen := sum(count for _, count in ranges)) != records:
        raise ValueError(f"{seen} of its {records} records can be read")
    return ranges


def write_lmdb(path: Path, records: Iterable[tuple[str, Pixels, int]]) -> None:
    """Writes (key, pixels, label) records to an LMDB. `path` is the data file, such as `train_lmdb/data.mdb`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    encoded = ((key.encode(), encode_datum(pixels, label)) for key, pixels, label in records)
    with lmdb.open(str(path), subdir=False, lock=False, map_size=2**40) as database:
        while batch := list(islice(encoded, _WRITE_BATCH)):
            with database.begin(write=True) as transaction:
                transaction.cursor().putmulti(batch)
