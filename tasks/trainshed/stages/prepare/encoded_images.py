"""The extra work of prepare for images that stay encoded, whose bytes and pixels are unknown until they are read."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.readers.image_decoding import centre_cropped, decode_image, recolored
from trainshed.data.shards.arrow_io import Part, read_table, write_table
from trainshed.data.shards.prepared import MEAN, write_array
from trainshed.data.shards.schema import IMAGE, Field, Schema
from trainshed.data.shards.writer import ShardStats
from trainshed.data.tables.parts import TablePart
from trainshed.spark.session import task_scratch
from trainshed.stages.prepare.passes import PrepareJob
from trainshed.store import Location
from trainshed.store.records import StoredFile

_ROWS_AT_ONCE = 64

Encode = Callable[[TablePart], pa.Table]
"""Turns a part into the columns of a shard."""


def encoded_parts(job: PrepareJob, parts: Mapping[str, Sequence[TablePart]], encode: Encode) -> dict[str, list[Part]]:
    """Encodes a table's rows in a pass of their own, so that the shards can be cut by their real bytes."""
    part_bytes = job.piece_bytes
    return job.first_pass(parts, lambda part, stem: _write_encoded(part, encode, stem, part_bytes))


def _write_encoded(part: TablePart, encode: Encode, stem: Location, part_bytes: int) -> list[Part]:
    written: list[Part] = []
    pending: list[pa.RecordBatch] = []

    def flush() -> None:
        table, location = pa.Table.from_batches(pending), Location(f"{stem}-encoded-{len(written)}.arrow")
        written.append(Part(location.uri, len(table), write_table(table, location).size))
        pending.clear()

    with tempfile.TemporaryDirectory(dir=task_scratch()) as folder:
        # Each slice reads the part anew.
        uri, sides = (each and str(Location(each).local_copy(Path(folder))) for each in (part.uri, part.sides))
        local = replace(part, uri=str(uri), sides=sides)
        for some in local.slices(_ROWS_AT_ONCE):
            table = encode(some)
            for rows in table.to_batches(max(1, len(table) * part_bytes // (4 * table.nbytes))):
                pending.append(rows)
                if sum(each.nbytes for each in pending) >= part_bytes:
                    flush()
        if pending:
            flush()
    return written


def mean_files(job: PrepareJob, schema: Schema, train: ShardStats) -> list[StoredFile]:
    """Writes the mean of the input `image`. If that means decoding it again, only for a recipe that subtracts it."""
    image = next((each for each in schema.inputs if each.key == IMAGE), None)
    if image is None or (image.encoded and not job.plan.needs_mean):
        return []
    shards, total = train.split().shards, train.pixels
    if image.encoded:
        files = job.spread([job.folder / shard.name for shard in shards])
        total = files.map(lambda file: _summed(file, image)).treeReduce(np.add)
    mean = (total / sum(shard.rows for shard in shards)).reshape(image.column.shape)
    return [write_array(job.folder / MEAN, mean)]


def _summed(shard: Location, image: Field) -> Any:
    height, width, channels = (side or 0 for side in image.column.shape)
    total = np.zeros((height, width, channels))
    for file in filter(None, read_table(shard)[IMAGE].to_pylist()):
        total += recolored(centre_cropped(decode_image(file), (height, width)), "rgb", image.fitted["color"])
    return total
