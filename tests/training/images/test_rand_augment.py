import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from tests.support.photographs import assert_close, scene
from trainshed.training.images.rand_augment import operations

HEIGHT, WIDTH = 120, 160
_NOISE = np.random.default_rng(0).integers(0, 30, (HEIGHT, WIDTH, 3), np.uint8)
IMAGE = Image.fromarray(np.asarray(scene(HEIGHT, WIDTH)) // 2 + 50 + _NOISE)
_WARP = {"resample": Image.Resampling.BILINEAR, "fillcolor": (128, 128, 128)}


def affine(*matrix):
    return IMAGE.transform(IMAGE.size, Image.Transform.AFFINE, matrix, **_WARP)


def by_pillow(sign):
    """At half the strongest magnitude."""
    shear, shift, factor = 0.15 * sign, 0.225 * sign, 1 + 0.45 * sign
    return {
        "identity": IMAGE,
        "rotate": IMAGE.rotate(15 * sign, **_WARP),
        "shear_x": affine(1, shear, -shear * HEIGHT / 2, 0, 1, 0),
        "shear_y": affine(1, 0, 0, shear, 1, -shear * WIDTH / 2),
        "translate_x": affine(1, 0, shift * WIDTH, 0, 1, 0),
        "translate_y": affine(1, 0, 0, 0, 1, shift * HEIGHT),
        "brightness": ImageEnhance.Brightness(IMAGE).enhance(factor),
        "contrast": ImageEnhance.Contrast(IMAGE).enhance(factor),
        "saturation": ImageEnhance.Color(IMAGE).enhance(factor),
        "sharpness": ImageEnhance.Sharpness(IMAGE).enhance(factor),
        "posterize": ImageOps.posterize(IMAGE, 6),
        "solarize": ImageOps.solarize(IMAGE, 128),
        "auto_contrast": ImageOps.autocontrast(IMAGE),
        "equalize": ImageOps.equalize(IMAGE),
    }


@pytest.mark.parametrize("sign", [1.0, -1.0])
@pytest.mark.parametrize("name", by_pillow(1))
def test_each_operation_is_pillows(name, sign):
    found = operations(0.5, tf.constant(sign))[name](tf.constant(np.asarray(IMAGE, np.float32))).numpy()
    # The two treat the image's edge differently.
    inside = np.s_[20:-20, 20:-20]
    assert_close(found[inside], np.asarray(by_pillow(sign)[name])[inside], 2)


@pytest.mark.parametrize("name", ["auto_contrast", "equalize"])
def test_a_plain_image_is_not_stretched(name):
    plain = tf.constant(90 + _NOISE.astype(np.float32) / 1e5)
    assert_close(operations(0.5, tf.constant(1.0))[name](plain), plain, 0.01)
