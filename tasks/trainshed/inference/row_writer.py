"""Writes a worker's share of features or predictions, as JSON lines or Parquet."""

import base64
import io
import json
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainshed.data.loader.batches import POSITION
from trainshed.data.loader.sample_order import locate
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.arrow_io import read_table
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import KEPT, SAMPLE_ID
from trainshed.errors import TrainshedError
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.store.records import StoredFile

_FILE_BYTES = 16 * 2**20


def with_kept(batches: Iterator[Columns], inputs: Prepared) -> Iterator[Columns]:
    """Adds the input's columns that a prediction keeps. One that is named like an output gets `input/` in front."""
    shards = inputs.manifest.splits["test"].shards

    @lru_cache(2)
    def kept(shard: int) -> pa.Table:
        table = read_table(inputs.folder / shards[shard].name)
        return table.select([name for name in table.column_names if name.startswith(KEPT)])

    keeps = kept(0).num_columns
    for batch in batches:
        if keeps:
            found, rows = locate(batch[POSITION], [shard.rows for shard in shards])
            table = pa.concat_tables(kept(shard).take(rows[found == shard]) for shard in np.unique(found).tolist())
            for name in (name.removeprefix(KEPT) for name in table.column_names):
                batch[f"input/{name}" if name in batch else name] = table[KEPT + name].combine_chunks()
        yield batch


def write_rows(batches: Iterator[Columns], folder: Location, kind: str, rank: int, lease: Lease) -> list[StoredFile]:
    """Writes batches of NumPy or Arrow arrays into files of about 16 MiB."""
    files = []
    for number, columns in enumerate(_grouped_by_file(batches)):
        for name, column in columns.items():
            is_float = isinstance(column, np.ndarray) and column.dtype.kind == "f"
            if is_float and not (finite := np.isfinite(column).reshape(len(column), -1).all(1)).all():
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
        joins = {
            name: np.concatenate if isinstance(each, np.ndarray) else pa.concat_arrays for name, each in first.items()
        }
        yield {name: join([batch[name] for batch in group]) for name, join in joins.items() if name != POSITION}


def _plain(cell: Any) -> Any:
    """Returns a cell as JSON can hold it."""
    if isinstance(cell, dict):
        return {name: _plain(each) for name, each in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
    if isinstance(cell, float) and not math.isfinite(cell):
        return None
    return base64.b64encode(cell).decode() if isinstance(cell, bytes) else cell


def _json_values(column: Any) -> list[str]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        # NumPy prints the shortest text that reads back as the same float32.
        return [f"[{','.join(map(str, row))}]" if column.ndim > 1 else str(row) for row in column]
    return [json.dumps(_plain(cell), default=str) for cell in column.tolist()]


def _json_lines(columns: Columns) -> bytes:
    pairs = ([f"{json.dumps(name)}:{value}" for value in _json_values(column)] for name, column in columns.items())
    return "".join("{" + ",".join(row) + "}\n" for row in zip(*pairs, strict=True)).encode()


def _parquet(columns: Columns) -> bytes:
    arrays = {name: pa.array(list(each)) if getattr(each, "ndim", 1) > 1 else each for name, each in columns.items()}
    pq.write_table(pa.table(arrays), buffer := io.BytesIO())
    return buffer.getvalue()
