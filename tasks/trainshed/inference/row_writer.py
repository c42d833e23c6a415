"""Writes a worker's share of features or predictions, as JSON lines or Parquet."""

import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import SAMPLE_ID
from trainshed.errors import TrainshedError
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.store.records import StoredFile

_FILE_BYTES = 16 * 2**20


def write_rows(batches: Iterator[Columns], folder: Location, kind: str, rank: int, lease: Lease) -> list[StoredFile]:
    files = []
    for number, columns in enumerate(_grouped_by_file(batches)):
        for name, column in columns.items():
            if column.dtype.kind == "f" and not (finite := np.isfinite(column).reshape(len(column), -1).all(1)).all():
                raise TrainshedError(f"'{name}' is not finite for the record {columns[SAMPLE_ID][finite.argmin()]}.")
        data = _json_lines(columns) if kind == "json" else _parquet(columns)
        files.append(StoredFile.of(f"part-{rank:05d}-{number:05d}.{kind}", data))
        lease.check()
        (folder / files[-1].name).write(data)
    return files


def _grouped_by_file(batches: Iterator[Columns]) -> Iterator[Columns]:
    for first in batches:
        group, size = [first], sum(column.nbytes for column in first.values())
        while size * len(group) < _FILE_BYTES and (batch := next(batches, None)):
            group.append(batch)
        yield {name: np.concatenate([batch[name] for batch in group]) for name in first}


def _json_lines(columns: Columns) -> bytes:
    def value(column: NDArray[Any], row: int) -> str:
        if column.dtype == object:
            return json.dumps(column[row])
        # NumPy prints the shortest text that reads back as the same float32.
        return f"[{','.join(map(str, column[row]))}]" if column.ndim > 1 else str(column[row])

    def line(row: int) -> str:
        return "{" + ",".join(f"{json.dumps(name)}:{value(column, row)}" for name, column in columns.items()) + "}\n"

    return "".join(map(line, range(len(columns[SAMPLE_ID])))).encode()


def _as_arrow(column: NDArray[Any]) -> pa.Array:
    # Stated, since a file in which every list is empty would get another type than the rest.
    is_set = column.dtype == object and isinstance(column[0], list)
    return pa.array(list(column) if column.ndim > 1 else column, pa.list_(pa.string()) if is_set else None)


def _parquet(columns: Columns) -> bytes:
    arrays = {name: _as_arrow(column) for name, column in columns.items()}
    buffer = io.BytesIO()
    pq.write_table(pa.table(arrays), buffer)
    return buffer.getvalue()
