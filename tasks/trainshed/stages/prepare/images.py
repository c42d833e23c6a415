"""Prepares labelled images on Spark, from LMDBs, IDX files, folders, tars, Parquet and SequenceFiles."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa

from trainshed.data.catalog import Catalog
from trainshed.data.columns.image import SAMPLED
from trainshed.data.formats import Source
from trainshed.data.images.layout import channel_order, decide_layout, label_indices
from trainshed.data.images.parts import ImagePart, ImagePiece, write_image_parts
from trainshed.data.images.raw_lmdb import LARGEST_BYTES, PixelLoader, index_part
from trainshed.data.images.storage import Sample, Storage
from trainshed.data.loader.sample_order import share
from trainshed.data.readers.idx import IdxPair
from trainshed.data.readers.image_decoding import recolored
from trainshed.data.readers.image_folders import image_pieces
from trainshed.data.readers.lmdb import key_ranges
from trainshed.data.readers.parquet import row_groups
from trainshed.data.readers.sequencefile import SequenceFile
from trainshed.data.shards.arrow_io import column_array, read_table, tensor_column
from trainshed.data.shards.placement import IN_ORDER
from trainshed.data.shards.prepared import Manifest
from trainshed.data.shards.schema import IMAGE, LABEL, SAMPLE_ID, Field, Schema, image_schema
from trainshed.data.shards.writer import StatsBySplit
from trainshed.data.tables.parts import id_prefixes
from trainshed.errors import InputError
from trainshed.spark.session import task_scratch
from trainshed.spec import Column
from trainshed.stages.prepare.passes import IndexedPart, Labelled, PrepareJob
from trainshed.stages.prepare.photographs import mean_files
from trainshed.store import Location


def _image_parts(
    job: PrepareJob, sources: dict[str, Source], storage: Storage, labelled: bool = True
) -> dict[str, list[ImagePart]]:
    size = job.piece_bytes
    pieces = {
        split: [(piece, channel_order(source.format), prefix) for piece, prefix in _pieces(job, source, labelled)]
        for split, source in sources.items()
    }
    return job.first_pass(
        pieces, lambda item, stem: write_image_parts(item[0], storage, item[1], item[2], stem, size, task_scratch())
    )


def prepare_images(job: PrepareJob, catalog: Catalog) -> Manifest:
    storage = Storage.chosen(job.recipe, lambda: _sample(job, catalog.splits["train"]))
    by_name, encoded = job.recipe.names_inputs, storage.form == "encoded"
    formats = {split: source.format for split, source in catalog.splits.items()}
    indexed = _indexed_parts(job, catalog.splits["train"], storage)
    others = {split: source for split, source in catalog.splits.items() if split != "train" or not indexed}
    parts = {"train": indexed} | (_image_parts(job, others, storage) if others else {})
    # An input of the type `image` is RGB, whatever it was read from.
    order = "rgb" if by_name else channel_order(formats["train"])
    layout = decide_layout(parts, order, storage.color, job.recipe.data.classes)
    # Held-out images are drawn from all over, also in source order: files often come sorted by class.
    placement = job.placement(parts["train"], scattered=True)
    loader = PixelLoader(catalog.splits["train"].files[0], parts["train"][0].spec.shape, layout.color)
    is_indexed = bool(indexed)

    def finish(item: IndexedPart) -> pa.Table:
        if is_indexed and item.split == "train":
            return read_table(Location(item.part.uri))
        return layout.finish(item.part, formats[item.split], encoded)

    load = (lambda table: loader.load(table, task_scratch())) if indexed else None
    image = Column(layout.shape, layout.dtype)
    schema = image_schema(image, layout.color, layout.num_classes, layout.class_names, by_name, storage.form)
    stats = job.second_pass(parts, placement, finish, schema, load)
    return job.manifest(schema, stats, mean_files(job, schema, stats["train"]))


def _sample(job: PrepareJob, source: Source) -> Sample:
    if source.format == "images":
        source = Source("images", source.files[:: max(1, len(source.files) // SAMPLED)])
    pieces = [piece for piece, _ in _pieces(job, source, labelled=True)[:SAMPLED]]

    def seen(piece: ImagePiece) -> Sample:
        return {(each.pixels.shape, each.pixels.dtype.name) for each in islice(piece.pictures(task_scratch()), SAMPLED)}

    return {each for some in job.map(seen, pieces) for each in some}


def encode_images(
    job: PrepareJob, source: Source, schema: Schema, model_folder: Location, labelled: Labelled | None = None
) -> StatsBySplit:
    image, order, split = schema.inputs[0], channel_order(source.format), labelled.split if labelled else "test"
    parts = _image_parts(job, {split: source}, Storage.of(image), labelled=bool(labelled))
    index_of = label_indices(parts[split], schema.label.column) if labelled else {}
    placement = job.placement(parts[split], scattered=True) if split == "train" else IN_ORDER
    return job.second_pass(parts, placement, lambda item: _as_trained(item.part, order, image, index_of), schema)


def _as_trained(part: ImagePart, order: str, image: Field, index_of: Mapping[int | str, int]) -> pa.Table:
    table = read_table(Location(part.uri))
    images = table[IMAGE] if image.encoded else _trained_pixels(table, part, order, image)
    labels = [index_of.get(label, label if isinstance(label, int) else 0) for label in table[LABEL].to_pylist()]
    return pa.table({SAMPLE_ID: table[SAMPLE_ID], IMAGE: images, LABEL: np.asarray(labels, np.int32)})


def _trained_pixels(table: pa.Table, part: ImagePart, order: str, image: Field) -> pa.Array:
    images, stored = column_array(table, IMAGE, part.spec.shape), image.column
    images = recolored(images, order, image.fitted["color"] or "raw") if images.shape[-1] in (1, 3) else images
    # Floats beyond the range of 8 bits, or within its first step, would be lost in them.
    if part.spec.from_files and (stored.dtype == "float32" or (images.min() >= 0 and 1 < images.max() < 256)):
        images = images.astype(stored.dtype)
    if images.shape[1:] != stored.shape or images.dtype != stored.dtype:
        raise InputError(
            f"{part.spec.origin} has the shape {part.spec}, and the model was trained on "
            f"{'x'.join(map(str, stored.shape))} ({stored.dtype}). Give it records of that kind."
        )
    return tensor_column(images)


def _indexed_parts(job: PrepareJob, source: Source, storage: Storage) -> list[ImagePart]:
    """Returns parts that hold offsets instead of pixels, if the training data is one LMDB that can be shuffled so.

    Otherwise the list is empty.
    """
    suits = source.format == "lmdb" and len(source.files) == 1 and source.files[0].size <= LARGEST_BYTES
    keeps_pixels = storage.size is None or storage.form == "cropped"
    if not suits or not keeps_pixels or job.order != "shuffled":
        return []
    size, scratch = job.piece_bytes, job.scratch
    ranges = job.spread(source.files).flatMap(lambda file: key_ranges(file, size, task_scratch())).collect()
    tasks = min(len(ranges), job.spark.defaultParallelism)
    groups = [[ranges[n] for n in share(len(ranges), task, tasks)] for task in range(tasks)]
    work = job.spread(list(enumerate(groups)))
    parts = work.map(lambda item: index_part(item[1], scratch / f"index-{item[0]}.arrow", task_scratch())).collect()
    alike = len({part and part.spec.shape for part in parts}) == 1
    return [part for part in parts if part and alike and storage.size in (None, part.spec.shape[:2])]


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
        groups, prefixes = job.spread(files).flatMap(lambda file: row_groups(file, table, labelled)), id_prefixes(files)
        pieces = [replace(group, id_prefix=prefixes[group.file.uri]) for group in groups.collect()]
    else:
        pieces = [IdxPair(file) if source.format == "idx" else SequenceFile(file) for file in files]
    # The files of a DataFrame or a SequenceFile form one data set, whose ids need no prefix.
    numbered = source.format in ("lmdb", "idx") and len(files) > 1
    numbers = {file.uri: number for number, file in enumerate(files)}
    return [(piece, f"{numbers[piece.file.uri]}:" if numbered else "") for piece in pieces]
