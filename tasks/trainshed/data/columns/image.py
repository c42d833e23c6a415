"""`image`: an image file's bytes, or its path. It is stored as a file, or if it is small, as pixels."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from trainshed.config.pretrained import PretrainedOptions
from trainshed.config.values import HeightWidth
from trainshed.data.columns.augment import Augment
from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit
from trainshed.data.columns.values import is_bytes, is_text, single, value_type, wrong_type
from trainshed.data.notes import BLANK_IMAGES, count
from trainshed.data.readers.image_decoding import (
    BadRecord,
    Pixels,
    centre_cropped,
    decode_image,
    is_blank,
    recolored,
    resized,
)
from trainshed.data.readers.image_encoding import stored_file
from trainshed.data.shards.schema import Field
from trainshed.spec import Column
from trainshed.store import Location

SAMPLED = 32
_LARGEST_KEPT_SIDE, _USUAL_SIDE = 128, 96
_READS_AT_ONCE = 8


def default_size(shapes: Collection[tuple[int, ...]]) -> tuple[int, int]:
    """Small images of one size keep it."""
    sizes = {(shape[0], shape[1]) for shape in shapes}
    return sizes.pop() if len(sizes) == 1 and max(max(sizes)) <= _LARGEST_KEPT_SIDE else (_USUAL_SIDE, _USUAL_SIDE)


def stays_encoded(shapes: Collection[tuple[int, ...]], size: tuple[int, int]) -> bool:
    """Small images that have the model's size already lose nothing as pixels, and then need no decoding."""
    return max(size) > _LARGEST_KEPT_SIDE or {shape[:2] for shape in shapes} != {size}


def _cells(values: pa.Array) -> list[bytes | str | None]:
    values = single(values)
    if values.null_count < len(values) and not (is_text(value_type(values)) or is_bytes(value_type(values))):
        raise wrong_type(values, "an image's bytes or its path")
    return list(values.to_pylist())


def _read(position: int, cell: bytes | str) -> tuple[Pixels, bytes]:
    try:
        file = Location(cell).read() if isinstance(cell, str) else cell
        return decode_image(file), file
    except (FileNotFoundError, IsADirectoryError):
        raise BadValue(
            position, f"names {cell!s}, which does not exist. Correct it, or set the column's root"
        ) from None
    except BadRecord as error:
        raise BadValue(position, f"names {cell}, which {error}" if isinstance(cell, str) else str(error)) from None


class Image(ColumnType, PretrainedOptions):
    reads = "paths"

    size: HeightWidth | None = None
    color: Literal["auto", "grey", "rgb"] = "auto"
    root: str | None = None
    augment: Augment = Augment()

    def observe(self, values: pa.Array) -> Any:
        present = np.flatnonzero(values.is_valid())
        chosen = present[:: max(1, len(present) // SAMPLED)]
        cells = zip(chosen.tolist(), _cells(values.take(chosen)), strict=True)
        read = ((_read(position, cell)[0], isinstance(cell, str)) for position, cell in cells if cell)
        return sorted({(*pixels.shape, by_path, pixels.dtype != np.uint8) for pixels, by_path in read})

    def fit(self, statistics: Any) -> Fit:
        is_grey = self.color == "grey" or (self.color == "auto" and all(seen[2] == 1 for seen in statistics))
        size = self.size or default_size(statistics)
        dtype = "float32" if any(seen[4] for seen in statistics) else "uint8"
        shape, encoded = (*size, 1 if is_grey else 3), dtype == "uint8" and stays_encoded(statistics, size)
        fitted = {"color": "grey" if is_grey else "rgb", "cropped": True, "by_path": any(s[3] for s in statistics)}
        about = f"{'x'.join(map(str, shape))} pixels"
        return Fit({"column": Column(shape, dtype, "image"), "encoded": encoded, "fitted": fitted, "about": about})

    def reads_other_files(self, field: Field) -> bool:
        return bool(field.fitted["by_path"])

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        height, width, channels = (side or 0 for side in field.column.shape)
        size, dtype = (height, width), field.column.dtype
        sized = centre_cropped if field.fitted.get("cropped") else resized

        def encode(values: pa.Array) -> dict[str, Array]:
            rows = len(values)
            images = np.full(rows, b"", object) if field.encoded else np.zeros((rows, *size, channels), dtype)

            def fill(position: int, cell: bytes | str | None) -> bool:
                """Returns whether the image is a blank file. The shard's writer counts blank pixels."""
                if not cell:
                    return field.encoded
                pixels, original = _read(position, cell)
                if pixels.dtype != np.uint8 and dtype == "uint8":
                    raise BadValue(position, "holds an image of over 8 bits, unlike the others. Save it as they are")
                if field.encoded:
                    images[position] = stored_file(pixels, original, None if field.fitted.get("whole") else size)
                elif channels in (1, 3):
                    images[position] = recolored(sized(pixels, size), "rgb", field.fitted["color"] or "raw")
                else:
                    raise BadValue(position, f"must have {channels} channels, as no image file has. Use predict")
                return field.encoded and is_blank(pixels)

            # Small files on S3 are mostly waiting.
            with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
                count(BLANK_IMAGES, sum(pool.map(fill, range(rows), _cells(values))))
            return {"": images}

        return encode
