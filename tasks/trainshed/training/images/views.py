"""Brings one image to the model's size: its middle for scoring, or a random window for training.

An image is a JPEG or PNG file, or uint8 pixels. The views are float32, from 0 to 255.
"""

from functools import partial

import tensorflow as tf

from trainshed.data.columns.augment import ResizedCrop
from trainshed.training.interfaces import Tensor

Shape = tuple[int, int, int]

# Pillow's method. TensorFlow's default is off by several levels.
DCT_METHOD = "INTEGER_ACCURATE"
_JPEG_REDUCTIONS = (1, 2, 4, 8)


def _pixels(image: Tensor, channels: int) -> Tensor:
    # This operation decodes PNG too.
    return tf.io.decode_jpeg(image, channels, dct_method=DCT_METHOD) if image.dtype == tf.string else image


def central_view(image: Tensor, shape: Shape) -> Tensor:
    """Scales the image until it just covers the shape, and takes its middle, as Pillow's `ImageOps.fit` does."""
    if image.shape == shape:
        return tf.cast(image, tf.float32)
    pixels = _pixels(image, shape[2])
    found, wanted = tf.cast(tf.shape(pixels)[:2], tf.float32), tf.constant(shape[:2], tf.float32)
    scale = tf.reduce_max(wanted / found)
    view = tf.raw_ops.ScaleAndTranslate(
        images=pixels[None],
        size=shape[:2],
        scale=[scale, scale],
        translation=(wanted - scale * found) / 2,
        kernel_type="triangle",
    )
    return tf.reshape(view, shape)


def random_view(image: Tensor, shape: Shape, crop: ResizedCrop, seed: Tensor) -> Tensor:
    def from_pixels() -> Tensor:
        pixels = _pixels(image, shape[2])
        corner, sides = _window(tf.shape(pixels), shape, crop, seed)
        return pixels[corner[0] : corner[0] + sides[0], corner[1] : corner[1] + sides[1]]

    def from_jpeg() -> Tensor:
        corner, sides = _window(tf.io.extract_jpeg_shape(image), shape, crop, seed)

        def decoded(reduction: int) -> Tensor:
            window = tf.concat([corner, sides], 0) // reduction
            return tf.io.decode_and_crop_jpeg(image, window, shape[2], reduction, dct_method=DCT_METHOD)

        # Only the window is decoded, and at the lowest resolution that still covers the shape.
        spare = tf.reduce_min(sides // shape[:2])
        choice = tf.reduce_sum(tf.cast(spare >= _JPEG_REDUCTIONS[1:], tf.int32))
        return tf.switch_case(choice, [partial(decoded, reduction) for reduction in _JPEG_REDUCTIONS])

    is_file = image.dtype == tf.string
    pixels = tf.cond(tf.io.is_jpeg(image), from_jpeg, from_pixels) if is_file else from_pixels()
    pixels.set_shape((None, None, shape[2]))
    # Plain interpolation is several times faster, and reads two of every three pixels down to a third of a side.
    return tf.cond(
        tf.reduce_any(tf.shape(pixels)[:2] > [3 * side for side in shape[:2]]),
        lambda: tf.image.resize(pixels, shape[:2], antialias=True),
        lambda: tf.image.resize(pixels, shape[:2]),
    )


def random_view_of_a_mask(mask: Tensor, image: Shape, crop: ResizedCrop, seed: Tensor) -> Tensor:
    """Takes the window that `random_view` takes of its image, whose pixels have the model's size."""
    corner, sides = _window(tf.constant(image), image, crop, seed)
    return tf.image.resize(
        mask[corner[0] : corner[0] + sides[0], corner[1] : corner[1] + sides[1]], image[:2], "nearest"
    )


def _window(found: Tensor, shape: Shape, crop: ResizedCrop, seed: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the top left corner of a random window, and its height and width."""
    narrowest, widest = (aspect * shape[1] / shape[0] for aspect in crop.aspect)
    corner, sides, _ = tf.image.stateless_sample_distorted_bounding_box(
        found,
        tf.zeros((1, 0, 4)),
        seed,
        min_object_covered=0,
        aspect_ratio_range=(narrowest, widest),
        area_range=crop.area,
        use_image_if_no_bounding_boxes=True,
    )
    # Where no window fits, as in a panorama, that is the whole image. It is trimmed so as not to be squeezed.
    longest = tf.math.ceil(tf.cast(sides[1::-1], tf.float32) * [1 / narrowest, widest])
    trimmed = tf.minimum(sides[:2], tf.cast(longest, tf.int32))
    return corner[:2] + (sides[:2] - trimmed) // 2, trimmed
