"""The first pass over images: decodes a piece of the input into parts, and notes what each part holds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from trainshed.data.files.archives import is_tar
from trainshed.data.files.discovery import InputFile
from trainshed.data.images.storage import Storage
from trainshed.data.notes import warn
from trainshed.data.readers.image_decoding import Picture, recolored
from trainshed.data.shards.arrow_io import Part, file_column, tensor_column, write_table
from trainshed.errors import InputError
from trainshed.store import Location


class ImagePiece(Protocol):
    """The protocol that an image reader implements. A piece is a slice of the input that one Spark task reads.

    Spark sends a piece to an executor, so it must be picklable and open its file only in `pictures`.

    Example:
        @dataclass(frozen=True)
        class NpzPiece:
            file: InputFile

            def pictures(self, scratch: Path) -> Iterator[Picture]:
                with np.load(on_this_node(self.file, scratch)) as arrays:
                    for n, (pixels, label) in enumerate(zip(arrays["images"], arrays["labels"])):
                        yield Picture(str(n), pixels, int(label), f"{self.file.uri}, record {n}")
    """

    @property
    def file(self) -> InputFile:
        """The file that this piece reads, or the first of several."""

    def pictures(self, scratch: Path) -> Iterator[Picture]:
        """Decodes the piece's images.

        Args:
            scratch: A local folder for downloads.

        Returns:
            The pictures in input order. Pixels are [height, width, channels], with colours in the order that
            `layout.channel_order` gives for the format.
        """


@dataclass(frozen=True)
class ImageSpec:
    """The shape and type of some images, and one of them to name in a message."""

    shape: tuple[int, ...]
    dtype: str
    origin: str
    from_files: bool = False

    @classmethod
    def of(cls, picture: Picture) -> "ImageSpec":
        return cls(picture.pixels.shape, picture.pixels.dtype.name, picture.origin, picture.was_file)

    def joined(self, other: "ImageSpec") -> "ImageSpec":
        """Returns the spec that covers both. Grey images among colour ones become colour; other differences raise."""
        if self.dtype != other.dtype and self.from_files and other.from_files:
            warn(
                "depths",
                f"{other.origin} and {self.origin} differ in bit depth. Check that their values are on one scale.",
            )
            return replace(self, dtype="float32").joined(replace(other, dtype="float32"))
        if self.shape[:2] != other.shape[:2]:
            remedy = "Set transform.resize to [height, width], or make the images one size"
        elif self.dtype != other.dtype or {self.shape[2], other.shape[2]} not in ({self.shape[2]}, {1, 3}):
            remedy = "Write all records with the same channels and type"
        else:
            return other if other.shape[2] > self.shape[2] else self
        raise InputError(f"{other.origin} has the shape {other}, but {self.origin} has {self}. {remedy}.")

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape))} ({self.dtype})"


@dataclass(frozen=True)
class ImagePart(Part):
    """A part (a scratch file of the first pass) that holds images, as pixels or as files."""

    spec: ImageSpec
    source: str
    """The archive, or what the recipe named."""
    labels: dict[int | str, str]
    """Each label that occurs, with the first record that has it."""


def write_image_parts(
    piece: ImagePiece, storage: Storage, order: str, id_prefix: str, stem: Location, part_bytes: int, scratch: Path
) -> list[ImagePart]:
    """`order` is that of the piece's colours."""
    parts: list[ImagePart] = []
    pending: list[Picture] = []
    size = 0

    def flush() -> None:
        parts.append(_write_part(pending, piece.file, id_prefix, Location(f"{stem}-{len(parts)}.arrow")))
        pending.clear()

    for picture in piece.pictures(scratch):
        picture = storage.stored(picture, order)
        pending.append(picture)
        # Python's own objects outweigh the pixels of very small images.
        size += max(len(picture.file) if picture.file else picture.pixels.nbytes, 256)
        if size >= part_bytes:
            flush()
            size = 0
    if pending:
        flush()
    return parts


def _write_part(pictures: list[Picture], file: InputFile, id_prefix: str, location: Location) -> ImagePart:
    spec = ImageSpec.of(pictures[0])
    first = pictures[0].pixels
    for picture in pictures:
        if picture.pixels.shape != first.shape or picture.pixels.dtype != first.dtype:
            spec = spec.joined(ImageSpec.of(picture))
    if files := [picture.file for picture in pictures if picture.file]:
        images = file_column(files)
    else:
        alike = [p.pixels if p.pixels.shape == spec.shape else recolored(p.pixels, "rgb", "rgb") for p in pictures]
        images = tensor_column(np.stack(alike))
    table = pa.table(
        {
            "SampleID": pa.array([id_prefix + picture.id for picture in pictures], pa.string()),
            "image": images,
            "label": pa.array([picture.label for picture in pictures]),
        }
    )
    size = write_table(table, location).size
    labels = {picture.label: picture.origin for picture in reversed(pictures)}
    source = file.uri if is_tar(file) else file.source
    return ImagePart(location.uri, len(pictures), size, spec, source, labels)
