"""The label `mask`: a class for each pixel of an input."""

import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from trainshed.config.data import Typed
from trainshed.config.recipe import Recipe
from trainshed.config.values import Count, ScalarText
from trainshed.data.columns.column_type import Array, BadValue, Encoder, Fit
from trainshed.data.columns.values import EMPTY, decoded, is_bytes, is_text, refuse_any, single, wrong_type
from trainshed.data.labels.kind import STANDS_ALONE, LabelType
from trainshed.data.labels.places import PlacesKind
from trainshed.data.readers.image_decoding import BadRecord, opened
from trainshed.data.shards.schema import SOURCE, Field, Schema, Spelling
from trainshed.errors import InputError
from trainshed.spec import Column
from trainshed.store import Location

UNSCORED = 255
"""What a stored mask holds where its file has the value to `ignore`, or where an augmentation leaves a gap."""
_COLOUR = 2**24
_PIXELS_OF_A_BATCH = 2**19
_FEWEST_SHADES, _SHARE_OF_BLACK_AND_WHITE = 16, 0.8


def _values(position: int, cell: bytes | str) -> Array:
    """Returns a mask's value at each pixel: its index in a palette, its grey, or `_COLOUR` plus its RGB."""
    named = f"names {cell}, which " if isinstance(cell, str) else ""
    try:
        with opened(Location(cell).read() if isinstance(cell, str) else cell) as image:
            if image.format in ("JPEG", "MPO") or image.mode == "F":
                raise BadRecord("is a JPEG or holds fractions, so its classes are blurred. Save the masks as PNG")
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode in ("P", "L") or image.mode.startswith("I"):
                return np.asarray(image, np.int64)
            red, green, blue = np.moveaxis(np.asarray(image.convert("RGB"), np.int64), -1, 0)
            colours = _COLOUR + (red << 16) + (green << 8) + blue
            return np.asarray(np.where((red == green) & (green == blue), red, colours))
    except (FileNotFoundError, IsADirectoryError):
        raise BadValue(position, f"{named}does not exist. Correct it, or set the column's root") from None
    except BadRecord as error:
        raise BadValue(position, f"{named}{error}") from None


def _name(value: int) -> str:
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)


def at_size(indices: Array, size: Sequence[int | None]) -> Array:
    """Resizes a mask of uint8 by its nearest pixels."""
    return np.asarray(Image.fromarray(indices).resize((size[1] or 1, size[0] or 1), Image.Resampling.NEAREST))


def mask_file(indices: Array, label: Field) -> bytes:
    """Returns a PNG with the values that the training masks have for these classes."""
    values = np.array(label.fitted["values"])
    if values.max() >= _COLOUR:
        values = np.where(values[:, None] >= _COLOUR, values[:, None] >> [16, 8, 0] & 255, values[:, None])
    Image.fromarray(values.astype(np.uint8 if values.max() < 256 else np.uint16)[indices]).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()


class Mask(LabelType):
    """An image file's bytes or its path. It is stored as each pixel's class, at the size that the model takes."""

    reads = "paths"
    sees_held_out = True

    of: ScalarText
    ignore: Count | None = None
    root: str | None = None

    @property
    def partner(self) -> str:
        return self.of

    def typed_inputs(self, name: str, inputs: Mapping[str, Typed]) -> dict[str, Typed]:
        if (image := inputs[self.of]).type not in ("auto", "image") or image.options.get("fit") == "crop":
            raise InputError(
                f"data.inputs.{self.of} lies under the mask '{name}'. Make it an image, with no fit: crop."
            )
        return {
            **inputs,
            self.of: Typed.model_validate(image.options | {"type": "image", "fit": "stretch", "own_size": True}),
        }

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        values = decoded(single(values))
        refuse_any(values.is_null(), EMPTY)
        if not (is_text(values.type) or is_bytes(values.type)):
            raise wrong_type(values, "an image's bytes or its path")
        return values

    def observe(self, values: pa.Array) -> Any:
        pixels = Counter[int | str]({"by_path": is_text(values.type)})
        for position, cell in enumerate(values.to_pylist()):
            found, counts = np.unique(_values(position, cell), return_counts=True)
            if len(found) > UNSCORED + 1:
                raise BadValue(position, f"has {len(found):,} different values, so it is no mask. Check the file")
            pixels.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
        return pixels

    def fit(self, statistics: Any) -> Fit:
        pixels = {value: count for value, count in statistics.items() if value not in ("by_path", self.ignore)}
        ends = (pixels.get(0, 0) + pixels.get(255, 0)) / max(1, sum(pixels.values()))
        if len(pixels) >= _FEWEST_SHADES and {0, 254, 255} <= pixels.keys() and ends > _SHARE_OF_BLACK_AND_WHITE:
            raise BadValue(
                0, "is black and white with greys between, as after smoothing. Round each pixel to its class"
            )
        if not 1 < len(values := sorted(pixels)) <= UNSCORED:
            raise BadValue(
                0, f"has {len(values):,} different values, and a mask takes 2 to {UNSCORED}. Check the files"
            )
        names = tuple(map(_name, values))
        fitted = STANDS_ALONE | {
            "unit": "pixels",
            "of": self.of,
            "values": values,
            "by_path": bool(statistics["by_path"]),
        }
        about = f"a mask of {len(names)} classes"
        return Fit({"column": Column((), "uint8", "mask", len(names), names), "fitted": fitted, "about": about})

    def beside(self, label: Field, inputs: Sequence[Field]) -> Field:
        image = next(each for each in inputs if each.name == self.of)
        return label.model_copy(update={"column": replace(label.column, shape=image.column.shape[:2])})

    def reads_other_files(self, field: Field) -> bool:
        return bool(field.fitted["by_path"])

    def encoder(self, field: Field, file: bytes | None) -> Encoder:
        known = np.array(field.fitted["values"])

        def encode(values: pa.Array) -> dict[str, Array]:
            masks, sizes = [], []
            for position, cell in enumerate(values.to_pylist()):
                found = _values(position, cell)
                indices, is_ignored = np.searchsorted(known, found).clip(max=len(known) - 1), found == self.ignore
                if len(new := found[(known[indices] != found) & ~is_ignored]):
                    problem = f"has the value {_name(new[0])}, which the training masks lack"
                    raise BadValue(position, f"{problem}. Correct it, or name it in the label's `ignore`")
                masks.append(at_size(np.where(is_ignored, UNSCORED, indices).astype(np.uint8), field.column.shape))
                sizes.append(json.dumps(found.shape))
            return {"": np.stack(masks), SOURCE: np.array(sizes, object)}

        return encode

    def check(self, label: Field, own: Mapping[str, Array], partner: Mapping[str, Array]) -> None:
        row = int(np.argmax(differs := own[SOURCE] != partner[SOURCE]))
        mask, image = ("x".join(map(str, json.loads(each[SOURCE][row]))) for each in (own, partner))
        refuse_any(differs, f"has a mask of {mask} pixels, and its image has {image}. Save both at one size")


class MaskKind(PlacesKind):
    head = "mask:MaskHead"
    types: ClassVar = {"mask": Mask}
    builder = "trainshed.models.segmenter:build"
    headline = offered = ("mean_iou",)

    def indices(self, values: Array) -> Array:
        return np.asarray(values[values != UNSCORED])

    def trivial(self, label: Field, right: Array) -> dict[str, Array]:
        return {"mean_iou": right / (label.column.size or 1)}

    def rule(self, recipe: Recipe, schema: Schema, rows: float) -> dict[str, Any]:
        height, width = (side or 1 for side in schema.label.column.shape)
        return {"batch_size": int(np.clip(_PIXELS_OF_A_BATCH // (height * width), 4, 64)), "learning_rate": 0.003}

    def unhonoured(self, recipe: Recipe) -> dict[str, Any]:
        return {"transform.crop, which would leave the borders without a class": recipe.transform.crop}
