"""From a user's file, through what prepare stores, to the model's pixels. Pillow is the truth."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.support.photographs import assert_close, fitted_by_pillow, saved, scene
from trainshed.data.columns.augment import Augment
from trainshed.data.readers.image_decoding import BadRecord, decode_image
from trainshed.data.readers.image_encoding import stored_file
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError
from trainshed.spec import Column
from trainshed.training.images.decoder import SEEDS, Decoder

SIZE = (24, 32)
SCENE = scene(90, 70)


def decoder(augment=None, color="rgb", encoded=True, size=SIZE):
    column = Column((*size, 1 if color == "grey" else 3), "uint8", "image")
    field = Field(name="photo", key="image", column=column, encoded=encoded, fitted={"color": color})
    decode = Decoder(field, augment and Augment.model_validate(augment))
    return lambda images: decode(
        np.array(images, object if encoded else np.uint8),
        np.random.default_rng(0).integers(0, 2**62, (len(images), *SEEDS)),
    )


def stored(file):
    return stored_file(decode_image(file), file, SIZE)


@pytest.fixture(scope="module")
def central():
    return decoder()


@pytest.fixture(scope="module")
def cropping():
    return decoder(["resized_crop"])


def with_alpha(image):
    return Image.merge("RGBA", [*image.split(), Image.linear_gradient("L").resize(image.size)])


# Each with how far it may be off. A JPEG that is encoded again loses a little.
FILES = {
    "jpeg": (saved(SCENE), 1),
    "progressive": (saved(SCENE, progressive=True), 1),
    "grey jpeg": (saved(SCENE.convert("L")), 1),
    "cmyk": (saved(SCENE.convert("CMYK")), 4),
    "trailing bytes": (saved(SCENE) + b"a film", 1),
    **{f"orientation {n}": (saved(SCENE, orientation=n), 4) for n in range(1, 9)},
    "turned png": (saved(SCENE, "PNG", orientation=6), 1),
    "palette": (saved(SCENE.convert("P"), "PNG"), 1),
    "one bit": (saved(SCENE.convert("1"), "PNG"), 1),
    **{kind: (saved(SCENE, kind), 1) for kind in ("PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")},
    "smaller than the model's": (saved(scene(5, 9), "PNG"), 1),
    "one pixel": (saved(scene(1, 1)), 1),
    "panorama": (saved(scene(30, 2000)), 1),
    "large": (saved(scene(1500, 2000)), 3),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_is_scored_as_pillow_fits_it_and_can_be_cropped(central, cropping, name):
    file, levels = FILES[name]
    assert_close(central([stored(file)])[0], fitted_by_pillow(file, SIZE), levels)
    assert cropping([stored(file)] * 8).shape == (8, *SIZE, 3)


def test_transparency_is_laid_over_white(central):
    white = Image.alpha_composite(Image.new("RGBA", SCENE.size, "white"), with_alpha(SCENE))
    assert_close(central([stored(saved(with_alpha(SCENE), "PNG"))])[0], fitted_by_pillow(saved(white, "PNG"), SIZE))


def test_colours_become_grey_or_bgr_as_the_field_says():
    files = [stored(FILES[name][0]) for name in ("jpeg", "PNG", "grey jpeg")]
    assert_close(decoder(color="grey")(files), [fitted_by_pillow(file, SIZE, "L") for file in files], 2)
    assert_close(decoder(color="bgr")(files), [fitted_by_pillow(file, SIZE)[..., ::-1] for file in files])


def test_a_plain_jpeg_is_stored_as_it_is_and_a_large_one_is_scaled_down_at_its_aspect_ratio():
    for file in (FILES["jpeg"][0], FILES["progressive"][0], saved(SCENE, restart_marker_rows=1)):
        assert stored(file) == stored(file + b"a film") == file
    large = Image.open(io.BytesIO(stored(FILES["large"][0])))
    assert (large.format, large.size) == ("JPEG", (1024, 768))


def test_a_damaged_jpeg_is_refused_in_prepare_or_decoded_by_the_worker(central, cropping):
    chance, accepted = np.random.default_rng(0), []
    for file in [FILES["jpeg"][0], FILES["progressive"][0]] * 300:
        place = int(chance.integers(len(file)))
        damaged = file[:place] + [chance.bytes(1), b"\xff", b""][place % 3] + file[place + int(chance.integers(3)) :]
        try:
            accepted.append(stored(damaged))
        except BadRecord:
            continue
    assert 100 < len(accepted) < 600
    assert len(central(accepted)) == len(cropping(accepted)) == len(accepted)


def test_what_tensorflow_cannot_decode_is_an_error_that_names_the_column():
    with pytest.raises(InputError, match="cannot decode an image of 'photo'"):
        decoder()([FILES["jpeg"][0], FILES["TIFF"][0]])


def test_a_missing_image_stays_black():
    images = decoder(["resized_crop", {"rand_augment": {"magnitude": 30}}, "color_jitter"])([b""] * 30)
    assert (images.shape, images.max()) == ((30, *SIZE, 3), 0)


def ramps(height, width):
    """Red tells a pixel's row and green its column, as a share of the side."""
    rows, columns = np.meshgrid((np.arange(height) + 0.5) / height, (np.arange(width) + 0.5) / width, indexing="ij")
    return np.round(255 * np.stack([rows, columns, 0 * rows], -1)).astype(np.uint8)


def windows(views):
    """The start and the length of each view's window, down and across, as shares of the image's sides."""
    lines = (views[..., 0].mean(2) / 255, views[..., 1].mean(1) / 255)
    fits = [np.polyfit((np.arange(line.shape[1]) + 0.5) / line.shape[1], line.T, 1) for line in lines]
    return np.array([fit[1] for fit in fits]), np.array([fit[0] for fit in fits])


@pytest.mark.parametrize(("kind", "height"), [("JPEG", 60), ("JPEG", 150), ("JPEG", 600), ("PNG", 150), (None, 24)])
def test_random_crops_keep_to_their_area_and_aspect_and_reach_every_edge(kind, height):
    pixels = ramps(height, height * 4 // 3)
    image = saved(Image.fromarray(pixels), kind, quality=98, subsampling=0) if kind else pixels
    crop = {"resized_crop": {"area": [0.2, 0.6], "aspect": [0.8, 1.25]}}
    starts, lengths = windows(decoder([crop], encoded=bool(kind))([image] * 200))
    areas, aspects = lengths.prod(0), lengths[1] / lengths[0]
    np.testing.assert_allclose([areas.min(), areas.max()], [0.2, 0.6], atol=0.04)
    np.testing.assert_allclose([aspects.min(), aspects.max()], [0.8, 1.25], atol=0.07)
    np.testing.assert_allclose([starts.min(1), (starts + lengths).max(1)], [[0, 0], [1, 1]], atol=0.05)


def test_a_panorama_is_not_squeezed(cropping):
    _, lengths = windows(cropping([saved(Image.fromarray(ramps(24, 600)), "PNG")] * 20))
    assert (lengths[1] * 600 / (lengths[0] * 24)).max() < 2


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_fine_stripes_become_grey_in_a_crop_that_shrinks_them(kind):
    stripes = np.tile(np.array([0, 255], np.uint8), (600, 400))
    views = decoder([{"resized_crop": {"area": [0.5, 1]}}])([saved(Image.fromarray(stripes), kind)] * 10)
    assert_close(views, np.full(views.shape, 127.5), 8)


@pytest.mark.parametrize(("options", "ways"), [({}, {0, 1}), ({"vertical": True}, {0, 1, 2, 3})])
def test_flips(options, ways):
    pixels = np.asarray(scene(*SIZE))
    flipped = [pixels.tobytes(), pixels[:, ::-1].tobytes(), pixels[::-1].tobytes(), pixels[::-1, ::-1].tobytes()]
    views = decoder([{"flip": options}], encoded=False)([pixels] * 40)
    assert {flipped.index(view.tobytes()) for view in views} == ways


def test_jitter_draws_its_factor_from_the_whole_range():
    jitter = {"color_jitter": {"brightness": 0.5, "contrast": 0, "saturation": 0}}
    levels = decoder([jitter], encoded=False)([np.full((*SIZE, 3), 100)] * 200).mean((1, 2, 3))
    np.testing.assert_allclose([levels.min(), levels.mean(), levels.max()], [50, 100, 150], atol=5)


def test_hue_turns_by_up_to_its_share_of_the_circle():
    jitter = {"color_jitter": {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0.1}}
    views = decoder([jitter], encoded=False)([np.full((*SIZE, 3), (0, 200, 0))] * 200)
    hues = np.array([Image.fromarray(view).convert("HSV").getpixel((0, 0))[0] for view in views]) / 255
    np.testing.assert_allclose([hues.min(), hues.max()], [1 / 3 - 0.1, 1 / 3 + 0.1], atol=0.01)


@pytest.mark.parametrize("color", ["rgb", "grey"])
def test_rand_augment_draws_every_operation_in_both_directions(color):
    pixels = np.atleast_3d(scene(*SIZE).convert("L" if color == "grey" else "RGB")) // 2 + 90
    views = decoder([{"rand_augment": {"operations": 1, "magnitude": 15}}], color, encoded=False)([pixels] * 400)
    # Nine operations have a direction and five have none. Grey has no saturation.
    assert len({view.tobytes() for view in views}) == 2 * 9 + 5 - 2 * (color == "grey")
