"""Decides, from the first pass, what all the images have in common: their shape, colours and classes."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa

from trainshed.data.images.parts import ImagePart, ImageSpec
from trainshed.data.readers.image_decoding import recolored
from trainshed.data.shards.arrow_io import column_array, read_table, tensor_column
from trainshed.errors import InputError
from trainshed.store import Location

MAX_INFERRED_CLASSES = 1_000_000


def channel_order(data_format: str) -> str:
    """Returns a format's channel order. Caffe's and CaffeOnSpark's tools write through OpenCV, which uses BGR."""
    return "rgb" if data_format in ("images", "idx") else "bgr"


@dataclass(frozen=True)
class ImageLayout:
    """The shape, colours and classes of the prepared images. `finish` converts a part to them."""

    shape: tuple[int, ...]
    dtype: str
    color: str
    num_classes: int
    class_names: tuple[str, ...] | None

    def finish(self, part: ImagePart, data_format: str, encoded: bool) -> pa.Table:
        table = read_table(Location(part.uri))
        images, labels = table["image"], table["label"]
        if not encoded:
            pixels = column_array(table, "image", part.spec.shape)
            images = tensor_column(recolored(pixels, channel_order(data_format), self.color))
        if pa.types.is_string(labels.type):
            ids = {name: index for index, name in enumerate(self.class_names or ())}
            labels = [ids[posixpath.basename(folder)] for folder in labels.to_pylist()]
        return pa.table({"SampleID": table["SampleID"], "image": images, "label": np.asarray(labels, np.int32)})


def decide_layout(
    parts: Mapping[str, Sequence[ImagePart]], order: str, color: str, classes: int | str | None
) -> ImageLayout:
    """`order` is the one that colour images get where `color` leaves it open."""
    every_part = [part for split in parts.values() for part in split]
    spec = reduce(ImageSpec.joined, (part.spec for part in every_part))
    channels = spec.shape[2]
    if channels not in (1, 3) and not color.startswith("auto"):
        raise InputError(f"{spec.origin} has {channels} channels and cannot become {color}. Leave transform.color out.")
    if color.startswith("auto"):
        # The training data alone decides, so that another test set cannot change the model.
        trained = max(part.spec.shape[2] for part in parts["train"])
        color = {1: "grey", 3: "bgr" if color == "auto_bgr" else order}.get(trained, "raw")
    shape = (*spec.shape[:2], {"grey": 1, "raw": channels}.get(color, 3))
    _check_folders(every_part)
    num_classes, names = _classes(parts["train"], classes if isinstance(classes, int) else None)
    for part in every_part:
        _check_labels(part, num_classes, names, any_number=classes == "any")
    if names is None:
        # Numbered training data with class folders beside it: the folders must be named by those numbers.
        named = any(isinstance(label, str) for part in every_part for label in part.labels)
        names = tuple(map(str, range(num_classes))) if named else None
    return ImageLayout(shape, spec.dtype, color, num_classes, names)


def _classes(train: Sequence[ImagePart], stated: int | None) -> tuple[int, tuple[str, ...] | None]:
    labels = {label for part in train for label in part.labels}
    folders = {posixpath.basename(label) for label in labels if isinstance(label, str)}
    if not folders:
        largest = max(label for label in labels if isinstance(label, int))
        return stated or max(1, min(largest + 1, MAX_INFERRED_CLASSES)), None
    if len(folders) == 1:
        raise InputError(
            f"{train[0].source}: all images lie in the one folder '{min(folders)}'. Make a folder for each class."
        )
    numbered = all(name.isdecimal() for name in folders)
    names = tuple(sorted(folders, key=lambda name: (int(name) if numbered else 0, name)))
    if stated and len(names) > stated:
        raise InputError(
            f"{train[0].source} has {len(names)} class folders, and '{names[stated]}' lies outside the {stated} "
            "classes of data.classes. Raise data.classes, or remove folders."
        )
    return stated or len(names), names


def _check_labels(part: ImagePart, num_classes: int, names: tuple[str, ...] | None, any_number: bool) -> None:
    known = set(names or ())
    for label, origin in part.labels.items():
        if isinstance(label, str):
            name = posixpath.basename(label)
            if name not in known and not (names is None and name.isdecimal() and int(name) < num_classes):
                raise InputError(
                    f"{origin} has the class '{name}', which the training data lacks. Rename or remove its folder."
                )
        elif not (any_number or 0 <= label < num_classes):
            raise InputError(
                f"{origin} has the label {label}, outside the classes 0 to {num_classes - 1}. "
                "Correct the label, or set data.classes."
            )


def _check_folders(parts: Sequence[ImagePart]) -> None:
    """Refuses the layouts that would be misread: train/ and test/ together, and images above the class folders."""
    by_source: dict[str, dict[str, str]] = {}
    for part in parts:
        by_source.setdefault(part.source, {}).update({k: v for k, v in part.labels.items() if isinstance(k, str)})
    for source, folders in by_source.items():
        seen: dict[str, str] = {}
        for folder in folders:
            if (other := seen.setdefault(posixpath.basename(folder), folder)) != folder and "*" not in source:
                raise InputError(
                    f"{source} has one class in two folders, {other} and {folder}. Name the folder that holds the "
                    "class folders (in an archive, add '#members=FOLDER/*'), or use a glob if both are meant."
                )
            if stray := folders.get(posixpath.dirname(folder)):
                raise InputError(f"{stray} lies beside the class folders. Move it into the folder of its class.")
