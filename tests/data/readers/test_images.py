import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from tests.support.data import encoded, pictures
from tests.support.photographs import saved
from trainshed.data.readers.caffe_datum import Datum, decode_datum, encode_datum
from trainshed.data.readers.image_decoding import BadRecord, decode_image, recolored
from trainshed.data.readers.image_records import pixels_of

shapes = array_shapes(min_dims=3, max_dims=3, max_side=5)
pixels = arrays(np.uint8, shapes) | arrays(np.float32, shapes, elements=st.floats(-9, 9, width=32))
RED = np.full((8, 8, 3), (200, 30, 10), np.uint8)


def decoded_datum(record):
    """The pixels, with colours as BGR, and the label."""
    cell, label = decode_datum(record)
    pixels = pixels_of(cell, upright=False)[0]
    return pixels[..., ::-1] if pixels.shape[2] == 3 else pixels, label


def test_a_datum_stores_planes():
    datum = Datum(channels=2, height=1, width=3, data=bytes([1, 2, 3, 4, 5, 6]), label=7)
    image, label = decoded_datum(datum.SerializeToString())
    assert (image.tolist(), label) == ([[[1, 4], [2, 5], [3, 6]]], 7)


@given(pixels, st.integers(0, 1000))
def test_datums_read_back(image, label):
    decoded, found = decoded_datum(encode_datum(image, label))
    np.testing.assert_array_equal(decoded, image, strict=True)
    assert found == label


@given(st.sampled_from(["raw", "PNG", "JPEG"]), st.data())
def test_a_damaged_datum_is_refused_or_is_an_image(kind, data):
    image = pictures(1, (4, 4, 3))[0][0]
    record = (
        encode_datum(image, 1) if kind == "raw" else Datum(data=encoded(image, kind), encoded=True).SerializeToString()
    )
    place = data.draw(st.integers(0, len(record) - 1))
    try:
        decoded, *_ = decoded_datum(record[:place] + data.draw(st.binary(max_size=2)) + record[place + 1 :])
    except BadRecord:
        return
    assert decoded.ndim == 3
    assert decoded.size


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGBA"), ("BMP", "RGB"), ("GIF", "RGB")]
)
def test_every_colour_mode_becomes_rgb(kind, mode):
    np.testing.assert_allclose(decode_image(encoded(RED, kind, mode)).astype(int), RED, atol=3)


def test_a_jpeg_datum_is_bgr_and_turns_grey_by_its_true_colours():
    bgr, *_ = decoded_datum(Datum(data=encoded(RED, "JPEG"), encoded=True).SerializeToString())
    np.testing.assert_allclose(bgr[0, 0].astype(int), (10, 30, 200), atol=3)
    assert abs(int(recolored(bgr, "bgr", "grey")[0, 0, 0]) - 79) <= 2
    # Exactly 154.5, which floats round either way.
    assert recolored(np.uint8([[[106, 176, 171]]]), "rgb", "grey").item() == 155


@given(
    st.sampled_from([("uint16", "PNG", 256), ("uint16", "TIFF", 256), ("uint16", "PPM", 256), ("int32", "TIFF", 1)]),
    arrays(np.uint16, (2, 3)),
)
def test_deep_pixels_keep_every_value_and_16_bits_get_the_range_of_8(case, values):
    dtype, kind, divisor = case
    assert (decode_image(saved(Image.fromarray(values.astype(dtype)), kind))[..., 0] * divisor == values).all()


def test_float_pixels_are_kept_if_they_are_finite():
    values = np.float32([[0.1, 0.9], [-3, 1e6]])
    np.testing.assert_array_equal(decode_image(saved(Image.fromarray(values), "TIFF"))[..., 0], values)
    with pytest.raises(BadRecord, match="not finite"):
        decode_image(saved(Image.fromarray(values * np.nan), "TIFF"))


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF"), ("RGBA", "TIFF")])
def test_a_drawing_on_transparency_stands_out_from_its_background(ink, mode, kind):
    drawing = np.full((4, 4, 4), ink, np.uint8)
    drawing[..., 3] = 255 * np.eye(4)
    found = decode_image(saved(Image.fromarray(drawing).convert(mode), kind))
    np.testing.assert_array_equal(found[..., 0], np.where(np.eye(4), ink, 255 - ink))


def test_a_photo_is_turned_upright():
    buffer, tags = io.BytesIO(), Image.Exif()
    tags[0x0112] = 6
    Image.new("RGB", (6, 4)).save(buffer, "JPEG", exif=tags)
    assert decode_image(buffer.getvalue()).shape == (6, 4, 3)


def test_a_huge_image_is_refused_before_it_is_decoded():
    with pytest.raises(BadRecord, match="pixels"):
        decode_image(b"P5 9000 9000 255 ")
