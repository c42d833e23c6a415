"""Prepares labelled images on Spark, from LMDBs, IDX files, folders, tars, Parquet and SequenceFiles."""

import pyarrow as pa

from trainshed.data.catalog import Catalog
from trainshed.data.columns.image_layout import decide_layout
from trainshed.data.columns.image_parts import ImagePart, ImagePiece, write_image_parts
from trainshed.data.columns.raw_lmdb import LARGEST_BYTES, PixelLoader, index_part
from trainshed.data.formats import Source
from trainshed.data.loader.sample_order import share
from trainshed.data.readers.idx import IdxPair
from trainshed.data.readers.image_folders import image_pieces
from trainshed.data.readers.lmdb import key_ranges
from trainshed.data.readers.parquet import row_groups
from trainshed.data.readers.sequencefile import SequenceFile
from trainshed.data.shards.arrow_io import read_table
from trainshed.data.shards.prepared import MEAN, Manifest, write_array
from trainshed.spark.session import task_scratch
from trainshed.spec import Column
from trainshed.stages.prepare.passes import IndexedPart, PrepareJob, splits_of
from trainshed.store import Location


def image_parts(
    job: PrepareJob, sources: dict[str, Source], resize: tuple[int, int] | None, labelled: bool = True
) -> dict[str, list[ImagePart]]:
    size = job.piece_bytes
    pieces = {split: _pieces(job, source, labelled) for split, source in sources.items()}
    return job.first_pass(
        pieces, lambda item, stem: write_image_parts(item[0], resize, item[1], stem, size, task_scratch())
    )


def prepare_images(job: PrepareJob, catalog: Catalog) -> Manifest:
    transform = job.recipe.transform
    formats = {split: source.format for split, source in catalog.splits.items()}
    indexed = _indexed_parts(job, catalog.splits["train"])
    others = {split: source for split, source in catalog.splits.items() if split != "train" or not indexed}
    parts = {"train": indexed} | (image_parts(job, others, transform.resize) if others else {})
    layout = decide_layout(parts, formats["train"], transform.color, job.recipe.data.classes)
    # Held-out images are drawn from all over, also in source order: files often come sorted by class.
    placement = job.placement(parts["train"], scattered=True)
    loader = PixelLoader(catalog.splits["train"].files[0], parts["train"][0].spec.shape, layout.color)
    is_indexed = bool(indexed)

    def finish(item: IndexedPart) -> pa.Table:
        if is_indexed and item.split == "train":
            return read_table(Location(item.part.uri))
        return layout.finish(item.part, formats[item.split])

    load = (lambda table: loader.load(table, task_scratch())) if indexed else None
    split_stats = job.second_pass(parts, placement, finish, load=load)

    mean = (split_stats["train"].sums / placement.kept).reshape(layout.shape)
    return Manifest(
        order=job.order,
        columns={
            "SampleID": Column((), "string"),
            "image": Column(layout.shape, layout.dtype),
            "label": Column((), "int32"),
        },
        splits=splits_of(split_stats),
        num_classes=layout.num_classes,
        class_names=layout.class_names,
        color=layout.color,
        files=[write_array(job.folder / MEAN, mean)],
    )


def _indexed_parts(job: PrepareJob, source: Source) -> list[ImagePart]:
    """Returns parts that hold offsets instead of pixels, if the training data is one LMDB that can be shuffled so.

    Otherwise the list is empty.
    """
    suits = source.format == "lmdb" and len(source.files) == 1 and source.files[0].size <= LARGEST_BYTES
    if not suits or job.order != "shuffled" or job.recipe.transform.resize:
        return []
    size, scratch = job.piece_bytes, job.scratch
    ranges = job.spread(source.files).flatMap(lambda file: key_ranges(file, size, task_scratch())).collect()
    tasks = min(len(ranges), job.spark.defaultParallelism)
    groups = [[ranges[n] for n in share(len(ranges), task, tasks)] for task in range(tasks)]
    work = job.spread(list(enumerate(groups)))
    parts = work.map(lambda item: index_part(item[1], scratch / f"index-{item[0]}.arrow", task_scratch())).collect()
    alike = len({part and part.spec.shape for part in parts}) == 1
    return [part for part in parts if part and alike]


def _pieces(job: PrepareJob, source: Source, labelled: bool) -> list[tuple[ImagePiece, str]]:
    """Returns a split's pieces, each with the prefix that keeps its sample ids apart from those of other files."""
    size = job.piece_bytes
    if source.format == "images":
        return [(piece, "") for piece in image_pieces(source.files, size)]
    files, table = [file for file in source.files if file.size], job.recipe.data.table
    pieces: list[ImagePiece]
    if source.format == "lmdb":
        pieces = [*job.spread(files).flatMap(lambda file: key_ranges(file, size, task_scratch())).collect()]
    elif source.format == "parquet":
        groups = job.spread(files).flatMap(lambda file: row_groups(file, table, task_scratch(), labelled))
        pieces = [*groups.collect()]
    else:
        pieces = [IdxPair(file) if source.format == "idx" else SequenceFile(file) for file in files]
    # The files of a DataFrame or a SequenceFile form one data set, whose ids need no prefix.
    numbered = source.format in ("lmdb", "idx") and len(files) > 1
    numbers = {file.uri: number for number, file in enumerate(files)}
    return [(piece, f"{numbers[piece.file.uri]}:" if numbered else "") for piece in pieces]
