"""RandAugment (Cubuk et al., 2020) for one image.

Keras's layer of that name keeps a random state, and computes every operation in order to use one.
"""

import math
from collections.abc import Callable
from functools import partial

import keras
import tensorflow as tf

from trainshed.data.columns.augment import STRONGEST_MAGNITUDE, RandAugment
from trainshed.data.labels.mask import UNSCORED
from trainshed.training.images import colors
from trainshed.training.interfaces import Tensor

_MOST_DEGREES, _MOST_SHEAR, _MOST_SHIFT, _MOST_FACTOR, _MOST_BITS_LOST = 30, 0.3, 0.45, 0.9, 4
_FILL = 128.0

Pair = tuple[Tensor, Tensor]


def _warped(
    image: Tensor, across: Pair = (1, 0), down: Pair = (0, 1), shift: Pair = (0, 0), is_mask: bool = False
) -> Tensor:
    """Reads each pixel from where a matrix with the rows `across` and `down` takes it, about the image's middle."""
    height, width, _ = image.shape
    x, y = (width - 1) / 2, (height - 1) / 2
    first = [*across, x - across[0] * x - across[1] * y + shift[0] * width]
    second = [*down, y - down[0] * x - down[1] * y + shift[1] * height]
    matrix = tf.stack([tf.cast(each, tf.float32) for each in (*first, *second, 0, 0)])
    method, fill = ("nearest", UNSCORED) if is_mask else ("bilinear", _FILL)
    return keras.ops.image.affine_transform(image, matrix, method, fill_value=fill, data_format="channels_last")


def operations(strength: float, sign: Tensor) -> dict[str, Callable[[Tensor], Tensor]]:
    """`strength` is from 0 to 1, and `sign` is 1 or -1."""
    signed = strength * sign
    angle, shear, shift = math.radians(_MOST_DEGREES) * signed, _MOST_SHEAR * signed, _MOST_SHIFT * signed
    cos, sin, factor = tf.cos(angle), tf.sin(angle), 1 + _MOST_FACTOR * signed
    return {
        "identity": tf.identity,
        "rotate": partial(_warped, across=(cos, -sin), down=(sin, cos)),
        "shear_x": partial(_warped, across=(1, shear)),
        "shear_y": partial(_warped, down=(shear, 1)),
        "translate_x": partial(_warped, shift=(shift, 0)),
        "translate_y": partial(_warped, shift=(0, shift)),
        "brightness": partial(colors.brightness, factor=factor),
        "contrast": partial(colors.contrast, factor=factor),
        "saturation": partial(colors.saturation, factor=factor),
        "sharpness": partial(colors.sharpness, factor=factor),
        "posterize": partial(colors.posterized, bits=8 - round(_MOST_BITS_LOST * strength)),
        "solarize": partial(colors.solarized, threshold=256 * (1 - strength)),
        "auto_contrast": colors.auto_contrast,
        "equalize": colors.equalized,
    }


def _on_a_mask(operation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A mask moves with its image, and keeps its classes whatever happens to the colours."""
    return partial(operation, is_mask=True) if getattr(operation, "func", None) is _warped else tf.identity  # type: ignore[call-arg]


def rand_augmented(image: Tensor, options: RandAugment, seed: Tensor, is_mask: bool = False) -> Tensor:
    drawn = tf.random.stateless_uniform((options.operations, 2), seed)

    def apply_next(done: Tensor, image: Tensor) -> Pair:
        sign = tf.where(drawn[done, 0] < 0.5, -1.0, 1.0)
        found = operations(options.magnitude / STRONGEST_MAGNITUDE, sign).values()
        choices = [partial(_on_a_mask(each) if is_mask else each, image) for each in found]
        changed = tf.switch_case(tf.cast(drawn[done, 1] * len(choices), tf.int32), choices)
        return done + 1, tf.ensure_shape(changed, image.shape)

    return tf.while_loop(lambda done, _: done < options.operations, apply_next, (0, image))[1]
