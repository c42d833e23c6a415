"""Reads an HDF5 file as a table: each dataset is a column, with the rows along its first axis."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.data.files.discovery import InputFile
from trainshed.data.files.ranges import open_by_range
from trainshed.data.readers.rows import ReadOptions, RowPiece
from trainshed.errors import InputError
from trainshed.system.extras import require_extra


@contextmanager
def _datasets(file: InputFile) -> Iterator[dict[str, Any]]:
    require_extra("train", "Reading HDF5")
    import h5py

    found: dict[str, Any] = {}
    try:
        with open_by_range(file) as source, h5py.File(source, "r") as opened:
            opened.visititems(found.__setitem__)
            yield {name: each for name, each in found.items() if isinstance(each, h5py.Dataset) and each.shape}
    except OSError as error:
        raise InputError(f"{file.uri} is no HDF5 file, or is damaged ({error}). Copy it again.") from None


def row_shapes(file: InputFile) -> dict[str, tuple[int, ...]]:
    with _datasets(file) as datasets:
        return {name: dataset.shape[1:] for name, dataset in datasets.items()}


def _column(values: Any) -> pa.Array:
    flat = values.ravel()
    column = pa.array(flat.astype(flat.dtype.newbyteorder("=")) if flat.dtype.kind in "biuf" else flat.tolist())
    for size in reversed(values.shape[1:]):
        column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, size, dtype=np.int32), column)
    return column


@dataclass(frozen=True)
class Hdf5Rows(RowPiece):
    rows: slice

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        with _datasets(self.file) as datasets:
            names = reading.chosen(self.file, list(datasets))
            yield pa.table({name: _column(datasets[name][self.rows]) for name in names})


def hdf5_pieces(file: InputFile, reading: ReadOptions, scratch: Path) -> list[RowPiece]:
    with _datasets(file) as datasets:
        chosen = {name: datasets[name] for name in reading.chosen(file, list(datasets))}
        lengths = {name: len(dataset) for name, dataset in chosen.items()}
        row_bytes = sum(math.prod(each.shape[1:]) * each.dtype.itemsize for each in chosen.values())
    if len(set(lengths.values())) != 1 or not row_bytes:
        found = ", ".join(f"'{name}' has {length}" for name, length in lengths.items()) or "it has no dataset"
        raise InputError(f"{file.uri} needs datasets with the same number of rows, and {found}. Correct the file.")
    rows, step = max(lengths.values()), max(1, reading.piece_bytes // row_bytes)
    return [Hdf5Rows(file, min(step, rows - n) * row_bytes, slice(n, n + step)) for n in range(0, rows, step)]
