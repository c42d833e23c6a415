"""Reads MNIST's IDX format: one file of images and one of labels."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from trainshed.data.files.archives import open_input
from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.image_decoding import MAX_PIXELS, Picture, Pixels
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

    def read(self, index: int) -> Pixels:
        size = math.prod(self.shape) * self._dtype.itemsize
        data = self._stream.read(size)
        if len(data) < size:
            raise InputError(f"{self._file.uri} is cut short at record {index} of {self.count}. Copy it again.")
        return np.frombuffer(data, self._dtype).reshape(self.shape)

    def finish(self) -> None:
        if self._stream.read(1):
            raise InputError(f"{self._file.uri} goes on after its {self.count} records. Correct its header.")


@dataclass(frozen=True)
class IdxPair:
    """A piece that reads an IDX images file and the labels file beside it."""

    file: InputFile

    def pictures(self, scratch: Path) -> Iterator[Picture]:
        labels = self._labels()
        with open_input(self.file) as stream:
            images = _Records(self.file, stream, "images", (3, 4))
            if images.count != len(labels):
                raise InputError(
                    f"{self.file.uri} has {images.count} images but {len(labels)} labels lie beside it. "
                    "Use the two files of one data set."
                )
            for index, label in enumerate(labels):
                pixels, origin = np.atleast_3d(images.read(index)), f"{self.file.uri}, record {index}"
                if pixels.dtype != np.uint8:
                    pixels = pixels.astype(np.float32)
                    if not np.isfinite(pixels).all():
                        raise InputError(f"{origin} holds NaN or infinity. Correct or remove it.")
                yield Picture(f"{index:08d}", pixels, label, origin)
            images.finish()

    def _labels(self) -> list[int]:
        assert self.file.labels is not None
        with open_input(self.file.labels) as stream:
            records = _Records(self.file.labels, stream, "labels", (1,))
            labels = [int(records.read(index)) for index in range(records.count)]
            records.finish()
        return labels
