"""Finds what is alike among a shard's rows: constant columns and blank images."""

from typing import Any

import farmhash
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainshed.data.shards.arrow_io import column_array
from trainshed.data.shards.permutation import mix

Hashes = NDArray[np.uint64]
_FIRST_ROWS = 16
_WIDEST_MIXED = 8


def _hashes(table: pa.Table, key: str) -> Hashes:
    kind, values = table[key].type, column_array(table, key)
    if pa.types.is_list(kind):
        # A sentence is never empty, since it has its end token.
        lengths = pc.list_value_length(table[key]).to_numpy()
        starts = np.cumsum(lengths) - lengths
        places = np.arange(len(values)) - np.repeat(starts, lengths)
        return np.add.reduceat(mix(values + (places << 32)), starts)
    if not pa.types.is_large_binary(kind):
        values = np.ascontiguousarray(values).reshape(len(table), -1)
        if values.shape[1] <= _WIDEST_MIXED:
            return mix(*values.view(f"u{values.itemsize}").T)
    return np.array([farmhash.Fingerprint64(bytes(row)) for row in values], np.uint64)


def only_value(table: pa.Table, key: str) -> int | None:
    """Returns the hash of a column's value, if all rows have the same."""
    column = pa.table({key: table[key]})
    for rows in (column.slice(0, _FIRST_ROWS), column):
        if np.ptp(hashes := _hashes(rows, key)):
            return None
    return int(hashes[0])


def blank_images(pixels: NDArray[Any]) -> int:
    """Counts the images of one colour, among [image, pixel, channel]."""
    some = pixels[:, :: max(1, pixels.shape[1] // 7)]
    suspects = pixels[(some == some[:, :1]).all(axis=(1, 2))]
    return int((suspects == suspects[:, :1]).all(axis=(1, 2)).sum()) if pixels.shape[1] > 1 else 0
