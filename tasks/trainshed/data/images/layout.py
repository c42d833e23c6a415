"""Decides, from the first pass, what all the images have in common: their shape, colours and classes."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa

from trainshed.data.images.parts import ImagePart, ImageSpec
from trainshed.data.notes import warn
from trainshed.data.readers.image_decoding import recolored
from trainshed.data.shards.arrow_io import column_array, read_table, tensor_column
from trainshed.errors import InputError
from trainshed.spec import Column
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
    index_of: Mapping[int | str, int]
    """By label, where that is a folder, or the number of one."""

    def finish(self, part: ImagePart, data_format: str, encoded: bool) -> pa.Table:
        table = read_table(Location(part.uri))
        images, labels = table["image"], table["label"]
        if not encoded:
            pixels = column_array(table, "image", part.spec.shape)
            images = tensor_column(
                recolored(pixels, channel_order(data_format), self.color).astype(self.dtype, copy=False)
            )
        if self.index_of:
            labels = [self.index_of.get(label, label) for label in labels.to_pylist()]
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
    index_of = label_indices(every_part, Column((), "int32", "class", num_classes, names), classes == "any")
    if names is None:
        # Numbered training data with class folders beside it: the folders must be named by those numbers.
        named = any(isinstance(label, str) for part in every_part for label in part.labels)
        names = tuple(map(str, range(num_classes))) if named else None
    return ImageLayout(shape, spec.dtype, color, num_classes, names, index_of)


def label_indices(parts: Sequence[ImagePart], label: Column, any_number: bool = True) -> dict[int | str, int]:
    """Checks the parts' labels, and returns the index of each that is not its own."""
    index_of = _numbers_of_folders(parts, label.names)
    for part in parts:
        index_of |= _indices(part, label.size or 0, label.names, index_of, any_number)
    return index_of


def _classes(train: Sequence[ImagePart], stated: int | None) -> tuple[int, tuple[str, ...] | None]:
    labels = {label for part in train for label in part.labels}
    folders = {posixpath.basename(label) for label in labels if isinstance(label, str)}
    if not folders:
        largest = max(label for label in labels if isinstance(label, int))
        return stated or max(1, min(largest + 1, MAX_INFERRED_CLASSES)), None
    if len(folders) == 1:
        raise InputError(
            f"{train[0].source}: all images lie in the one folder '{min(folders)}', or have that class. "
            "Make a folder for each class."
        )
    spellings: dict[str, str] = {}
    for name in (name for name in sorted(folders) if len(name) > 1):
        if (other := spellings.setdefault(name.strip().casefold(), name)) != name:
            warn(
                "spellings",
                f"{train[0].source}: {other!r} and {name!r} are two classes. If they are one, spell it one way.",
            )
    numbered = all(name.isdecimal() for name in folders)
    names = tuple(sorted(folders, key=lambda name: (int(name) if numbered else 0, name)))
    if stated and len(names) > stated:
        raise InputError(
            f"{train[0].source} has {len(names)} class folders, and '{names[stated]}' lies outside the {stated} "
            "classes of data.classes. Raise data.classes, or remove folders."
        )
    return stated or len(names), names


def _numbers_of_folders(parts: Sequence[ImagePart], names: tuple[str, ...] | None) -> dict[int | str, int]:
    """Where the class folders are named by numbers, a label elsewhere means the folder of that name."""
    if not names or not all(name.isdecimal() for name in names):
        return {}
    index_of: dict[int | str, int] = {int(name): index for index, name in enumerate(names)}
    numbers = {label: origin for part in parts for label, origin in part.labels.items() if isinstance(label, int)}
    for label in (label for label in numbers if label not in index_of):
        if not 0 <= min(numbers) <= max(numbers) < len(names):
            raise InputError(f"{numbers[label]} has the label {label}, and no class folder has that name. Correct it.")
        warn(
            "numbered folders",
            f"{numbers[label]} has the label {label}, and no class folder has that name. So labels are taken to count "
            f"the folders from 0, which stands for '{names[0]}'.",
        )
        return {}
    return index_of


def _indices(
    part: ImagePart, num_classes: int, names: tuple[str, ...] | None, known: Mapping[int | str, int], any_number: bool
) -> dict[int | str, int]:
    """Checks a part's labels, and returns the index of each that is a folder or a name."""
    by_name, found = {name: index for index, name in enumerate(names or ())}, dict[int | str, int]()
    for label, origin in ((label, origin) for label, origin in part.labels.items() if label not in known):
        if isinstance(label, str):
            name = posixpath.basename(label)
            number = int(name) if name.isdecimal() else -1
            index = by_name.get(name, known.get(number, -1)) if names else number
            if not 0 <= index < num_classes:
                raise InputError(
                    f"{origin} has the class '{name}', which the training data lacks. Rename or remove it."
                )
            found[label] = index
        elif not (any_number or 0 <= label < num_classes):
            raise InputError(
                f"{origin} has the label {label}, outside the classes 0 to {num_classes - 1}. "
                "Correct the label, or set data.classes."
            )
    return found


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
        by_parent = {posixpath.dirname(folder): folder for folder in folders}
        if len(by_parent) > 1 and "*" not in source:
            one, other = sorted(by_parent.values())[:2]
            warn(
                "nested folders",
                f"{source}: the {len(folders)} innermost folders are taken for the classes, such as {one} and {other}. "
                f"If the {len(by_parent)} folders above them are the classes, move the images up into those.",
            )
