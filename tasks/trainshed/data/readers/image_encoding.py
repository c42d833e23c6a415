"""Turns any image into a file for a shard: an upright JPEG or PNG that TensorFlow decodes as Pillow does."""

import io
import re

from PIL import ExifTags, Image

from trainshed.data.readers.image_decoding import Pixels

# At four times the model's size, even a crop of 8% of the area has a pixel for each of the model's.
_SPARE_RESOLUTION = 4
_SIDE_ALWAYS_KEPT = 768
_LONGEST_JPEG_SIDE = 65_500
# Within a scan, FF 00 is data and FF D0 to FF D7 are restarts.
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")
_SCAN, _END = 0xDA, 0xD9
_FRAMES = (0xC0, 0xC1, 0xC2)
_TABLES_AND_NOTES = (0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0))


def is_turned(file: bytes) -> bool:
    """Whether an EXIF tag says that the image must be turned or mirrored."""
    return Image.open(io.BytesIO(file)).getexif().get(ExifTags.Base.Orientation) in range(2, 9)


def _plain_jpeg(file: bytes) -> bytes | None:
    """Returns a JPEG up to its end marker, if its markers are all of the usual kinds and lead there.

    Pillow also reads lossless and CMYK JPEGs, and forgives a damaged end. TensorFlow does not.
    """
    place = 2
    while found := _MARKER.match(file, place):
        kind, start = found[1][0], found.end()
        if kind == _END:
            return file[:start]
        if kind not in (_SCAN, *_TABLES_AND_NOTES) and not (kind in _FRAMES and file[start + 7 : start + 8] in b"\1\3"):
            break
        place = start + int.from_bytes(file[start : start + 2])
        if kind == _SCAN and (following := _MARKER.search(file, place)):
            place = following.start()
    return None


def stored_file(pixels: Pixels, original: bytes | None, size: tuple[int, int] | None) -> bytes:
    """Returns the `original` file if it will do, and otherwise encodes its upright grey or RGB `pixels`.

    `size` is what the model takes; without it, every pixel is kept. Only what was a JPEG becomes one.
    """
    height, width, channels = pixels.shape
    scale = max(_SIDE_ALWAYS_KEPT, _SPARE_RESOLUTION * max(size)) / min(height, width) if size else 1
    is_jpeg = original is not None and original.startswith(b"\xff\xd8\xff")
    if original and is_jpeg and scale >= 1 and not is_turned(original) and (plain := _plain_jpeg(original)):
        return plain
    image, file = Image.fromarray(pixels[..., 0] if channels == 1 else pixels), io.BytesIO()
    if scale < 1:
        image = image.resize((round(width * scale), round(height * scale)), Image.Resampling.BICUBIC)
    if is_jpeg and size and max(image.size) <= _LONGEST_JPEG_SIDE:
        image.save(file, "JPEG", quality=95, subsampling="4:4:4")
    else:
        image.save(file, "PNG", compress_level=1)
    return file.getvalue()
