"""Reads CaffeOnSpark's SequenceFiles, whose keys are serialised Java tuples and whose values are images.

The format is read here and not by Hadoop, since Spark without extra jars cannot open S3.
"""

import bz2
import gzip
import io
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from trainshed.data.files.archives import open_input
from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.image_records import Row, caffeonspark_row, image_tables
from trainshed.data.readers.rows import ReadOptions, RowPiece
from trainshed.errors import InputError

_BYTES_WRITABLE = b"org.apache.hadoop.io.BytesWritable"
_CODECS: dict[str, Callable[[bytes], bytes]] = {
    "DefaultCodec": zlib.decompress,
    "DeflateCodec": zlib.decompress,
    "GzipCodec": gzip.decompress,
    "BZip2Codec": bz2.decompress,
}
_SYNC_FOLLOWS = -1

# Java's object serialisation, in which the keys are written.
_JAVA_HEADER = b"\xac\xed\x00\x05"
_NULL, _REFERENCE, _CLASS, _OBJECT, _STRING, _END_OF_BLOCK = 0x70, 0x71, 0x72, 0x73, 0x74, 0x78
_FIRST_HANDLE = 0x7E0000
_PRIMITIVES = {"B": "b", "C": "H", "D": "d", "F": "f", "I": "i", "J": "q", "S": "h", "Z": "?"}
_MAX_DEPTH = 8


@dataclass(frozen=True)
class SequenceFile(RowPiece):
    """A piece that reads one whole SequenceFile."""

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        return image_tables(self._rows(), reading.piece_bytes)

    def _rows(self) -> Iterator[Row]:
        index = 0
        with open_input(self.file) as stream:
            try:
                for key, value in _records(stream):
                    # A BytesWritable starts with its length.
                    yield self._row(read_fields(key[4:]), value[4:], index)
                    index += 1
            except (ValueError, OSError) as error:
                raise InputError(
                    f"{self.file.uri}, record {index} cannot be read: it has {error}. Use an undamaged SequenceFile "
                    "of images from CaffeOnSpark, with no compression, zlib, gzip or bzip2."
                ) from None

    def _row(self, key: dict[str, object], data: bytes, index: int) -> Row:
        name, label = str(key.get("_1", key.get("first"))), key.get("_2", key.get("second"))
        shape, encoded = (key.get("_4"), key.get("_5"), key.get("_3")), bool(key.get("_6", True))
        return caffeonspark_row(name, label, shape, encoded, data, f"{self.file.uri}, record {index} ('{name}')")


def sequencefile_pieces(file: InputFile, reading: ReadOptions, scratch: Path) -> list[RowPiece]:
    return [SequenceFile(file, file.size)]


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size) if 0 <= size < 2**31 else b""
    if len(data) != size:
        raise ValueError("fewer bytes than it declares")
    return data


def _integer(stream: IO[bytes]) -> int:
    return int.from_bytes(_read_exactly(stream, 4), signed=True)


def _varint(stream: IO[bytes]) -> int:
    """Reads Hadoop's variable-length integer: the number itself if small, else a byte count and those bytes."""
    (first,) = struct.unpack("b", _read_exactly(stream, 1))
    return int(first) if first >= -112 else int.from_bytes(_read_exactly(stream, -112 - first))


def _sized(stream: IO[bytes]) -> bytes:
    return _read_exactly(stream, _varint(stream))


def _records(stream: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    if stream.read(4) != b"SEQ\x06" or (_sized(stream), _sized(stream)) != (_BYTES_WRITABLE, _BYTES_WRITABLE):
        raise ValueError("no header that declares BytesWritable keys and values")
    compressed, in_blocks = _read_exactly(stream, 2)
    codec = _sized(stream).decode().rsplit(".", 1)[-1] if compressed else None
    if codec and codec not in _CODECS:
        raise ValueError(f"the compression {codec}")
    decompress = _CODECS[codec] if codec else bytes
    for _ in range(2 * _integer(stream)):
        _sized(stream)  # metadata
    sync = _read_exactly(stream, 16)
    while head := stream.read(4):
        length = _integer(io.BytesIO(head))
        if length != _SYNC_FOLLOWS:
            key = _read_exactly(stream, _integer(stream))
            yield key, decompress(_read_exactly(stream, length - len(key)))
        elif _read_exactly(stream, 16) != sync:
            raise ValueError("a wrong sync marker")
        elif in_blocks:
            count = _varint(stream)
            key_sizes, keys, value_sizes, values = (io.BytesIO(decompress(_sized(stream))) for _ in range(4))
            for _ in range(count):
                yield _read_exactly(keys, _varint(key_sizes)), _read_exactly(values, _varint(value_sizes))


def read_fields(data: bytes) -> dict[str, Any]:
    """Returns the fields of a serialised Java object of strings and numbers. Raises ValueError for anything else."""
    try:
        fields = _JavaReader(data[len(_JAVA_HEADER) :]).value(0) if data.startswith(_JAVA_HEADER) else None
    except (struct.error, LookupError, TypeError) as error:
        raise ValueError("a damaged Java object") from error
    if not isinstance(fields, dict):
        raise ValueError("no serialised Java object")
    return fields


class _JavaReader:
    """Parses the subset of Java's object serialisation that the keys use."""

    def __init__(self, data: bytes) -> None:
        self._data = io.BytesIO(data)
        self._handles: list[Any] = []

    def _number(self, code: str) -> Any:
        return struct.unpack(f">{code}", self._data.read(struct.calcsize(f">{code}")))[0]

    def _text(self) -> str:
        # Java writes a character beyond U+FFFF as two surrogates, each in three bytes.
        halves = self._data.read(self._number("H")).decode(errors="surrogatepass")
        return halves.encode("utf-16", "surrogatepass").decode("utf-16")

    def value(self, depth: int) -> Any:
        tag = self._number("B")
        if tag == _NULL:
            return None
        if tag == _REFERENCE:
            return self._handles[self._number("I") - _FIRST_HANDLE]
        if tag == _STRING:
            self._handles.append(self._text())
            return self._handles[-1]
        if tag not in (_CLASS, _OBJECT) or depth > _MAX_DEPTH:
            raise ValueError("a Java object with more than strings and numbers")
        return self._class(depth + 1) if tag == _CLASS else self._object(depth + 1)

    def _class(self, depth: int) -> list[tuple[str, str]]:
        """Reads a class descriptor, and returns each field's name and type code, those of superclasses first."""
        self._text()
        self._data.read(8 + 1)  # the version and the flags
        fields: list[tuple[str, str]] = []
        self._handles.append(fields)
        for _ in range(self._number("H")):
            code = chr(self._number("B"))
            fields.append((self._text(), code))
            if code not in _PRIMITIVES:
                self.value(depth)
        if self._number("B") != _END_OF_BLOCK:
            raise ValueError("a Java class with annotations")
        fields[:0] = self.value(depth) or []
        return fields

    def _object(self, depth: int) -> Any:
        layout = self.value(depth)
        handle = len(self._handles)
        self._handles.append(None)
        fields = {
            name: self._number(_PRIMITIVES[code]) if code in _PRIMITIVES else self.value(depth) for name, code in layout
        }
        self._handles[handle] = fields["value"] if fields.keys() == {"value"} else fields
        return self._handles[handle]
