"""Reads Parquet files by row group: a table, or CaffeOnSpark's image DataFrames with their `label` and `data`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trainshed.data.files.discovery import InputFile
from trainshed.data.files.ranges import open_by_range
from trainshed.data.readers.image_records import ID, Row, caffeonspark_row, image_tables
from trainshed.data.readers.rows import ReadOptions, RowPiece, grouped
from trainshed.errors import InputError

_REQUIRED = ("label", "data")
_SIDES = ("height", "width", "channels")


@contextmanager
def open_parquet(file: InputFile) -> Iterator[pq.ParquetFile]:
    try:
        with open_by_range(file) as source, pq.ParquetFile(source, page_checksum_verification=True) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{file.uri} is no Parquet file, or is damaged ({reason}). Copy it again.") from None


@dataclass(frozen=True)
class ParquetRows(RowPiece):
    """A piece that reads some row groups of a table."""

    groups: range
    batch_rows: int

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        with open_parquet(self.file) as parquet:
            names = reading.chosen(self.file, parquet.schema_arrow.names)
            for batch in parquet.iter_batches(self.batch_rows, list(self.groups), names, use_threads=False):
                yield pa.Table.from_batches([batch])


def parquet_pieces(file: InputFile, reading: ReadOptions, scratch: Path) -> list[RowPiece]:
    with open_parquet(file) as parquet:
        metadata = parquet.metadata
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    # Repeated values take far less room in the file than in memory.
    sizes = [max(group.total_byte_size, 8 * group.num_rows * metadata.num_columns) for group in groups]
    rows = max(1, reading.piece_bytes * metadata.num_rows // max(1, sum(sizes)))
    return [ParquetRows(file, size, numbers, rows) for numbers, size in grouped(sizes, reading.piece_bytes)]


@dataclass(frozen=True)
class ImageRowGroup(RowPiece):
    """A piece that reads the images in one row group of CaffeOnSpark's DataFrame."""

    number: int
    first_row: int
    columns: dict[str, str]
    """The file's name for each column that it has."""

    def batches(self, reading: ReadOptions, scratch: Path) -> Iterator[pa.Table]:
        tables = image_tables(self._rows(reading.table.raw_shape or (None, None, None)), reading.piece_bytes)
        return (table if ID in self.columns else table.drop_columns(ID) for table in tables)

    def _rows(self, raw_shape: tuple[int | None, ...]) -> Iterator[Row]:
        with open_parquet(self.file) as parquet:
            batches = parquet.iter_batches(64, [self.number], list(self.columns.values()), use_threads=False)
            for index, stored in enumerate((row for batch in batches for row in batch.to_pylist()), self.first_row):
                row = {role: stored[name] for role, name in self.columns.items()}
                name = f"{self.file.name}:{index}" if row.get(ID) is None else str(row[ID])
                shape = tuple(row.get(side) or default for side, default in zip(_SIDES, raw_shape, strict=True))
                where = f"{self.file.uri}, row {index}" + (f" ('{name}')" if ID in row else "")
                yield caffeonspark_row(name, row.get("label", 0), shape, row.get("encoded"), row["data"], where)


def dataframe_pieces(file: InputFile, reading: ReadOptions, scratch: Path) -> list[RowPiece]:
    table, labelled = reading.table, reading.labelled
    with open_parquet(file) as parquet:
        # Spark's column names ignore case.
        present = {name.lower(): name for name in parquet.schema_arrow.names}
        groups = [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]
    wanted = {role: role for role in ("id", *_REQUIRED, *_SIDES, "encoded")} | {
        str(k): v for k, v in table.columns.items()
    }
    for role in (role for role in (*_REQUIRED, *table.columns) if labelled or role != "label"):
        if wanted[role].lower() not in present:
            raise InputError(
                f"{file.uri} has no column '{wanted[role]}'; it has {', '.join(present.values())}. "
                f"Name the right one in data.table.columns.{role}, or, for a table of features, set data.label."
            )
    columns = {role: present[name.lower()] for role, name in wanted.items() if name.lower() in present}
    firsts = list(accumulate((group.num_rows for group in groups), initial=0))
    return [ImageRowGroup(file, group.total_byte_size, n, firsts[n], columns) for n, group in enumerate(groups)]
