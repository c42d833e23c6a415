"""The cell in which readers of LMDBs and the like hand over an image: the struct of Spark's own image reader.

It has `height`, `width`, `nChannels`, OpenCV's type as `mode`, and as `data` the interleaved pixels, blue first. With
the mode -1, `data` is an image file.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.readers.image_decoding import BadRecord, Pixels, decode_image
from trainshed.data.readers.rows import WHERE
from trainshed.data.shards.schema import IMAGE, LABEL
from trainshed.errors import InputError

ID = "id"
_SIDES = ("height", "width", "nChannels")
_RECORD = pa.struct([*((name, pa.int32()) for name in (*_SIDES, "mode")), ("data", pa.large_binary())])
_FILE = -1
_DEPTHS = {"uint8": 0, "float32": 5}
# Python's own objects outweigh the pixels of very small images.
_LEAST_BYTES = 256

Record = dict[str, Any]
Row = tuple[str, Record | bytes, int | str, str]
"""An image's id, its cell, its label, and its file and record for messages."""


def is_record(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and set(_RECORD.names) <= set(kind.names))


def _mode(channels: int, dtype: str) -> int:
    return 8 * (channels - 1) + _DEPTHS[dtype]


def _dtype(mode: int) -> str:
    return "float32" if mode % 8 == _DEPTHS["float32"] else "uint8"


def raw_record(pixels: Pixels) -> Record:
    """Makes a cell of pixels whose colours are BGR."""
    mode = _mode(pixels.shape[2], pixels.dtype.name)
    return dict(zip(_SIDES, pixels.shape, strict=True)) | {"mode": mode, "data": pixels.tobytes()}


def file_record(file: bytes) -> Record:
    """Makes a cell of an image file that, as in Caffe, is not turned by its EXIF tag."""
    return dict.fromkeys((*_SIDES, "mode"), _FILE) | {"data": file}


def raw_records(shape: tuple[int, ...], dtype: str, count: int, pixels: Pixels | None) -> pa.Array:
    """Makes the cells of many images of one shape, without a copy. Without `pixels`, they tell only that shape."""
    data = pa.nulls(count, pa.large_binary())
    if pixels is not None:
        offsets = np.arange(count + 1, dtype=np.int64) * (pixels.nbytes // count)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(pixels))]
        data = pa.Array.from_buffers(pa.large_binary(), count, buffers)
    numbers = [np.full(count, number, np.int32) for number in (*shape, _mode(shape[2], dtype))]
    return pa.StructArray.from_arrays([*numbers, data], fields=list(_RECORD))


def caffeonspark_row(name: str, label: Any, shape: tuple[Any, ...], encoded: bool | None, data: Any, where: str) -> Row:
    """Reads the record that CaffeOnSpark keeps in DataFrames and SequenceFiles. `shape` is height, width, channels."""
    if not isinstance(data, bytes):
        raise InputError(f"{where} has no image bytes. Correct or remove it.")
    size = math.prod(shape) if all(isinstance(side, int) and side > 0 for side in shape) else None
    is_file = encoded or (encoded is None and len(data) != size)
    if not is_file and len(data) != size:
        sides = "x".join(map(str, shape))
        raise InputError(f"{where} has {len(data)} bytes for raw pixels of {sides}. Correct its size.")
    try:
        number = float(label)
    except (TypeError, ValueError):
        number = math.nan
    if not number.is_integer() or abs(number) >= 2**31:
        raise InputError(f"{where} has the label {label!r}. Make it a whole number.")
    cell = file_record(data) if is_file else raw_record(np.frombuffer(data, np.uint8).reshape(shape))
    return name, cell, int(number), where


def image_tables(rows: Iterable[Row], table_bytes: int) -> Iterator[pa.Table]:
    """Gathers rows into tables with the columns `id`, `image` and `label`."""
    pending: list[Row] = []
    size = 0

    def table() -> pa.Table:
        ids, cells, labels, places = zip(*pending, strict=True)
        images = pa.array(cells, _RECORD if isinstance(cells[0], dict) else pa.large_binary())
        return pa.table({ID: pa.array(ids), IMAGE: images, LABEL: pa.array(labels), WHERE: pa.array(places)})

    for row in rows:
        pending.append(row)
        size += max(len(row[1]["data"] if isinstance(row[1], dict) else row[1]), _LEAST_BYTES)
        if size >= table_bytes:
            yield table()
            pending, size = [], 0
    if pending:
        yield table()


def pixels_of(record: Record, upright: bool) -> tuple[Pixels, bytes | None]:
    """Returns a record's pixels, with three channels as RGB, and its file if it has one."""
    if record["mode"] == _FILE:
        return decode_image(record["data"], upright), record["data"]
    shape, values = tuple(record[side] for side in _SIDES), np.frombuffer(record["data"], _dtype(record["mode"]))
    if values.size != math.prod(shape):
        raise BadRecord(f"has {values.size} values for {'x'.join(map(str, shape))} pixels. Correct its size")
    return values.reshape(shape)[..., :: -1 if shape[2] == 3 else 1], None


def _numbers(records: pa.Array, name: str) -> Any:
    return np.asarray(records.field(name).fill_null(_FILE))


def rows_of_files(records: pa.Array) -> Any:
    return np.flatnonzero((_numbers(records, "mode") == _FILE) & np.asarray(records.is_valid()))


def raw_forms(records: pa.Array) -> list[tuple[tuple[int, ...], str, int]]:
    """Returns each shape and type that the raw pixels among some records have, with their number."""
    forms = np.stack([_numbers(records, name) for name in (*_SIDES, "mode")], axis=1)
    forms = forms[(forms[:, 3] != _FILE) & np.asarray(records.is_valid())]
    found, counts = (
        (forms[:1], [len(forms)]) if (forms == forms[:1]).all() else np.unique(forms, axis=0, return_counts=True)
    )
    return [(tuple(shape), _dtype(mode), int(n)) for (*shape, mode), n in zip(found.tolist(), counts, strict=False)]


def as_one_array(values: pa.Array, size: tuple[int, ...], dtype: str) -> Pixels | None:
    """Returns the BGR pixels of all cells without a copy, if they are raw records of this size and type."""
    if not is_record(values.type) or values.null_count or len(rows_of_files(values)):
        return None
    forms, data = raw_forms(values), values.field("data").cast(pa.large_binary())
    if [(shape[:2], found) for shape, found, _ in forms] != [(size, dtype)]:
        return None
    offsets = np.frombuffer(data.buffers()[1], np.int64, len(data) + 1, 8 * data.offset)
    if np.any(np.diff(offsets) != math.prod(forms[0][0]) * np.dtype(dtype).itemsize):
        return None
    return np.frombuffer(data.buffers()[2][offsets[0] : offsets[-1]], dtype).reshape(len(data), *forms[0][0])
