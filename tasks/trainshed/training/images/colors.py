"""Changes the tones of one image: grey or RGB, float32, from 0 to 255. A factor of 1 changes nothing."""

import numpy as np
import tensorflow as tf

from trainshed.data.columns.augment import ColorJitter
from trainshed.data.readers.image_decoding import LUMA
from trainshed.training.interfaces import Tensor

_LUMA = (LUMA[:, None] / 1000).astype(np.float32)
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _clipped(image: Tensor) -> Tensor:
    return tf.clip_by_value(image, 0, 255)


def _grey(image: Tensor) -> Tensor:
    return image if image.shape[-1] == 1 else tf.tensordot(image, _LUMA, 1)


def _away_from(plain: Tensor, image: Tensor, factor: Tensor) -> Tensor:
    return _clipped(factor * image + (1 - factor) * plain)


def brightness(image: Tensor, factor: Tensor) -> Tensor:
    return _clipped(factor * image)


def contrast(image: Tensor, factor: Tensor) -> Tensor:
    return _away_from(tf.reduce_mean(_grey(image)), image, factor)


def saturation(image: Tensor, factor: Tensor) -> Tensor:
    return _away_from(_grey(image), image, factor)


def sharpness(image: Tensor, factor: Tensor) -> Tensor:
    kernel = np.tile(_SMOOTHING[..., None, None], (1, 1, image.shape[-1], 1))
    padded = tf.pad(image, [(1, 1), (1, 1), (0, 0)], "SYMMETRIC")
    return _away_from(tf.nn.depthwise_conv2d(padded[None], kernel, (1, 1, 1, 1), "VALID")[0], image, factor)


def posterized(image: Tensor, bits: int) -> Tensor:
    step = 2.0 ** (8 - bits)
    return tf.floor((image + 0.5) / step) * step


def solarized(image: Tensor, threshold: float) -> Tensor:
    return tf.where(image < threshold, image, 255 - image)


def auto_contrast(image: Tensor) -> Tensor:
    low, high = tf.reduce_min(image, (0, 1)), tf.reduce_max(image, (0, 1))
    # Interpolation leaves rounding errors in a plain channel, which must not be stretched into noise.
    is_plain = high - low < 1
    return _clipped((image - tf.where(is_plain, 0.0, low)) * (255 / tf.where(is_plain, 255.0, high - low)))


def equalized(image: Tensor) -> Tensor:
    def channel(levels: Tensor) -> Tensor:
        counts = tf.math.bincount(levels, minlength=256, maxlength=256)
        darker = tf.cast(tf.cumsum(counts, exclusive=True), tf.float32)
        below_the_brightest = darker[tf.reduce_max(levels)]
        table = tf.where(below_the_brightest > 0, darker * 255 / below_the_brightest, tf.range(256.0))
        return tf.gather(table, levels)

    return _clipped(tf.stack([channel(each) for each in tf.unstack(tf.cast(image + 0.5, tf.int32), axis=-1)], -1))


def jittered(image: Tensor, options: ColorJitter, seed: Tensor) -> Tensor:
    drawn = tf.random.stateless_uniform((4,), seed, -1, 1)
    changes = ((brightness, options.brightness), (contrast, options.contrast), (saturation, options.saturation))
    for number, (change, strength) in enumerate(changes):
        if strength:
            image = change(image, 1 + strength * drawn[number])
    if options.hue and image.shape[-1] == 3:
        image = _clipped(tf.image.adjust_hue(image, options.hue * drawn[3]))
    return image
