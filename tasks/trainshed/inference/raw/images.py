"""Brings a JPEG, PNG or WebP file to the model's pixels in the graph, to the same bits as prepare does with Pillow."""

import tensorflow as tf

from trainshed.data.readers.image_decoding import LUMA, NEARLY_WHITE
from trainshed.data.shards.schema import Field
from trainshed.training.images.decoder import model_pixels
from trainshed.training.images.views import DCT_METHOD
from trainshed.training.interfaces import Tensor

# EXIF's entry for the orientation, up to its value, in both byte orders.
_ORIENTATION = (b"\x01\x12\0\x03\0\0\0\x01\0", b"\x12\x01\x03\0\x01\0\0\0")
_EXIF_BYTES = 2**16
# Pillow's weights are whole multiples of one in this many.
_PILLOW_UNIT = 2.0**22


def is_readable(file: bytes) -> bool:
    """Whether the graph decodes an image file. TensorFlow reads no other format as Pillow does."""
    return file.startswith((b"\xff\xd8\xff", b"\x89PNG")) or file[8:12] == b"WEBP"


def _orientation(file: Tensor) -> Tensor:
    head, found = tf.strings.substr(file, 0, _EXIF_BYTES), []
    for entry in _ORIENTATION:
        pieces = tf.raw_ops.StringSplitV2(input=[head], sep=entry, maxsplit=1).values
        after = tf.concat([pieces, [""]], 0)[1]
        found.append(tf.cast(tf.io.decode_raw(after, tf.uint8, fixed_length=1)[0], tf.int32))
    return tf.maximum(*found)


def _upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    pixels = tf.cond((orientation >= 5) & (orientation <= 8), lambda: tf.transpose(pixels, (1, 0, 2)), lambda: pixels)
    flipped = tf.reduce_any(orientation == tf.constant([[3, 4, 7, 8], [2, 3, 6, 7]]), axis=1)
    return tf.reverse(pixels, tf.where(flipped)[:, 0])


def _on_a_background(file: Tensor) -> Tensor:
    def webp() -> Tensor:
        found = tf.raw_ops.DecodeWebP(contents=file)[0]
        return tf.pad(found, [[0, 0], [0, 0], [0, 4 - tf.shape(found)[-1]]], constant_values=255)

    is_png = tf.strings.substr(file, 0, 4) == b"\x89PNG"
    pixels = tf.ensure_shape(tf.cond(is_png, lambda: tf.io.decode_png(file, 4), webp), (None, None, 4))
    pixels = tf.cast(pixels, tf.float32)
    colors, opacity = pixels[..., :3], pixels[..., 3:] / 255
    on_white = tf.round(colors * opacity + 255 * (1 - opacity))
    return tf.cast(tf.where(tf.reduce_min(on_white) < NEARLY_WHITE, on_white, tf.round(colors * opacity)), tf.uint8)


def _weights(found: Tensor, window: Tensor, wanted: int) -> Tensor:
    """Returns Pillow's bilinear filter, from the middle `window` of `found` pixels to `wanted` ones."""
    start, end = (tf.cast(edge, tf.float32) for edge in ((found - window) / 2, (found - window) / 2 + window))
    scale = tf.cast(end - start, tf.float64) / wanted
    centres = tf.cast(start, tf.float64) + (tf.range(wanted, dtype=tf.float64) + 0.5) * scale
    weights = tf.nn.relu(1 - tf.abs(tf.range(found) + 0.5 - centres[:, None]) / tf.maximum(scale, 1))
    return tf.floor(weights / tf.reduce_sum(weights, 1, keepdims=True) * _PILLOW_UNIT + 0.5) / _PILLOW_UNIT


def _scaled(pixels: Tensor, height: int, width: int, cropped: bool) -> Tensor:
    rows, columns = tf.unstack(tf.cast(tf.shape(pixels)[:2], tf.float64))
    kept = (tf.minimum(rows, columns / (width / height)), tf.minimum(columns, rows * (width / height)))
    window = kept if cropped else (rows, columns)
    down, across = _weights(rows, window[0], height), _weights(columns, window[1], width)

    def in_turn(*passes: tuple[str, Tensor]) -> Tensor:
        scaled = tf.cast(pixels, tf.float64)
        for axes, weights in passes:
            scaled = tf.floor(tf.einsum(axes, scaled, weights) + 0.5)
        return scaled

    vertical, horizontal = ("hwc,yh->ywc", down), ("hwc,xw->hxc", across)
    # The order shows in the rounding. This is how Pillow 13 chooses it.
    is_tall = rows - height > tf.maximum(2 * (columns - width), 0)
    return tf.cond(is_tall, lambda: in_turn(vertical, horizontal), lambda: in_turn(horizontal, vertical))


def pixels_of(file: Tensor, field: Field) -> Tensor:
    height, width, channels = (side or 0 for side in field.column.shape)

    def present() -> Tensor:
        is_jpeg = tf.io.is_jpeg(file)
        orientation = _orientation(file)

        def decoded() -> Tensor:
            pixels = tf.cond(
                is_jpeg, lambda: tf.io.decode_jpeg(file, 3, dct_method=DCT_METHOD), lambda: _on_a_background(file)
            )
            return _upright(pixels, orientation)

        if field.encoded:
            as_stored = tf.cond(is_jpeg & (orientation < 2), lambda: file, lambda: tf.io.encode_png(decoded(), 0))
            return model_pixels(as_stored, field)
        pixels = tf.cast(_scaled(decoded(), height, width, bool(field.fitted.get("cropped"))), tf.int32)
        if channels == 1:
            pixels = (tf.reduce_sum(pixels * LUMA, -1, keepdims=True) + 500) // 1000
        return tf.cast(pixels[..., ::-1] if field.fitted["color"] == "bgr" else pixels, tf.uint8)

    pixels = tf.cond(file != "", present, lambda: tf.zeros((height, width, channels), tf.uint8))
    return tf.ensure_shape(pixels, (height, width, channels))
