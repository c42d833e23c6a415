"""Reads and writes shards and parts: uncompressed Arrow files, which a worker memory-maps instead of parsing."""

import io
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainshed.store import Location
from trainshed.store.folder import write_uncached
from trainshed.store.records import StoredFile


@dataclass(frozen=True)
class Part:
    """A scratch file that prepare's first pass writes. It holds records of one Spark task, in input order."""

    uri: str
    rows: int
    size: int
    sides: str | None = field(default=None, kw_only=True)
    """The file that has a byte for each row of the scratch file, as the column SIDE holds it."""

    def read_sides(self) -> NDArray[np.uint8] | None:
        return np.frombuffer(Location(self.sides).read(), np.uint8) if self.sides else None


def serialize(table: pa.Table) -> bytes:
    # BytesIO hands its bytes over without a copy, which Arrow's own buffers cannot.
    buffer = io.BytesIO()
    with pa.ipc.new_file(buffer, table.schema) as writer:
        writer.write_table(table.combine_chunks() if any(c.num_chunks > 1 for c in table.columns) else table)
    return buffer.getvalue()


def deserialize(data: bytes) -> pa.Table:
    return pa.ipc.open_file(pa.py_buffer(data)).read_all()


def write_table(table: pa.Table, location: Location, read_soon: bool = True) -> StoredFile:
    data = serialize(table)
    with ThreadPoolExecutor(1) as hasher:
        # A write mostly waits, for the disk or the network.
        stored = hasher.submit(StoredFile.of, location.name, data)
        if location.local_path and not read_soon:
            write_uncached(location.local_path, data)
        else:
            location.write(data)
    return stored.result()


def read_table(location: Location) -> pa.Table:
    if location.local_path is None:
        return deserialize(location.read())
    with pa.memory_map(str(location.local_path)) as file:
        return pa.ipc.open_file(file).read_all()


def tensor_column(rows: NDArray[Any]) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(rows).reshape(-1), math.prod(rows.shape[1:]))


def file_column(files: Sequence[bytes] | NDArray[Any]) -> pa.Array:
    return pa.array(files, pa.large_binary())


def column_array(table: pa.Table, name: str, shape: tuple[int, ...] = ()) -> NDArray[Any]:
    """Returns a column as a NumPy array, without a copy. Variable-length lists, such as sentences, are joined."""
    column = table[name].chunk(0) if table[name].num_chunks == 1 else table[name].combine_chunks()
    values = column.flatten() if pa.types.is_nested(column.type) else column
    array: NDArray[Any] = values.to_numpy(zero_copy_only=False)
    return array.reshape(-1, *shape)
