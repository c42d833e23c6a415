"""Decides how the images of class folders, label lists and LMDBs are stored, and brings each into that form."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from trainshed.config.data import Typed
from trainshed.config.recipe import Recipe
from trainshed.config.settings import validate
from trainshed.data.columns.image import Image, default_size, stays_encoded
from trainshed.data.notes import BLANK_IMAGES, count
from trainshed.data.readers.image_decoding import Picture, centre_cropped, decode_image, is_blank, resized
from trainshed.data.readers.image_encoding import is_turned, stored_file
from trainshed.data.shards.schema import IMAGE, Field
from trainshed.errors import InputError

Sample = Collection[tuple[tuple[int, ...], str]]
"""The shapes and types of some images."""


def _can_be_encoded(shape: tuple[int, ...], dtype: str) -> bool:
    return dtype == "uint8" and shape[2] in (1, 3)


@dataclass(frozen=True)
class Storage:
    """As pixels, stretched or cropped to `size`, or as files that the workers bring to that size."""

    form: Literal["stretched", "cropped", "encoded"]
    size: tuple[int, int] | None
    color: str
    whole: bool = False
    """Whether files keep every pixel, however large they are."""

    @classmethod
    def chosen(cls, recipe: Recipe, sample: Callable[[], Sample]) -> "Storage":
        transform = recipe.transform
        if not recipe.names_inputs:
            return cls("stretched", transform.resize, transform.color)
        typed = recipe.data.declared_inputs.get(IMAGE, Typed(type="image"))
        options = validate(Image, typed.options, "data.inputs.image")
        color = transform.color if options.color == "auto" else options.color
        if transform.resize and not options.size:
            return cls("stretched", transform.resize, color)
        seen = sample()
        shapes = [shape for shape, _ in seen]
        size = options.size or default_size(shapes)
        encoded = stays_encoded(shapes, size) and all(_can_be_encoded(*each) for each in seen)
        return cls("encoded" if encoded else "cropped", size, color)

    @classmethod
    def of(cls, image: Field) -> "Storage":
        """Returns how a trained model's images were stored."""
        height, width, _ = (side or 0 for side in image.column.shape)
        color = image.fitted["color"] or "raw"
        if image.encoded:
            return cls("encoded", (height, width), color, bool(image.fitted.get("whole")))
        return cls("cropped" if image.fitted.get("cropped") else "stretched", (height, width), color)

    def stored(self, picture: Picture, order: str) -> Picture:
        """`order` is that of the picture's colours. The result has a `file` only if that is to be stored."""
        if self.size and self.form == "encoded":
            return _as_file(picture, order, self.size, self.whole)
        pixels = (centre_cropped if self.form == "cropped" else resized)(picture.pixels, self.size)
        if pixels is picture.pixels and picture.file is None:
            return picture
        return Picture(picture.id, pixels, picture.label, picture.origin, was_file=picture.file is not None)


def _as_file(picture: Picture, order: str, size: tuple[int, int], whole: bool) -> Picture:
    pixels, file = picture.pixels, picture.file
    if not _can_be_encoded(pixels.shape, pixels.dtype.name):
        raise InputError(
            f"{picture.origin} has {pixels.shape[2]} channels of {pixels.dtype}, and the model takes grey or colour "
            "images of 8 bits. Write all records with the same channels and type."
        )
    if order == "bgr":
        # Caffe's formats are read as Caffe reads them, which also ignores EXIF.
        pixels = decode_image(file) if file and is_turned(file) else pixels[..., ::-1]
    count(BLANK_IMAGES, is_blank(pixels))
    # These take no memory, and tell the shape that a worker will decode.
    blank = np.broadcast_to(np.uint8(0), (*size, pixels.shape[2]))
    return replace(picture, pixels=blank, file=stored_file(pixels, file, None if whole else size))
