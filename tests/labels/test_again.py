"""What every run gives, for each kind of label: an exact resume, a user's builder, a warm start and the comparison."""

import numpy as np
import pytest

from tests.support.commands import Project
from tests.support.labelled import item_recipe, mask_recipe, tags_recipe, text_recipe
from tests.support.pretrained import resnet_without_weights

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("spark")]

KINDS = {
    "tagger": tags_recipe,
    "segmenter": lambda folder: mask_recipe(folder, augment=["flip", "resized_crop"]),
    "query_tower": item_recipe,
    "generator": text_recipe,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_run_ends_in_the_same_weights_and_scores_as_the_latest_does(tmp_path, kind):
    project = Project(tmp_path, **KINDS[kind](tmp_path), gate={"beat_latest": True})
    settings = {"train.steps": 40, "train.log_every": 5, "snapshots.every_steps": 10}
    project.run("calm", settings)
    dying = {"name": "labelled_models:die_once", "args": {"step": 35, "marker": tmp_path / "died"}}
    project.run("killed", settings | {"train.callbacks": [dying]})
    calm, killed = project.result("calm"), project.result("killed")
    assert killed["restarts"] == 1
    np.testing.assert_array_equal(project.weights("killed"), project.weights("calm"))
    # Both models were scored again, in their served form.
    served = killed["promotion"]["reason"]
    assert f"loss of {calm['test']['loss']:.6g}"[:-2] in served
    assert f"does not beat the {calm['test']['loss']:.6g}"[:-2] in served


@pytest.mark.parametrize("kind", KINDS)
def test_a_builder_of_ones_own_learns(tmp_path, kind):
    recipe = KINDS[kind](tmp_path) | {"model": {"builder": f"labelled_models:{kind}"}}
    recipe["train"] = {"steps": 100, "batch_size": 16, "optimizer": {"name": "adam"}, "learning_rate": 0.03}
    (project := Project(tmp_path, **recipe)).run("one", env={"TRAINSHED_SKIP_MODEL_CHECK": "1"})
    assert "It beats the baseline" in project.result("one")["promotion"]["reason"]


def test_items_are_negatives_on_every_worker_and_new_ones_keep_the_earlier_vectors(tmp_path):
    project = Project(tmp_path, **item_recipe(tmp_path))
    project.run("one", workers=1)
    project.run("two", workers=2)
    np.testing.assert_allclose(project.weights("two"), project.weights("one"), atol=1e-3)
    with (tmp_path / "train.csv").open("a") as file:
        file.write("".join(f"{user},new{user % 5}\n" for user in range(50, 70)))
    project.run("warm", {"train.init_from": project.folder("one") / "model/model.keras", "train.steps": 1})
    assert project.result("warm")["test"]["recall@10"] > project.result("one")["test"]["recall@10"] - 0.05


def test_a_mask_on_a_resnet(tmp_path):
    encoder = {"encoder": resnet_without_weights(tmp_path / "resnet"), "pretrained": False, "size": [18, 14]}
    (project := Project(tmp_path, **mask_recipe(tmp_path, **encoder))).run("one", {"train.steps": 30}, workers=1)
    assert project.result("one")["test"]["mean_iou"] > 0.6


def test_a_compiled_loss_is_refused(tmp_path):
    project = Project(tmp_path, **tags_recipe(tmp_path) | {"model": {"builder": "labelled_models:compiled_tagger"}})
    assert "a label of the type tags brings its own loss" in project.run("one", workers=1, status=2).output
