"""Decodes and encodes Caffe's Datum, the record of an LMDB: raw bytes, floats, or a JPEG or PNG file."""

from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from trainshed.data.readers.image_decoding import BadRecord, Pixels
from trainshed.data.readers.image_records import Record, file_record, raw_record


def _datum_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="datum.proto", syntax="proto2")
    message = file.message_type.add(name="Datum")
    kinds = {
        "channels": field.TYPE_INT32,
        "height": field.TYPE_INT32,
        "width": field.TYPE_INT32,
        "data": field.TYPE_BYTES,
        "label": field.TYPE_INT32,
        "float_data": field.TYPE_FLOAT,
        "encoded": field.TYPE_BOOL,
    }
    for number, (name, kind) in enumerate(kinds.items(), start=1):
        label = field.LABEL_REPEATED if name == "float_data" else field.LABEL_OPTIONAL
        message.field.add(name=name, number=number, type=kind, label=label)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Datum"))


Datum = _datum_class()
_REMEDY = "Write the LMDB again, or without this record"


def decode_datum(record: bytes) -> tuple[Record, int]:
    """Returns a Datum's image as a cell, and its label."""
    try:
        datum = Datum.FromString(record)
    except DecodeError:
        raise BadRecord(f"is not a Caffe Datum, or is damaged. {_REMEDY}") from None
    data = datum.data
    if datum.encoded:
        return file_record(data), datum.label
    shape = (datum.channels, datum.height, datum.width)
    values = np.frombuffer(data, np.uint8) if data else np.array(datum.float_data, np.float32)
    if min(shape) < 1 or values.size != shape[0] * shape[1] * shape[2]:
        raise BadRecord(f"is a Datum of {shape[0]}x{shape[1]}x{shape[2]} with {values.size} values. {_REMEDY}")
    if not data and not np.isfinite(values).all():
        raise BadRecord(f"holds NaN or infinity. {_REMEDY}")
    return raw_record(values.reshape(shape).transpose(1, 2, 0)), datum.label


def raw_prefix(record: bytes) -> tuple[bytes, tuple[int, int, int]] | None:
    """Returns the bytes before the pixels, and the image's shape.

    Returns None unless the record holds raw bytes and has its fields in the usual order.
    """
    try:
        datum = Datum.FromString(record)
    except DecodeError:
        return None
    shape = (datum.height, datum.width, datum.channels)
    start = Datum(channels=datum.channels, height=datum.height, width=datum.width, data=datum.data).SerializeToString()
    if min(shape) < 1 or len(datum.data) != shape[0] * shape[1] * shape[2] or not record.startswith(start):
        return None
    return start[: -len(datum.data)], shape


@lru_cache(2**16)
def raw_label(suffix: bytes) -> int | None:
    """Parses the label from the bytes after the pixels. Returns None if they hold anything else."""
    try:
        datum = Datum.FromString(suffix)
    except DecodeError:
        return None
    plain = not datum.encoded and {field.name for field, _ in datum.ListFields()} <= {"label", "encoded"}
    return int(datum.label) if plain else None


def encode_datum(pixels: Pixels, label: int) -> bytes:
    height, width, channels = pixels.shape
    planes = pixels.transpose(2, 0, 1)
    values = {"data": planes.tobytes()} if pixels.dtype == np.uint8 else {"float_data": planes.ravel().tolist()}
    return bytes(Datum(channels=channels, height=height, width=width, label=label, **values).SerializeToString())
