"""Reads MNIST's IDX format: one file of images and one of labels."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from trainshed.data.files.archives import open_input
from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.image_decoding import MAX_PIXELS, Pixels
from trainshed.data.readers.image_records import ID, raw_records
from trainshed.data.readers.rows import ReadOptions, RowPiece
from trainshed.data.shards.schema import IMAGE, LABEL
from trainshed.errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class _Records:
    def __init__(self, file: InputFile, stream: IO[bytes], kind: str, ranks: tuple[int, ...]) -> None:
        self._file, self._stream = file, stream
        magic = stream.read(4)
        valid = len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _TYPES and magic[3] in ranks
        sizes = stream.read(4 * magic[3]) if valid else b""
        if valid and len(sizes) == 4 * magic[3]:
            self.count, *self.shape = struct.unpack(f">{magic[3]}I", sizes)
            self._dtype: np.dtype[Any] = np.dtype(_TYPES[magic[2]])
            if 0 < math.prod(self.shape) <= MAX_PIXELS and (kind == "images" or self._dtype.kind != "f"):
                return
        raise InputError(f"{file.uri} is not an IDX file of {kind}. Check the path, or copy the file again.")

    def read(self, first: int, count: int) -> Pixels:
        size = math.prod(self.shape) * self._dtype.itemsize
        data = self._stream.read(size * count)
        if len(data) < size * count:
            index = first + len(data) // size
            raise InputError(f"{self._file.uri} is cut short at record {index} of {self.count}. Copy it again.")
        return np.frombuffer(data, self._dtype).reshape(count, *self.shape)

    def finish(self) -> None:
        if self._stream.read(1):
            raise InputError(f"{self._file.uri} goes on after its {self.count} records. Correct its header.")


@dataclass(frozen=True)
class IdxPair(RowPiece):
    """A piece that reads an IDX images file and the labels file beside it."""

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        labels = self._labels()
        with open_input(self.file) as stream:
            images = _Records(self.file, stream, "images", (3, 4))
            if images.count != len(labels):
                raise InputError(
                    f"{self.file.uri} has {images.count} images but {len(labels)} labels lie beside it. "
                    "Use the two files of one data set."
                )
            shape, step = (*images.shape, 1)[:3], max(1, reading.piece_bytes // math.prod(images.shape))
            for first in range(0, images.count, step):
                numbers = range(first, min(first + step, images.count))
                pixels = images.read(first, len(numbers)).reshape(-1, *shape)
                pixels = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
                if pixels.dtype != np.uint8 and not (finite := np.isfinite(pixels).all(axis=(1, 2, 3))).all():
                    where = f"{self.file.uri}, record {first + finite.argmin()}"
                    raise InputError(f"{where} holds NaN or infinity. Correct or remove it.")
                # IDX has red first, and a record blue.
                cells = raw_records(shape, pixels.dtype.name, len(numbers), pixels[..., :: -1 if shape[2] == 3 else 1])
                yield pa.table({ID: [f"{n:08d}" for n in numbers], IMAGE: cells, LABEL: labels[first : numbers.stop]})
            images.finish()

    def _labels(self) -> Pixels:
        assert self.file.labels is not None
        with open_input(self.file.labels) as stream:
            records = _Records(self.file.labels, stream, "labels", (1,))
            labels = records.read(0, records.count).astype(np.int64)
            records.finish()
        return labels


def idx_pieces(file: InputFile, reading: ReadOptions, scratch: Path) -> list[RowPiece]:
    # Unpacked, it may be many times its size, so it gets a task to itself.
    return [IdxPair(file, reading.piece_bytes)]
