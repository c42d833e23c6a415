"""`image`: an image file's bytes, its path, or a record of raw pixels. It is stored as a file, or as pixels."""

import json
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field as Limits

from trainshed.config.pretrained import PretrainedOptions
from trainshed.config.values import HeightWidth
from trainshed.data.columns.augment import Augment
from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit
from trainshed.data.columns.values import decoded, is_bytes, is_text, single, wrong_type
from trainshed.data.notes import BLANK_IMAGES, count, warn
from trainshed.data.readers import image_records as records
from trainshed.data.readers.image_decoding import (
    BadRecord,
    Pixels,
    centre_cropped,
    decode_image,
    is_blank,
    recolored,
    resized,
    shape_of_file,
)
from trainshed.data.readers.image_encoding import stored_file
from trainshed.data.shards.schema import SOURCE, Field, Spelling
from trainshed.spec import Column
from trainshed.store import Location

_SAMPLED_PATHS = 32
_LARGEST_KEPT_SIDE, _USUAL_SIDE, _SIDE_BESIDE_A_MASK = 512, 96, 256
# Up to this side, a file is not much smaller than its pixels.
_LARGEST_DECODED_SIDE = 128
_READS_AT_ONCE = 8

Cell = bytes | str | dict[str, Any] | None


class _Form(NamedTuple):
    """The shape and type of some images, and whether they came as a `file`, by `path` or in a `record`."""

    size: tuple[int, ...]
    channels: int
    dtype: str
    held_as: str


def read_cell(position: int, cell: Cell, upright: bool) -> tuple[Pixels, bytes | None]:
    """Returns a cell's grey or RGB pixels, and its file if it has one. `upright` turns a record's file by its EXIF."""
    try:
        if isinstance(cell, dict):
            return records.pixels_of(cell, upright)
        file = Location(cell).read() if isinstance(cell, str) else cell or b""
        return decode_image(file), file
    except (FileNotFoundError, IsADirectoryError):
        problem = f"names {cell!s}, which does not exist. Correct it, or set the column's root"
        raise BadValue(position, problem) from None
    except BadRecord as error:
        raise BadValue(position, f"names {cell}, which {error}" if isinstance(cell, str) else str(error)) from None


def _forms(values: pa.Array) -> Iterator[_Form]:
    """Reads only the heads of files. Of those that a path names, which may be remote, it looks at a few."""
    rows, held_as = np.flatnonzero(values.is_valid()), "file"
    if is_text(values.type):
        for row in rows[:: max(1, len(rows) // _SAMPLED_PATHS)].tolist():
            pixels = read_cell(row, values[row].as_py(), True)[0]
            yield _Form(pixels.shape[:2], pixels.shape[2], pixels.dtype.name, "path")
        return
    if records.is_record(values.type):
        for shape, dtype, number in records.raw_forms(values):
            yield from [_Form(shape[:2], shape[2], dtype, "record")] * number
        rows, values, held_as = records.rows_of_files(values), values.field("data"), "file in a record"
    for row in rows.tolist():
        try:
            if file := values[row].as_py():
                (height, width, channels), dtype = shape_of_file(file, upright=held_as == "file")
                yield _Form((height, width), channels, dtype, held_as)
        except BadRecord as error:
            raise BadValue(row, str(error)) from None


class Image(ColumnType, PretrainedOptions):
    """An image, brought to one size and one set of channels."""

    reads = "paths"

    size: HeightWidth | None = None
    color: Literal["auto", "auto_bgr", "grey", "rgb", "bgr"] = "auto"
    fit_by: Literal["crop", "stretch"] = Limits("crop", alias="fit")
    root: str | None = None
    augment: Augment = Augment()
    own_size: bool = False
    """Set beside a mask, which is given back at each image's own size."""
    is_fitting: bool = False
    """Set while the training data is prepared. Stretching then needs a `size`, or it would hide a wrong record."""

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        values = decoded(single(values))
        if values.null_count == len(values):
            return pa.nulls(len(values), pa.binary())
        if not (is_text(values.type) or is_bytes(values.type) or records.is_record(values.type)):
            raise wrong_type(values, "an image's bytes or its path")
        return values

    def observe(self, values: pa.Array) -> Any:
        return Counter(_forms(values))

    def fit(self, statistics: Counter[_Form]) -> Fit:
        sizes, held_as = sorted({form.size for form in statistics}), {form.held_as for form in statistics}
        color, channels = self._colors({form.channels for form in statistics})
        fitted: dict[str, Any] = {"color": color, "cropped": self.fit_by == "crop", "by_path": "path" in held_as}
        # Records were made for training, at the size that a net wants.
        is_kept = len(sizes) == 1 and (max(sizes[0]) <= _LARGEST_KEPT_SIDE or not held_as & {"file", "path"})
        takes_commonest = is_kept or (self.fit_by == "stretch" and not self.own_size)
        usual = statistics.most_common(1)[0][0].size if sizes and takes_commonest else None
        size = self.size or usual or (_SIDE_BESIDE_A_MASK if self.own_size else _USUAL_SIDE,) * 2
        if not (self.size or usual):
            fitted["found_sizes"] = [f"{height}x{width}" for height, width in sizes[:2]]
        if len(dtypes := {form.dtype for form in statistics}) > 1:
            warn("depths", "The images differ in bit depth. Check that their values are on one scale.")
        shape, dtype = (*size, channels), "float32" if "float32" in dtypes else "uint8"
        # Images that have the model's size lose nothing as pixels, and then need no decoding.
        suit_pixels = sizes == [size] and (max(size) <= _LARGEST_DECODED_SIDE or held_as == {"record"})
        encoded = dtype == "uint8" and color in ("grey", "rgb") and self.fit_by == "crop" and not suit_pixels
        about = f"{'x'.join(map(str, shape))} pixels, {color}"
        return Fit({"column": Column(shape, dtype, "image"), "encoded": encoded, "fitted": fitted, "about": about})

    def _colors(self, found: set[int]) -> tuple[str, int]:
        """Returns the colours that the model gets, and their number of channels."""
        if found <= {1, 3}:
            usual = ("bgr" if self.color == "auto_bgr" else "rgb") if 3 in found else "grey"
            color = usual if self.color.startswith("auto") else self.color
            return color, 1 if color == "grey" else 3
        if len(found) > 1:
            raise BadValue(0, f"has images of {min(found)} and of {max(found)} channels. Write all with as many")
        if not self.color.startswith("auto"):
            raise BadValue(0, f"has {min(found)} channels and cannot become {self.color}. Leave transform.color out")
        return "raw", min(found)

    def reads_other_files(self, field: Field) -> bool:
        return bool(field.fitted["by_path"])

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        shape, dtype = tuple(side or 0 for side in field.column.shape), field.column.dtype

        def encode(values: pa.Array) -> dict[str, Array]:
            sizes = np.full(len(values), json.dumps(shape[:2]), object)
            sources = {SOURCE: sizes} if self.own_size else {}
            if not field.encoded and (block := records.as_one_array(values, shape[:2], dtype)) is not None:
                return {"": _in_colors(0, block, "bgr", field)} | sources
            images = np.full(len(values), b"", object) if field.encoded else np.zeros((len(values), *shape), dtype)

            def fill(position: int, cell: Cell) -> bool:
                """Returns whether the image is a blank file. The shard's writer counts blank pixels."""
                if not cell:
                    return field.encoded
                pixels, original = read_cell(position, cell, field.encoded)
                sizes[position], has_one_size = json.dumps(pixels.shape[:2]), not (self.size or self.own_size)
                if self.is_fitting and self.fit_by == "stretch" and has_one_size and pixels.shape[:2] != shape[:2]:
                    found, usual = ("x".join(map(str, each)) for each in (pixels.shape, shape))
                    remedy = "Set transform.resize to [height, width], or make the images one size"
                    raise BadValue(position, f"has the shape {found}, and most training images {usual}. {remedy}")
                images[position] = _stored(position, pixels, original, field)
                return field.encoded and is_blank(pixels)

            # Small files on S3 are mostly waiting.
            with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
                each = pool.map if is_text(values.type) else map
                count(BLANK_IMAGES, sum(each(fill, range(len(values)), values.to_pylist())))
            return {"": images} | sources

        return encode


def _in_colors(position: int, pixels: Pixels, order: str, field: Field) -> Pixels:
    found, wanted = pixels.shape[-1], field.column.shape[-1]
    if found != wanted and {found, wanted} != {1, 3}:
        raise BadValue(position, f"has {found} channels, and the model takes {wanted}. Give it images of that kind")
    return recolored(pixels, order, field.fitted["color"] or "raw")


def _stored(position: int, pixels: Pixels, original: bytes | None, field: Field) -> Pixels | bytes:
    """Returns one image as a shard holds it."""
    height, width, _ = (side or 0 for side in field.column.shape)
    if pixels.dtype != np.uint8 and field.column.dtype == "uint8":
        # Values beyond the range of 8 bits, or within its first step, would be lost.
        if original is None or pixels.min() < 0 or not 1 < pixels.max() < 256:
            raise BadValue(position, "holds values of over 8 bits, unlike the training images. Save it as they are")
        pixels, original = pixels.astype(np.uint8), None
    if not field.encoded:
        sized = centre_cropped if field.fitted.get("cropped") else resized
        return _in_colors(position, sized(pixels, (height, width)), "rgb", field)
    _in_colors(position, pixels[:1, :1], "rgb", field)
    return stored_file(pixels, original, None if field.fitted.get("whole") else (height, width))
