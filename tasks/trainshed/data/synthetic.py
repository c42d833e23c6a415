"""Builds synthetic prepared data in the shape of a recipe's real data, from its first records and without Spark."""

from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainshed.config.recipe import Data, Recipe
from trainshed.data.bundled_datasets import write_bundled_dataset
from trainshed.data.columns.image_parts import ImagePiece
from trainshed.data.columns.table_layout import decide_table_layout
from trainshed.data.columns.table_parts import table_pieces
from trainshed.data.formats import Source, find_source
from trainshed.data.readers.idx import IdxPair
from trainshed.data.readers.image_folders import ImageFiles
from trainshed.data.readers.lmdb import KeyRange
from trainshed.data.readers.parquet import row_groups
from trainshed.data.readers.sequencefile import SequenceFile
from trainshed.data.shards.arrow_io import tensor_column
from trainshed.data.shards.prepared import MEAN, STD, VOCABULARY, Manifest, Prepared, write_array
from trainshed.data.shards.writer import write_shard
from trainshed.errors import TrainshedError
from trainshed.spec import Column
from trainshed.store import Location
from trainshed.store.records import MANIFEST, StoredFile, write_record

_RECORDS = 200
_WORDS = 100
_LARGEST_DOWNLOAD = 2**28
_ID = {"SampleID": Column((), "string")}


class DataUnavailable(Exception):
    """Raised when the data cannot be read from this machine, which is no fault of the recipe."""


def synthetic_data(recipe: Recipe, folder: Path, use_network: bool) -> Prepared:
    data, place = recipe.data, Location(str(folder / "prepared"))
    named_as_text = data.vocab_size or data.vocab or data.format in ("text", "csv")
    source = None if named_as_text else _source(data, folder, use_network)
    if source is None or source.is_text:
        manifest, table = _text(data, place)
    else:
        manifest, table = (_table if data.label else _images)(recipe, source, place, folder)
    split = write_shard(table, place, "train", 0, None)["train"].split()
    manifest = manifest.model_copy(update={"splits": {"train": split}})
    write_record(place / MANIFEST, manifest)
    return Prepared(place, manifest)


def _source(data: Data, scratch: Path, use_network: bool) -> Source:
    first, scheme = data.train[0], Location(data.train[0]).scheme
    if scheme == "bundled":
        write_bundled_dataset(first, sample := scratch / Location(first).name)
        first = str(sample)
    elif "{{" in first or scheme == "https" or (scheme and not use_network):
        raise DataUnavailable(f"its input's shape is known only from {first}")
    try:
        source = find_source("data.train", (first,), data.format)
    except TrainshedError as error:
        raise DataUnavailable(str(error).partition(". ")[0]) from None
    if scheme and source.format in ("lmdb", "parquet") and source.files[0].size > _LARGEST_DOWNLOAD:
        raise DataUnavailable(f"its input's shape is known only by downloading {source.files[0].uri}")
    return Source(source.format, [file for file in source.files if file.size])


def _text(data: Data, place: Location) -> tuple[Manifest, pa.Table]:
    special = data.text.special_tokens
    words = [*special, *(f"w{number}" for number in range((data.vocab_size or _WORDS) - len(special)))]
    (place / VOCABULARY).write(listing := "".join(f"{word}\n" for word in words).encode())
    manifest = Manifest(
        order="source",
        columns=_ID | {"tokens": Column((None,), "int32")},
        splits={},
        num_classes=len(words),
        files=[StoredFile.of(VOCABULARY, listing)],
    )
    tokens = pa.array([list(range(min(len(words), _WORDS)))], pa.list_(pa.int32()))
    return manifest, pa.table({"SampleID": ["0"], "tokens": tokens})


def _table(recipe: Recipe, source: Source, place: Location, scratch: Path) -> tuple[Manifest, pa.Table]:
    pieces = table_pieces(source.files[0], recipe.data, scratch, recipe.data.features)
    if not pieces:
        raise DataUnavailable(f"{source.files[0].uri} has no rows")
    parts = pieces[0].write_parts(Location(str(scratch / "part")), 2**24, scratch)
    layout = decide_table_layout(parts, recipe.data)
    zeros = np.zeros(layout.columns["features"].shape[0] or 0)
    manifest = Manifest(
        order="source",
        columns=layout.columns,
        splits={},
        num_classes=max(2, len(layout.class_names)) if layout.class_names else 1,
        class_names=layout.class_names,
        fields=layout.fields,
        files=[write_array(place / MEAN, zeros), write_array(place / STD, zeros + 1)],
    )
    return manifest, layout.finish(parts[0]).slice(0, _RECORDS)


def _first_piece(source: Source, data: Data, scratch: Path) -> ImagePiece:
    file = source.files[0]
    if source.format == "images":
        return ImageFiles(source.files[:: max(1, len(source.files) // _RECORDS)])
    if source.format == "lmdb":
        return KeyRange(file, b"", _RECORDS)
    if source.format == "parquet":
        return row_groups(file, data.table, scratch)[0]
    return IdxPair(file) if source.format == "idx" else SequenceFile(file)


def _images(recipe: Recipe, source: Source, place: Location, scratch: Path) -> tuple[Manifest, pa.Table]:
    pictures = islice(_first_piece(source, recipe.data, scratch).pictures(scratch), _RECORDS)
    seen = [(picture.pixels.shape, picture.label) for picture in pictures]
    if not seen:
        raise DataUnavailable(f"{source.files[0].uri} has no records")
    channels = {"grey": 1, "rgb": 3, "bgr": 3}.get(recipe.transform.color) or max(shape[2] for shape, _ in seen)
    shape = (*(recipe.transform.resize or seen[0][0][:2]), channels)
    # The sample may miss classes, but too low a count refuses no model that the real one would accept.
    classes = recipe.data.classes if isinstance(recipe.data.classes, int) else max(2, len({label for _, label in seen}))
    manifest = Manifest(
        order="source",
        columns=_ID | {"image": Column(shape, "uint8"), "label": Column((), "int32")},
        splits={},
        num_classes=classes,
        class_names=tuple(map(str, range(classes))) if isinstance(seen[0][1], str) else None,
        files=[write_array(place / MEAN, np.zeros(shape))],
    )
    image = tensor_column(np.zeros((1, *shape), np.uint8))
    return manifest, pa.table({"SampleID": ["0"], "image": image, "label": np.zeros(1, np.int32)})
