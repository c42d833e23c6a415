"""`blob` and `blob_image`: the columns that fill a Caffe net's tops. Nothing is fitted, scaled or filled in."""

import math
from typing import Literal

import numpy as np
import pyarrow as pa

from trainshed.config.values import Positive
from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit
from trainshed.data.columns.parsing import as_numbers
from trainshed.data.columns.values import (
    as_floats,
    is_bytes,
    is_list,
    is_text,
    lengths_of,
    refuse_any,
    value_type,
    wrong_type,
)
from trainshed.data.readers.image_decoding import BadRecord, Pixels, decode_image, recolored, resized
from trainshed.data.shards.schema import Field, Spelling
from trainshed.spec import Column

BLOB = "blob"


def _numbers(values: pa.Array, size: int) -> Array:
    """Returns a row of `size` numbers for each value, however its lists are nested."""
    rows, count = np.arange(len(values)), len(values)
    while is_list(values.type):
        rows, values = np.repeat(rows, lengths_of(values)), values.flatten()
    lengths = np.bincount(rows, minlength=count)
    problem = f"has {{}} values, and the net takes {size}. Pad it, or correct the data layer"
    refuse_any(lengths != size, problem, pa.array(lengths))
    try:
        numbers = as_floats(values).reshape(count, size)
    except BadValue as error:
        raise BadValue(error.position // size, error.problem) from None
    refuse_any(np.isnan(numbers).any(axis=1), "lacks a value. Fill it in, or drop the row")
    refuse_any(np.isinf(numbers).any(axis=1), "is infinite. Correct it, or drop the row")
    return numbers


class Blob(ColumnType):
    """Numbers for a Caffe net."""

    reads = "numbers"

    shape: tuple[Positive, ...] = ()
    below: Positive | None = None
    """For indices, how many there are."""
    skipped: tuple[int, ...] = ()
    """Further values that may stand among the indices."""
    is_class: bool = False

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        return as_numbers(values, spelling) if is_text(value_type(values)) else values

    def fit(self, statistics: object) -> Fit:
        if self.is_class:
            return Fit({"column": Column((), "int32", "class", self.below), "about": f"{self.below:,} classes"})
        return Fit({"column": Column(self.shape, "float32", BLOB), "about": f"{math.prod(self.shape):,} numbers"})

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        def encode(values: pa.Array) -> dict[str, Array]:
            numbers = _numbers(values, math.prod(self.shape))
            if self.below:
                usable = (numbers % 1 == 0) & (numbers >= 0) & (numbers < self.below) | np.isin(numbers, self.skipped)
                if not usable.all():
                    row, place = np.argwhere(~usable)[0].tolist()
                    found, last = numbers[row, place], self.below - 1
                    raise BadValue(row, f"holds {found:g}, and the net takes 0 to {last}. Correct either")
            return {"": numbers.reshape(len(values), *filter(None, field.column.shape))}

        return encode


def _files(values: pa.Array) -> list[bytes | None]:
    """Returns each cell's file, which CaffeOnSpark writes as bytes, or as a list of signed ones."""
    if is_list(values.type) and pa.types.is_integer(values.type.value_type):
        return [cell.values.to_numpy().astype(np.uint8).tobytes() if cell.is_valid else None for cell in values]
    if not is_bytes(value_type(values)):
        raise wrong_type(values, "an image's bytes")
    return list(values.to_pylist())


class BlobImage(ColumnType):
    """An image for a Caffe net. Its colours are BGR, and raw ones are interleaved."""

    shape: tuple[Positive, Positive, Positive]
    """Height, width and channels."""
    pixels: Literal["raw", "encoded"]
    resize: bool = False

    def fit(self, statistics: object) -> Fit:
        fitted, about = {"color": "grey" if self.shape[2] == 1 else "bgr"}, f"{'x'.join(map(str, self.shape))} pixels"
        return Fit({"column": Column(self.shape, "uint8", "image"), "fitted": fitted, "about": about})

    def pixels_of(self, file: bytes | None) -> Pixels:
        height, width, channels = self.shape
        if not file:
            raise BadRecord("has no image. Drop the row")
        if self.pixels == "raw":
            if len(file) != math.prod(self.shape):
                raise BadRecord(f"has {len(file)} bytes for raw pixels of {height}x{width}x{channels}. Correct either")
            return np.frombuffer(file, np.uint8).reshape(self.shape)
        if (found := decode_image(file)).dtype != np.uint8:
            raise BadRecord("holds an image of over 8 bits. Save it with 8")
        if found.shape[:2] != (height, width) and not self.resize:
            raise BadRecord(
                f"holds an image of {found.shape[0]}x{found.shape[1]}, and the net declares {height}x{width}. "
                f"Give -resize, or set transform.resize to [{height}, {width}]"
            )
        return recolored(resized(found, (height, width)), "rgb", "grey" if channels == 1 else "bgr")

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        def encode(values: pa.Array) -> dict[str, Array]:
            images = np.empty((len(values), *self.shape), np.uint8)
            for row, cell in enumerate(_files(values)):
                try:
                    images[row] = self.pixels_of(cell)
                except BadRecord as error:
                    raise BadValue(row, str(error)) from None
            return {"": images}

        return encode
