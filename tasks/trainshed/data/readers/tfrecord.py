"""Reads TFRecord files of `tf.train.Example`, without TensorFlow."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

import google_crc32c
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from trainshed.data.files.archives import decompressor, open_input
from trainshed.data.files.discovery import InputFile
from trainshed.data.readers.rows import ReadOptions, RowPiece, table_of
from trainshed.errors import InputError

_HEADER = struct.Struct("<QI")


@cache
def _example_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    messages: dict[str, list[tuple[str, Any, Any]]] = {
        "Bytes": [("value", many, field.TYPE_BYTES)],
        "Floats": [("value", many, field.TYPE_FLOAT)],
        "Integers": [("value", many, field.TYPE_INT64)],
        "Feature": [("bytes", one, "Bytes"), ("floats", one, "Floats"), ("integers", one, "Integers")],
        "Entry": [("key", one, field.TYPE_STRING), ("value", one, "Feature")],
        "Features": [("entries", many, "Entry")],
        "Example": [("features", one, "Features"), ("feature_lists", one, field.TYPE_BYTES)],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto2")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field_name, label, kind) in enumerate(fields, start=1):
            typed = {"type": field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field_name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _masked_checksum(data: bytes) -> int:
    checksum = int(google_crc32c.value(data))
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_record_header(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _masked_checksum(head[:8])


def _records(file: InputFile, stream: IO[bytes], first: int) -> Iterator[bytes]:
    while header := stream.read(_HEADER.size):
        data = stream.read(_HEADER.unpack(header)[0]) if is_record_header(header) else None
        if data is None or stream.read(4) != struct.pack("<I", _masked_checksum(data)):
            raise InputError(f"{file.uri}, row {first}: it is no TFRecord, or is damaged or cut short. Copy it again.")
        yield data
        first += 1


@dataclass(frozen=True)
class Examples(RowPiece):
    start: int = 0
    first_row: int = 0
    rows: int | None = None

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        records, size = [], 0
        with self.file.location.open(self.start) if self.start else open_input(self.file) as stream:
            for count, data in enumerate(_records(self.file, stream, self.first_row), start=1):
                records.append(self._features(data, self.first_row + count - 1))
                # As Python objects they take several times the room.
                if (size := size + 4 * len(data)) >= reading.piece_bytes:
                    yield self._table(records, reading)
                    records, size = [], 0
                if count == self.rows:
                    break
        if records:
            yield self._table(records, reading)

    def _features(self, data: bytes, row: int) -> dict[str, Any]:
        try:
            example = _example_class().FromString(data)
        except DecodeError:
            example = None
        if example is None or example.feature_lists or not example.features.entries:
            raise InputError(
                f"{self.file.uri}, row {row} is no tf.train.Example with features. Write the rows as such."
            )
        values = {entry.key: entry.value for entry in example.features.entries}
        return {
            name: list(each.bytes.value or each.floats.value or each.integers.value) or None
            for name, each in sorted(values.items())
        }

    def _table(self, records: list[dict[str, Any]], reading: ReadOptions) -> pa.Table:
        table = table_of(records, reading, self.file)
        return pa.table({name: _plain(table[name].combine_chunks()) for name in table.column_names})


def _plain(lists: pa.Array) -> pa.Array:
    """Every feature is a list, and text is bytes."""
    if not pa.types.is_list(lists.type):
        return lists
    if pa.types.is_binary(lists.type.value_type):
        with suppress(pa.ArrowInvalid):
            lists = lists.cast(pa.list_(pa.string()))
    return pc.list_element(lists, 0) if pc.max(pc.list_value_length(lists)).as_py() == 1 else lists


def tfrecord_pieces(file: InputFile, reading: ReadOptions, scratch: Path) -> list[RowPiece]:
    with file.location.open() as stream:
        head = stream.read(_HEADER.size)
    if file.size <= reading.piece_bytes or (decompressor(head) and not is_record_header(head)):
        return [Examples(file, file.size)]
    pieces: list[RowPiece] = []
    start, first, size, rows = 0, 0, 0, 0
    with file.location.open() as stream:
        for data in _records(file, stream, 0):
            size, rows = size + _HEADER.size + len(data) + 4, rows + 1
            if size >= reading.piece_bytes or start + size == file.size:
                pieces.append(Examples(file, size, start, first, rows))
                start, first, size, rows = start + size, first + rows, 0, 0
    return pieces
