"""Reads CaffeOnSpark's image DataFrames: Parquet with `label` and `data`, and optionally an id and the image's size."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trainshed.config.recipe import Table
from trainshed.data.files.discovery import InputFile
from trainshed.data.files.local_copy import on_this_node
from trainshed.data.readers.caffe_rows import picture_of
from trainshed.data.readers.image_decoding import Picture
from trainshed.errors import InputError

_REQUIRED = ("label", "data")
_SIDES = ("height", "width", "channels")


@contextmanager
def open_parquet(file: InputFile, scratch: Path) -> Iterator[pq.ParquetFile]:
    path = on_this_node(file, scratch)
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{file.uri} is no Parquet file, or is damaged ({reason}). Copy it again.") from None


@dataclass(frozen=True)
class RowGroup:
    """A piece that reads the images in one Parquet row group."""

    file: InputFile
    number: int
    first_row: int
    columns: dict[str, str]
    """The file's name for each column that it has."""
    raw_shape: tuple[int | None, ...]

    def pictures(self, scratch: Path) -> Iterator[Picture]:
        with open_parquet(self.file, scratch) as parquet:
            batches = parquet.iter_batches(64, [self.number], list(self.columns.values()), use_threads=False)
            for index, stored in enumerate((row for batch in batches for row in batch.to_pylist()), self.first_row):
                row = {role: stored[name] for role, name in self.columns.items()}
                name = f"{self.file.name}:{index}" if row.get("id") is None else str(row["id"])
                shape = tuple(row.get(side) or default for side, default in zip(_SIDES, self.raw_shape, strict=True))
                origin = f"{self.file.uri}, row {index}" + (f" ('{name}')" if "id" in row else "")
                yield picture_of(name, row.get("label", 0), shape, row.get("encoded"), row["data"], origin)


def row_groups(file: InputFile, table: Table, scratch: Path, labelled: bool = True) -> list[RowGroup]:
    with open_parquet(file, scratch) as parquet:
        # Spark's column names ignore case.
        present = {name.lower(): name for name in parquet.schema_arrow.names}
        rows = [parquet.metadata.row_group(number).num_rows for number in range(parquet.num_row_groups)]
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
    shape = table.raw_shape or (None, None, None)
    return [RowGroup(file, number, sum(rows[:number]), columns, shape) for number in range(len(rows))]
