"""Holds a bounded sample of a split's rows in memory, as they are stored."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainshed.data.loader.blocks import blocked_rows
from trainshed.data.loader.sample_order import Integers
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.arrow_io import column_array, read_table
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import KEPT, SAMPLE_ID

_MOST_VALUES = 2**25


@dataclass(frozen=True)
class RowSample:
    """Some rows' columns by key, with their ids, their blocks and the columns that were kept for slices."""

    columns: Columns
    ids: pa.Array
    blocks: Integers
    kept: dict[str, pa.Array]

    def __len__(self) -> int:
        return len(self.blocks)

    def rows(self, chosen: Integers) -> Columns:
        return {key: column[chosen] for key, column in self.columns.items()}


def values_of_a_row(prepared: Prepared) -> int:
    return sum(math.prod(filter(None, column.shape)) for column in prepared.manifest.columns.values())


def sample_rows(prepared: Prepared, split: str, most: int) -> RowSample:
    """Returns all rows, or between `most` and twice as many, evenly spread. Of very wide rows there are fewer."""
    shards, rows, blocks = blocked_rows(prepared, split, max(1, min(most, _MOST_VALUES // values_of_a_row(prepared))))
    files, encoded = prepared.manifest.splits[split].shards, prepared.schema.encoded_keys
    tables = [read_table(prepared.folder / files[n].name).take(rows[shards == n]) for n in np.unique(shards)]
    table = pa.concat_tables(tables).combine_chunks()
    columns = {
        key: column_array(table, key, () if key in encoded else tuple(filter(None, column.shape)))
        for key, column in prepared.manifest.columns.items()
        if key != SAMPLE_ID
    }
    kept = {name.removeprefix(KEPT): table[name].chunk(0) for name in table.column_names if name.startswith(KEPT)}
    return RowSample(columns, table[SAMPLE_ID].chunk(0), blocks, kept)
