"""Decodes images and brings them to one size and one set of channels. Pixels are height, width, channels."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000
NEARLY_WHITE = 240
# In thousandths: with floats, a grey that lies halfway would round by the order of the sum.
LUMA = np.array([299, 587, 114], np.int32)

Pixels = NDArray[Any]


class BadRecord(Exception):
    """Raised with what is wrong with a record. The caller that catches it adds which record it is."""


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    try:
        image = Image.open(io.BytesIO(data))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError:
        raise BadRecord(f"has more than {MAX_PIXELS:,} pixels. Scale it down") from None
    except UnidentifiedImageError:
        raise BadRecord("is not an image. Replace or remove it") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadRecord(f"is a damaged image ({error}). Replace or remove it") from None


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA") or image.mode[0] in "IF"


def decode_image(data: bytes, upright: bool = True) -> Pixels:
    """Decodes an image file to grey or RGB pixels, of uint8 or float32. `upright` applies its EXIF orientation."""
    with opened(data) as image:
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] in "IF":
            return _deep_pixels(image)
        flat = _on_a_background(image) if image.has_transparency_data else image
        return np.atleast_3d(np.asarray(flat.convert("L" if _is_grey(image) else "RGB")))


def shape_of_file(data: bytes, upright: bool) -> tuple[tuple[int, int, int], str]:
    """Returns the shape and type that `decode_image` would give, from the file's head."""
    with opened(data) as image:
        # Asking a PNG without the tag for it would decode the pixels.
        is_turned = upright and "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in range(5, 9)
        height, width = image.size if is_turned else image.size[::-1]
        return (height, width, 1 if _is_grey(image) else 3), "float32" if image.mode[0] in "IF" else "uint8"


def _deep_pixels(image: Image.Image) -> Pixels:
    """Floats, which lose nothing. 16 bits are brought to the range of 8, so that one `transform` suits both."""
    is_16_bits = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    pixels = np.asarray(image, np.float32)[..., None] / np.float32(256 if is_16_bits else 1)
    if not np.isfinite(pixels).all():
        raise BadRecord("has pixels that are not finite. Fill them in")
    return pixels


def _on_a_background(image: Image.Image) -> Image.Image:
    """White, or black for a drawing that would vanish on that."""
    colored = image.convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), colored)
    if np.asarray(on_white).min() < NEARLY_WHITE:
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), colored)


def is_blank(pixels: Pixels) -> bool:
    return bool((pixels[len(pixels) // 2] == pixels[0, 0]).all() and (pixels == pixels[0, 0]).all())


def _by_plane(pixels: Pixels, size: tuple[int, int] | None, resize: Callable[..., Image.Image]) -> Pixels:
    if size is None or pixels.shape[:2] == size:
        return pixels
    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(pixels, -1, 0)]
    return np.stack([np.asarray(resize(plane, size[::-1], Image.Resampling.BILINEAR)) for plane in planes], axis=-1)


def resized(pixels: Pixels, size: tuple[int, int] | None) -> Pixels:
    return _by_plane(pixels, size, Image.Image.resize)


def centre_cropped(pixels: Pixels, size: tuple[int, int] | None) -> Pixels:
    """Scales the image until it just covers `size`, and takes its middle."""
    return _by_plane(pixels, size, ImageOps.fit)


def recolored(pixels: Pixels, found: str, wanted: str) -> Pixels:
    """Converts pixels to the `wanted` colours: `rgb`, `bgr`, `grey` or `raw` (unchanged).

    `found` is the order of their channels if they have three: `rgb` or `bgr`.
    """
    channels = pixels.shape[-1]
    if wanted == "raw" or (wanted, channels) in ((found, 3), ("grey", 1)):
        return pixels
    if channels == 1:
        return np.repeat(pixels, 3, axis=-1)
    if wanted != "grey":
        return pixels[..., ::-1]
    grey = (pixels @ (LUMA if found == "rgb" else LUMA[::-1]))[..., None]
    return ((grey + 500) // 1000 if pixels.dtype == np.uint8 else grey / 1000).astype(pixels.dtype)
