"""Reads an LMDB of raw pixels in two steps: first each record's offset in the file, and its pixels once it is shuffled.

The pixels are then moved only once.
"""

import ctypes
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trainshed.data.files.discovery import InputFile
from trainshed.data.files.local_copy import on_this_node
from trainshed.data.readers.caffe_datum import raw_label, raw_prefix
from trainshed.data.readers.image_records import ID, raw_forms, raw_records
from trainshed.data.readers.lmdb import KeyRange, key_ranges, open_lmdb, record_name
from trainshed.data.readers.rows import HIDDEN, Fetch, ReadOptions, RowPiece, grouped
from trainshed.data.shards.schema import IMAGE, LABEL
from trainshed.errors import InputError

# Reading in shuffled order is fast only from the page cache. Larger files go through Spark's shuffle.
_LARGEST_BYTES = 4 * 2**30
_OFFSET = f"{HIDDEN}offset"
_RANGES_IN_TWO_PIECES = 128
_CACHED_BYTES = 2**18


class _Index(NamedTuple):
    shape: tuple[int, ...]
    names: list[str]
    labels: list[int]
    offsets: Any


def _start_of_mapping(value: memoryview, page_size: int) -> int:
    """Returns the address at which the LMDB file is mapped.

    py-lmdb does not expose it, but each of LMDB's pages begins with its own number.
    """
    page = pa.py_buffer(value).address // page_size * page_size
    return int(page - ctypes.c_size_t.from_address(page).value * page_size)


def _index(keys: KeyRange, path: Path) -> _Index | None:
    """Returns the names, labels and pixel offsets of a key range, or None unless all are raw bytes of one shape."""
    with open_lmdb(path) as database, database.begin(buffers=True) as transaction:
        cursor, page_size = transaction.cursor(), database.stat()["psize"]
        cursor.set_range(keys.first_key)
        first = bytes(cursor.value())
        if (layout := raw_prefix(first)) is None or page_size != os.sysconf("SC_PAGE_SIZE"):
            return None
        (prefix, shape), start = layout, _start_of_mapping(cursor.value(), page_size)
        head, end = len(prefix), len(prefix) + int(np.prod(shape))
        names, labels, addresses = [], [], []
        for key, value in islice(cursor, keys.records):
            if len(value) < end or value[:head] != prefix or (label := raw_label(bytes(value[end:]))) is None:
                return None
            names.append(record_name(bytes(key)))
            labels.append(label)
            addresses.append(pa.py_buffer(value).address)
    offsets = np.array(addresses) - start
    with path.open("rb") as file:
        indexed = offsets[0] >= 0 and os.pread(file.fileno(), len(first), offsets[0]) == first
    return _Index(shape, names, labels, offsets + head) if indexed else None


@dataclass(frozen=True)
class RawRecords(RowPiece):
    """A piece that reads the ids, labels and offsets of some key ranges. Other records than raw ones are read whole."""

    ranges: Sequence[KeyRange]

    @property
    def fetch(self) -> Fetch:
        return partial(_with_pixels, self.file)

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        for keys in self.ranges:
            if index := _index(keys, on_this_node(self.file, scratch)):
                cells = raw_records(index.shape, "uint8", len(index.names), None)
                yield pa.table({ID: index.names, IMAGE: cells, LABEL: index.labels, _OFFSET: index.offsets})
            else:
                yield from keys.batches(reading, scratch)


def _with_pixels(file: InputFile, table: pa.Table, scratch: Path) -> pa.Table:
    if _OFFSET not in table.column_names:
        return table
    cells, offsets, blocks = table[IMAGE].combine_chunks(), table[_OFFSET].to_numpy(), []
    # Each key range has one shape, so the rows mostly do too.
    step = len(cells) if len(raw_forms(cells)) == 1 else 1
    with on_this_node(file, scratch).open("rb") as opened:
        for first in range(0, len(cells), step):
            [(shape, _, _)] = raw_forms(cells.slice(first, 1))
            pixels = _read(opened.fileno(), offsets[first : first + step], shape, file)
            blocks.append(raw_records(shape, "uint8", len(pixels), pixels))
    return table.set_column(table.column_names.index(IMAGE), IMAGE, pa.chunked_array(blocks))


def _read(descriptor: int, offsets: Any, shape: tuple[int, ...], file: InputFile) -> Any:
    height, width, channels = shape
    images, size = np.empty((len(offsets), *shape), np.uint8), height * width * channels
    # A few at a time, which stay in the processor's cache until they are interleaved.
    planes = np.empty((step := _CACHED_BYTES // size + 1, channels, height, width), np.uint8)
    buffers = [[row.data] for row in planes.reshape(step, size)]
    for first in range(0, len(offsets), step):
        some = offsets[first : first + step].tolist()
        if sum(map(os.preadv, repeat(descriptor), buffers, some)) != size * len(some):
            raise InputError(f"{file.uri} is damaged or cut short. Copy it again.")
        # Twice as fast as NumPy's own transposition, whose inner loop would be three bytes long.
        for channel in range(channels):
            images[first : first + step, ..., channel] = planes[: len(some), channel]
    return images


def lmdb_pieces(file: InputFile, reading: ReadOptions, scratch: Path) -> list[RowPiece]:
    ranges = key_ranges(file, reading.piece_bytes, scratch)
    if (
        not ranges
        or file.size > _LARGEST_BYTES
        or not _index(replace(ranges[0], records=1), on_this_node(file, scratch))
    ):
        return [*ranges]
    # An even number of equal pieces. Each task costs Spark a tenth of a second, and a range takes a hundredth.
    pieces = 2 * math.ceil(len(ranges) / _RANGES_IN_TWO_PIECES)
    groups = grouped([1] * len(ranges), math.ceil(len(ranges) / pieces))
    return [RawRecords(file, reading.piece_bytes, ranges[numbers.start : numbers.stop]) for numbers, _ in groups]
