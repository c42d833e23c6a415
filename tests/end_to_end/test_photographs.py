"""A whole run on photographs of mixed sizes."""

import json

import keras
import numpy as np
import tensorflow as tf

from tests.support.commands import Project, in_process
from tests.support.photographs import class_folders, fitted_by_pillow, saved, scene
from trainshed.data.shards.schema import MIXED_WITH, OWN_SHARE
from trainshed.project.recipe_file import load_recipe
from trainshed.stages.model_check import SKIP_VARIABLE, check_model
from trainshed.training.images.batches import open_batches

AUGMENT = [{"resized_crop": {"area": [0.6, 1]}}, "flip", "color_jitter", {"rand_augment": {"magnitude": 3}}, "mixup"]


def two_scenes(count, smallest):
    return [saved(scene(smallest + 3 * n, smallest + 40 - n, n % 2), "JPEG" if n % 3 else "PNG") for n in range(count)]


def recipe_in(folder):
    data = {"train": class_folders(folder / "train", two_scenes(24, 30)), "holdout": 4}
    data |= {"test": class_folders(folder / "test", two_scenes(6, 35))}
    data |= {"inputs": {"image": {"type": "image", "size": 12, "augment": AUGMENT}}}
    train = {"steps": 30, "batch_size": 8, "learning_rate": 0.05}
    return {"data": data, "transform": {"mean": "channel", "scale": 0.01}, "model": {"builder": "mlp"}, "train": train}


def test_a_resume_is_exact(spark, local_project, tmp_path):
    project = local_project(**recipe_in(tmp_path))
    project.train(spark, "whole", {"train.steps": 9})
    for steps in (4, 9):
        project.train(spark, "parts", {"train.steps": steps})
    np.testing.assert_array_equal(project.weights("parts"), project.weights("whole"))


def test_the_loss_under_mixup_is_that_of_the_blended_labels(spark, local_project, tmp_path):
    built = local_project(**recipe_in(tmp_path)).train(spark, "mixed", {"train.steps": 3})
    stored = open_batches(built.prepared, "train", built.run.recipe, 0, 1, tmp_path).training(range(1))
    batch = built.parts.feed({key: tf.constant(column[0]) for key, column in stored.items()}, True)
    own, labels = batch[OWN_SHARE].numpy()[:, None], np.eye(2)[batch["label"]]
    blended = own * labels + (1 - own) * labels[batch[MIXED_WITH]]
    assert np.abs(blended - labels).max() > 0.01
    expected = keras.losses.CategoricalCrossentropy(from_logits=True)(blended, built.model({"image": batch["image"]}))
    np.testing.assert_allclose(built.parts.objective(batch, [], True).means["loss"], expected, rtol=1e-5)


def test_it_learns_and_the_published_model_takes_what_pillow_fits(tmp_path, monkeypatch):
    project = Project(tmp_path, **recipe_in(tmp_path))
    with monkeypatch.context() as patch:
        patch.delenv(SKIP_VARIABLE)
        assert "it took a step" in check_model(load_recipe(project.recipe), use_network=False)
    project.run("two")
    assert (project.result("two")["test"]["samples"], project.result("two")["test"]["accuracy"]) == (6, 1)

    in_process("predict", project.folder("two"), tmp_path / "test", "--workers=1", "--output", tmp_path / "out")
    rows = [json.loads(line) for part in (tmp_path / "out").glob("part*") for line in part.read_text().splitlines()]
    assert [row["prediction"] for row in rows] == [row["SampleID"].split("/")[0] for row in rows] != []
    pixels = [fitted_by_pillow((tmp_path / "test" / row["SampleID"]).read_bytes(), (12, 12)) for row in rows]
    model = keras.models.load_model(project.folder("two").local_path / "model/model.keras")
    logits = model({"image": np.array(pixels, np.float32)})
    np.testing.assert_allclose([row["probabilities"] for row in rows], keras.ops.softmax(logits), atol=0.01)
