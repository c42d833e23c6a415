"""`image`: an image file's bytes, or its path, decoded to pixels of one size."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from trainshed.config.encoders import EncoderOptions
from trainshed.config.values import HeightWidth
from trainshed.data.columns.column_type import Array, BadValue, ColumnType, Encoder, Fit
from trainshed.data.columns.values import is_bytes, is_text, single, value_type, wrong_type
from trainshed.data.readers.image_decoding import BadRecord, Pixels, decode_image, recolored, resized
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


def _cells(values: pa.Array) -> list[bytes | str | None]:
    values = single(values)
    if values.null_count < len(values) and not (is_text(value_type(values)) or is_bytes(value_type(values))):
        raise wrong_type(values, "an image's bytes or its path")
    return list(values.to_pylist())


def _pixels(position: int, cell: bytes | str) -> Pixels:
    try:
        return decode_image(Location(cell).read() if isinstance(cell, str) else cell)
    except (FileNotFoundError, IsADirectoryError):
        raise BadValue(
            position, f"names {cell!s}, which does not exist. Correct it, or set the column's root"
        ) from None
    except BadRecord as error:
        raise BadValue(position, f"names {cell}, which {error}" if isinstance(cell, str) else str(error)) from None


class Image(ColumnType, EncoderOptions):
    reads = "paths"

    size: HeightWidth | None = None
    color: Literal["auto", "grey", "rgb"] = "auto"
    root: str | None = None

    def observe(self, values: pa.Array) -> Any:
        present = np.flatnonzero(values.is_valid())
        chosen = present[:: max(1, len(present) // SAMPLED)]
        cells = zip(chosen.tolist(), _cells(values.take(chosen)), strict=True)
        return sorted({(*_pixels(position, cell).shape, isinstance(cell, str)) for position, cell in cells if cell})

    def fit(self, statistics: Any) -> Fit:
        is_grey = self.color == "grey" or (self.color == "auto" and all(seen[2] == 1 for seen in statistics))
        shape = (*(self.size or default_size(statistics)), 1 if is_grey else 3)
        fitted = {"color": "grey" if is_grey else "rgb", "by_path": any(seen[3] for seen in statistics)}
        about = f"{'x'.join(map(str, shape))} pixels"
        return Fit({"column": Column(shape, "uint8", "image"), "fitted": fitted, "about": about})

    def reads_other_files(self, field: Field) -> bool:
        return bool(field.fitted["by_path"])

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        height, width, channels = (side or 0 for side in field.column.shape)

        def encode(values: pa.Array) -> dict[str, Array]:
            images = np.zeros((len(values), height, width, channels), np.uint8)

            def fill(position: int, cell: bytes | str | None) -> None:
                if cell:
                    pixels = resized(_pixels(position, cell), (height, width))
                    images[position] = recolored(pixels, "rgb", field.fitted["color"])

            # Small files on S3 are mostly waiting.
            with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
                list(pool.map(fill, range(len(values)), _cells(values)))
            return {"": images}

        return encode
