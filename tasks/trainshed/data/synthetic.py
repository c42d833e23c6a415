"""Builds prepared data in the shape of a recipe's real data, from its first records and without Spark."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainshed.config.data import Data, Query
from trainshed.config.recipe import Recipe
from trainshed.data.bundled_datasets import write_bundled_dataset
from trainshed.data.catalog import kind_of
from trainshed.data.formats import Source, find_source
from trainshed.data.images.parts import ImagePiece
from trainshed.data.images.storage import Storage
from trainshed.data.pretrained.planning import as_checked, why_out_of_reach
from trainshed.data.readers.idx import IdxPair
from trainshed.data.readers.image_encoding import stored_file
from trainshed.data.readers.image_folders import ImageFiles
from trainshed.data.readers.lmdb import KeyRange
from trainshed.data.readers.parquet import row_groups
from trainshed.data.readers.sequencefile import SequenceFile
from trainshed.data.shards.arrow_io import file_column, tensor_column
from trainshed.data.shards.placement import SHARD_BYTES
from trainshed.data.shards.prepared import MEAN, Manifest, Prepared, write_array
from trainshed.data.shards.schema import IMAGE, LABEL, SAMPLE_ID, TOKENS, VOCABULARY, Schema, image_schema, text_schema
from trainshed.data.shards.writer import ShardWriter
from trainshed.data.tables.parts import read_parts
from trainshed.data.tables.roles import reading_of
from trainshed.data.tables.steps import fit_table
from trainshed.data.tables.workspace import Undecided, Workspace
from trainshed.errors import TrainshedError
from trainshed.spec import Column
from trainshed.store import Location
from trainshed.store.records import MANIFEST, StoredFile, write_record

_RECORDS = 200
_WORDS = 100
_LARGEST_DOWNLOAD = 2**28

Made = tuple[Schema, pa.Table, list[StoredFile]]


class DataUnavailable(Exception):
    """Raised when the data cannot be read from this machine, which is no fault of the recipe."""


def synthetic_data(recipe: Recipe, folder: Path, use_network: bool) -> Prepared:
    if reason := why_out_of_reach(recipe):
        raise DataUnavailable(reason)
    recipe = as_checked(recipe)
    data, place = recipe.data, Location(str(folder / "prepared"))
    named_as_text = not data.label and (data.vocab_size or data.vocab or data.format in ("text", "csv"))
    source = None if named_as_text else _source(data, folder, use_network)
    if source is None or (kind := kind_of(source, data)) == "text":
        schema, table, files = _text(data, place)
    else:
        schema, table, files = (_table if kind == "table" else _images)(recipe, source, place, folder)
    if image := schema.stored_columns.get(IMAGE):
        files.append(write_array(place / MEAN, np.zeros(tuple(filter(None, image.shape)))))
    split = ShardWriter.of(place, schema).write(table, "train", 0)["train"].split()
    manifest = Manifest.of("source", schema, {"train": split}, files)
    write_record(place / MANIFEST, manifest)
    return Prepared(place, manifest)


def _source(data: Data, scratch: Path, use_network: bool) -> Source:
    if isinstance(data.train, Query) or data.prepare:
        raise DataUnavailable("its inputs are known only once Spark has run the query or data.prepare")
    first, scheme = data.train[0], Location(data.train[0]).scheme
    if scheme == "bundled":
        write_bundled_dataset(first, sample := scratch / Location(first).name)
        first = str(sample)
    elif "{{" in first or scheme == "https" or (scheme and not use_network):
        raise DataUnavailable(f"its input's shape is known only from {first}")
    try:
        source = find_source("data.train", (first,), data, bool(data.label))
    except TrainshedError as error:
        raise DataUnavailable(str(error).partition(". ")[0]) from None
    if scheme and source.format not in ("images", "parquet", "orc") and source.files[0].size > _LARGEST_DOWNLOAD:
        raise DataUnavailable(f"its input's shape is known only by downloading {source.files[0].uri}")
    return Source(source.format, [file for file in source.files if file.size])


def _text(data: Data, place: Location) -> Made:
    special = data.text.special_tokens
    words = [*special, *(f"w{number}" for number in range((data.vocab_size or _WORDS) - len(special)))]
    (place / VOCABULARY).write(listing := "".join(f"{word}\n" for word in words).encode())
    tokens = pa.array([list(range(min(len(words), _WORDS)))], pa.list_(pa.int32()))
    return (
        text_schema(len(words), 0),
        pa.table({SAMPLE_ID: ["0"], TOKENS: tokens}),
        [StoredFile.of(VOCABULARY, listing)],
    )


def _table(recipe: Recipe, source: Source, place: Location, scratch: Path) -> Made:
    whole = recipe.model_copy(update={"data": recipe.data.model_copy(update={"holdout": None})})
    work = Workspace(whole, lambda run, items: list(map(run, items)), place / "parts", lambda: scratch, SHARD_BYTES)
    first = Source(source.format, source.files[:1])
    parts = read_parts(work, {"train": first}, reading_of(recipe.data, SHARD_BYTES), sample=True)
    if not parts["train"]:
        raise DataUnavailable(f"{source.files[0].uri} has no rows")
    try:
        table = fit_table(work, parts, place)
    except Undecided as error:
        raise DataUnavailable(f"its first rows are too few to tell: {error}") from None
    # The first rows may show one class only.
    labels = [
        label.model_copy(update={"column": replace(label.column, size=2, names=(*names, f"not {names[0]}"))})
        if len(names := label.column.names or ()) == 1
        else label
        for label in table.encoding.schema.labels
    ]
    rows = table.encoding.finish(table.parts["train"][0].slices(_RECORDS)[0])
    return table.encoding.schema.model_copy(update={"labels": tuple(labels)}), rows, table.files


def _first_piece(source: Source, data: Data) -> ImagePiece:
    file = source.files[0]
    if source.format == "images":
        return ImageFiles(source.files[:: max(1, len(source.files) // _RECORDS)])
    if source.format == "lmdb":
        return KeyRange(file, b"", _RECORDS)
    if source.format == "parquet":
        return row_groups(file, data.table)[0]
    return IdxPair(file) if source.format == "idx" else SequenceFile(file)


def _images(recipe: Recipe, source: Source, place: Location, scratch: Path) -> Made:
    pictures = islice(_first_piece(source, recipe.data).pictures(scratch), _RECORDS)
    seen = [(picture.pixels.shape, picture.pixels.dtype.name, picture.label) for picture in pictures]
    if not seen:
        raise DataUnavailable(f"{source.files[0].uri} has no records")
    shapes, dtypes, labels = zip(*seen, strict=True)
    storage = Storage.chosen(recipe, lambda: list(zip(shapes, dtypes, strict=True)))
    channels = {"grey": 1, "rgb": 3, "bgr": 3}.get(storage.color) or max(shape[2] for shape in shapes)
    size = storage.size or shapes[0][:2]
    blank = np.zeros((*size, channels), dtypes[0])
    # The sample may miss classes, but too low a count refuses no model that the real one would accept.
    classes = recipe.data.classes if isinstance(recipe.data.classes, int) else max(2, len(set(labels)))
    names = tuple(map(str, range(classes))) if isinstance(labels[0], str) else None
    schema = image_schema(Column(blank.shape, dtypes[0]), None, classes, names, recipe.names_inputs, storage.form)
    image = file_column([stored_file(blank, None, size)]) if schema.encoded_keys else tensor_column(blank[None])
    return schema, pa.table({SAMPLE_ID: ["0"], IMAGE: image, LABEL: np.zeros(1, np.int32)}), []
