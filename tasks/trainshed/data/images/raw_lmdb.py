"""Shuffles an LMDB of raw pixels without moving them twice: it shuffles the records' offsets, then reads the pixels."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trainshed.data.files.discovery import InputFile
from trainshed.data.files.local_copy import on_this_node
from trainshed.data.images.parts import ImagePart, ImageSpec
from trainshed.data.readers.caffe_datum import raw_label, raw_prefix
from trainshed.data.readers.image_decoding import recolored
from trainshed.data.readers.lmdb import KeyRange, open_lmdb, record_name
from trainshed.data.shards.arrow_io import tensor_column, write_table
from trainshed.errors import InputError
from trainshed.store import Location

# Reading in shuffled order is fast only from the page cache. Larger files go through Spark's shuffle.
LARGEST_BYTES = 4 * 2**30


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


def index_part(ranges: Sequence[KeyRange], location: Location, scratch: Path) -> ImagePart | None:
    """Writes a part that holds each record's `offset` in place of its image, for key ranges of one file.

    Returns None if the records cannot be read by offset.
    """
    file = ranges[0].file
    indexes: list[_Index] = []
    for keys in ranges:
        index = _index(keys, on_this_node(file, scratch))
        if index is None or (indexes and index.shape != indexes[0].shape):
            return None
        indexes.append(index)
    names = [name for index in indexes for name in index.names]
    labels = [label for index in indexes for label in index.labels]
    offsets = np.concatenate([index.offsets for index in indexes])
    write_table(pa.table({"SampleID": names, "offset": offsets, "label": pa.array(labels, pa.int32())}), location)
    firsts = dict(zip(reversed(labels), reversed(names), strict=True))
    origins: dict[int | str, str] = {label: f"{file.uri}, record '{name}'" for label, name in firsts.items()}
    spec = ImageSpec(indexes[0].shape, "uint8", f"{file.uri}, record '{names[0]}'")
    return ImagePart(location.uri, len(names), len(names) * int(np.prod(spec.shape)), spec, file.source, origins)


@dataclass(frozen=True)
class PixelLoader:
    """Replaces a table's `offset` column with the images at those offsets in the LMDB."""

    file: InputFile
    shape: tuple[int, ...]
    color: str

    def load(self, table: pa.Table, scratch: Path) -> pa.Table:
        height, width, channels = self.shape
        offsets, size = table["offset"].to_numpy(), height * width * channels
        planes = np.empty((len(table), channels, height, width), np.uint8)
        memory, order = planes.reshape(-1).data, np.argsort(offsets)
        with on_this_node(self.file, scratch).open("rb") as file:
            descriptor = file.fileno()
            for start, offset in zip((order * size).tolist(), offsets[order].tolist(), strict=True):
                if os.preadv(descriptor, [memory[start : start + size]], offset) != size:
                    raise InputError(f"{self.file.uri} is damaged or cut short. Copy it again.")
        images = np.empty((len(table), *self.shape), np.uint8)
        # Twice as fast as NumPy's own transposition, whose inner loop would be three bytes long.
        for channel in range(channels):
            images[..., channel] = planes[:, channel]
        return table.set_column(1, "image", tensor_column(recolored(images, "bgr", self.color)))
