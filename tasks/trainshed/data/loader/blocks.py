"""Draws the rows of a scored split from which its intervals are estimated, each with its block."""

import math
from typing import NamedTuple

import numpy as np

from trainshed.data.loader.sample_order import Integers
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import BLOCKS, SIDE, Schema

_MOST_ROWS, _MOST_COSTLY_ROWS = 100_000, 10_000


class BlockedRows(NamedTuple):
    """For each row, its shard, its place there, and its block."""

    shards: Integers
    rows: Integers
    blocks: Integers


def is_plain_table(schema: Schema) -> bool:
    """Whether no input is a text, a sequence or an image, so that a row costs little."""
    return schema.sampling == "rows" and not any(e.type in ("text", "sequence", "image", "blob") for e in schema.inputs)


def is_costly(schema: Schema) -> bool:
    is_heavy = any(each.type == "image" or "encoder" in each.declared or each.is_given for each in schema.fields)
    return schema.sampling != "rows" or is_heavy


def most_rows(schema: Schema) -> int:
    """Returns how many rows are scored again, for an interval or to compare two models."""
    return _MOST_COSTLY_ROWS if is_costly(schema) else _MOST_ROWS


def blocked_rows(prepared: Prepared, split: str, most: int | None = None) -> BlockedRows:
    stored, most, found = prepared.manifest.splits[split], most or most_rows(prepared.schema), []
    for number in range(0, len(stored.shards), max(1, stored.rows // most)):
        table = read_table(prepared.folder / stored.shards[number].name)
        rows = np.arange(len(table))
        # Data that an earlier release prepared has no blocks.
        blocks = column_array(table, SIDE) if SIDE in table.column_names else rows % BLOCKS
        found.append(np.stack([np.full(len(rows), number), rows, blocks]))
    columns = np.concatenate(found, axis=1)
    return BlockedRows(*columns[:, :: math.ceil(columns.shape[1] / (2 * most))])
