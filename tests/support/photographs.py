"""Photographs that are drawn on the spot, and what Pillow makes of them."""

import io

import numpy as np
from PIL import Image, ImageOps


def scene(height, width, seed=0):
    """Smooth patches of colour, which survive JPEG and show any shift, turn or swap of channels."""
    patches = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(patches).resize((width, height), Image.Resampling.BICUBIC)


def saved(image, kind="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def fitted_by_pillow(file, size, mode="RGB"):
    """`size` is height and width."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert(mode)
    return np.atleast_3d(ImageOps.fit(image, size[::-1], Image.Resampling.BILINEAR))


def assert_close(found, expected, levels=1):
    assert np.shape(found) == np.shape(expected)
    assert np.abs(np.asarray(found, float) - np.asarray(expected, float)).max() <= levels


def mixed_sizes(count):
    """JPEGs, and every fifth a PNG."""
    return [saved(scene(40 + 7 * (n % 5), 70 - 9 * (n % 4), n), "JPEG" if n % 5 else "PNG") for n in range(count)]


def class_folders(folder, files):
    for number, file in enumerate(files):
        path = folder / f"class{number % 2}" / f"{number:03d}.{'png' if file.startswith(b'%cPNG' % 0x89) else 'jpg'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file)
    return folder
