import itertools

import numpy as np
import pytest

from tests.support.preparing import IMAGES, prepare_in_small_shards, recipe_of
from trainshed.config.recipe import Transform
from trainshed.data.loader.batches import open_batches
from trainshed.training.parts.preprocessing import ImageTransform


@pytest.fixture(scope="module")
def prepared(spark, tmp_path_factory):
    return prepare_in_small_shards(spark, tmp_path_factory.mktemp("images"))


@pytest.mark.parametrize(
    ("mean", "expected"), [("pixel", IMAGES.mean(0)), ("channel", IMAGES.mean((0, 1, 2))), ([1, 2, 3], [1, 2, 3])]
)
def test_scoring_and_the_published_layers_take_the_central_crop(prepared, mean, expected):
    transform = ImageTransform(Transform(mean=mean, scale=0.5, crop=(3, 3), mirror=True), prepared)
    published = IMAGES.astype(np.float32)
    for layer in transform.layers():
        published = layer(published)
    for images in (transform(IMAGES.astype(np.float32), None), published):
        np.testing.assert_allclose(images, ((IMAGES - np.array(expected)) * 0.5)[:, 1:4, 1:4], atol=1e-4)


def test_training_draws_every_crop_mirrored_and_not(prepared, tmp_path):
    batches = open_batches(prepared, "train", recipe_of({"data.train": "x", "train.batch_size": 101}), 0, 1, tmp_path)
    batch = {name: column[0] for name, column in batches.training(range(1)).items()}
    transform = ImageTransform(Transform(crop=(4, 4), mirror=True), prepared)
    fed = transform(batch["image"].astype(np.float32), batch["random"]).numpy()
    ways = list(itertools.product(range(3), range(2), (1, -1)))
    found = [
        next(way for way in ways if (image[way[0] :, way[1] :][:4, :4][:, :: way[2]] == crop).all())
        for image, crop in zip(IMAGES, fed, strict=True)
    ]
    assert set(found) == set(ways)
