"""Decodes the image record that CaffeOnSpark keeps in its DataFrames and SequenceFiles."""

import math
from typing import Any

import numpy as np

from trainshed.data.readers.image_decoding import BadRecord, Picture, decode_image
from trainshed.errors import InputError


def picture_of(name: str, label: Any, shape: tuple[Any, ...], encoded: bool | None, data: Any, origin: str) -> Picture:
    """Decodes one record into a BGR picture.

    `shape` is height, width and channels. Raw pixels are interleaved here, unlike a Datum's; both are BGR.
    """
    try:
        if not isinstance(data, bytes):
            raise BadRecord("has no image bytes. Correct or remove it")
        size = math.prod(shape) if all(isinstance(side, int) and side > 0 for side in shape) else None
        if encoded or (encoded is None and len(data) != size):
            pixels, file = decode_image(data, upright=False)[..., ::-1], data
        elif len(data) == size:
            pixels, file = np.frombuffer(data, np.uint8).reshape(shape), None
        else:
            raise BadRecord(f"has {len(data)} bytes for raw pixels of {'x'.join(map(str, shape))}. Correct its size")
        return Picture(name, pixels, _class_number(label), origin, file)
    except BadRecord as error:
        raise InputError(f"{origin} {error}.") from None


def _class_number(label: Any) -> int:
    try:
        number = float(label)
    except (TypeError, ValueError):
        number = math.nan
    if not number.is_integer() or abs(number) >= 2**31:
        raise BadRecord(f"has the label {label!r}. Make it a whole number")
    return int(number)
