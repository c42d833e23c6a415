"""The first pass over rows: has each format's reader copy the input files into parts."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pyarrow as pa

from trainshed.data.files.discovery import InputFile, partition_values
from trainshed.data.formats import Source
from trainshed.data.readers.csv.pieces import csv_pieces
from trainshed.data.readers.hdf5 import hdf5_pieces
from trainshed.data.readers.idx import idx_pieces
from trainshed.data.readers.image_folders import image_pieces
from trainshed.data.readers.jsonl import jsonl_pieces
from trainshed.data.readers.lmdb_offsets import lmdb_pieces
from trainshed.data.readers.orc import orc_pieces
from trainshed.data.readers.parquet import dataframe_pieces, parquet_pieces
from trainshed.data.readers.rows import Names, ReadOptions, RowPiece, grouped
from trainshed.data.readers.sequencefile import sequencefile_pieces
from trainshed.data.readers.tfrecord import tfrecord_pieces
from trainshed.data.tables.parts import Origin, PartsBySplit, TablePart, numbered, repeated, write_parts
from trainshed.data.tables.workspace import Workspace
from trainshed.store import Location

Reader = Callable[[InputFile, ReadOptions, Path], list[RowPiece]]

READERS: dict[str, dict[str, Reader]] = {
    "table": {
        "csv": csv_pieces,
        "jsonl": jsonl_pieces,
        "parquet": parquet_pieces,
        "orc": orc_pieces,
        "tfrecord": tfrecord_pieces,
        "hdf5": hdf5_pieces,
    },
    "images": {
        "lmdb": lmdb_pieces,
        "idx": idx_pieces,
        "parquet": dataframe_pieces,
        "sequencefile": sequencefile_pieces,
    },
}


def read_parts(
    work: Workspace, sources: Mapping[str, Source], reading: ReadOptions, sample: bool = False
) -> PartsBySplit:
    """Copies each split's rows into parts. With `sample`, only the first rows are read."""
    scratch, task_scratch, readers, is_table = (
        work.scratch,
        work.task_scratch,
        READERS[work.plan.kind],
        work.plan.kind == "table",
    )
    files = [
        (split, each.format, file)
        for split, each in sources.items()
        if each.format in readers
        for file in each.files
        if file.size
    ]
    found = work.map(lambda item: readers[item[1]](item[2], reading, task_scratch()), files)
    tasks = []
    for split, source in sources.items():
        pieces = [piece for (owner, *_), some in zip(files, found, strict=True) for piece in some if owner == split]
        pieces = (pieces if source.format in readers else image_pieces(source.files, reading))[: 1 if sample else None]
        origins = _origins(source, pieces)
        for numbers, _ in grouped([piece.size for piece in pieces], work.piece_bytes):
            tasks.append((split, [(pieces[n], origins[n], scratch / f"{split}-{n}") for n in numbers]))

    def read(piece: RowPiece, origin: Origin, stem: Location) -> list[TablePart]:
        tables = islice(piece.batches(reading, task_scratch()), 1 if sample else None)
        whole = (_with_partitions(table, piece.file) if is_table else table for table in tables)
        return write_parts(whole, origin, stem, reading.piece_bytes)

    written = work.map(lambda task: [part for item in task[1] for part in read(*item)], tasks)
    by_split = [(split, part) for (split, _), parts in zip(tasks, written, strict=True) for part in parts]
    return {split: numbered(part for owner, part in by_split if owner == split) for split in sources}


def _with_partitions(table: pa.Table, file: InputFile) -> pa.Table:
    for name, value in partition_values(file.below_source).items():
        if not Names(table.column_names).find(name):
            table = table.append_column(name, repeated(value, len(table)))
    return table


def _origins(source: Source, pieces: Sequence[RowPiece]) -> list[Origin]:
    if source.format == "images":
        return [Origin(piece.file.source, source.format) for piece in pieces]
    shared, by_file = posixpath.commonprefix([file.uri for file in source.files]).rpartition("/")[0], {}
    for number, file in enumerate(source.files):
        # Each file's path from the folder that they all share.
        prefix = file.name if len(source.files) == 1 else file.uri[len(shared) :].lstrip("/")
        numbers_alike = source.format in ("lmdb", "idx") and len(source.files) > 1
        place, folder, values = file.below_source, Location(file.uri).parent.uri, partition_values(file.uri)
        by_file[file.uri] = Origin(file.uri, source.format, prefix, place, folder, values, f"{number}:" * numbers_alike)
    return [replace(by_file[each.file.uri], has_semicolons=each.has_semicolons, fetch=each.fetch) for each in pieces]
