"""The number of workers changes nothing but rounding."""

import numpy as np
import pytest

from tests.support.commands import Project
from tests.support.data import make_lmdb, pictures
from tests.support.projects import image_recipe, text_recipe
from trainshed.runs.snapshots import Snapshots


def distance(first, second):
    return np.abs(first - second).max()


@pytest.fixture(scope="module", params=["images", pytest.param("text", marks=pytest.mark.slow)])
def project(request, tmp_path_factory):
    """With a run on one worker. Three workers divide neither batch."""
    folder = tmp_path_factory.mktemp(request.param)
    recipe = image_recipe(folder, test_records=1001) if request.param == "images" else text_recipe(folder)
    project = Project(folder, **recipe, snapshots={"every_steps": 1, "keep": 20})
    project.run("one", workers=1)
    assert distance(project.weights("one", 1), project.weights("one", 20)) > 1e-2
    return project


def assert_like_one_worker(project, run_id):
    assert distance(project.weights(run_id), project.weights("one")) < 1e-5
    for ours, reference in zip(project.metrics(run_id), project.metrics("one"), strict=True):
        assert (ours["step"], ours["samples"]) == (reference["step"], reference["samples"])
        assert ours["loss"] == pytest.approx(reference["loss"], abs=1e-5)
    assert project.result(run_id)["test"] == pytest.approx(project.result("one")["test"], rel=1e-5)


@pytest.mark.parametrize(("workers", "shared_memory"), [(2, True), (3, False)])
def test_more_workers_reach_the_same_weights_and_count_each_test_sample_once(project, workers, shared_memory):
    # Without snapshots a call may take several steps, each of which uses another number of the embedding's rows.
    project.run(f"on-{workers}", {"sync.shared_memory": shared_memory, "snapshots.every_steps": None}, workers=workers)
    assert_like_one_worker(project, f"on-{workers}")
    result = project.result(f"on-{workers}")
    text = project.recipe.parent / "test.txt"
    expected = len(text.read_text().replace("\n", " <eos> ").split()) if text.exists() else 1001
    assert (result["test"]["samples"], result["workers"], result["data"]["reused"]) == (expected, workers, True)


@pytest.mark.slow
def test_a_run_goes_on_with_other_workers(project):
    for workers, steps in ((2, 7), (3, 14), (1, 20)):
        project.run("elastic", {"train.steps": steps}, workers=workers)
    assert_like_one_worker(project, "elastic")


@pytest.mark.slow
def test_averaging_at_every_step_is_all_reduce(tmp_path):
    project = Project(tmp_path, **image_recipe(tmp_path, optimizer={"name": "sgd"}, clip_norm=None, learning_rate=0.1))
    project.run("one", workers=1)
    project.run("averaged", {"sync.mode": "average", "sync.every": 1}, workers=3)
    assert_like_one_worker(project, "averaged")


@pytest.mark.slow
@pytest.mark.parametrize("wire", ["float16", pytest.param("bfloat16", marks=pytest.mark.extended)])
def test_compression_over_tcp_takes_an_embedding(tmp_path, wire):
    project = Project(tmp_path, **text_recipe(tmp_path, steps=3))
    project.run("one", workers=1)
    project.run("compressed", {"sync.compression": wire, "sync.shared_memory": False})
    assert 0 < distance(project.weights("compressed"), project.weights("one")) < 1e-2


@pytest.mark.extended
@pytest.mark.parametrize("shared_memory", [True, False])
def test_three_workers_update_the_rows_that_one_does(tmp_path, shared_memory):
    project = Project(tmp_path, **text_recipe(tmp_path, steps=4, embedding_update="rows", weight_decay=0.01))
    project.run("one", workers=1)
    project.run("three", {"sync.shared_memory": shared_memory}, workers=3)
    assert_like_one_worker(project, "three")


@pytest.mark.extended
def test_after_local_steps_each_worker_saves_and_takes_back_its_own_optimizer(tmp_path):
    project = Project(tmp_path, **image_recipe(tmp_path, steps=8), sync={"mode": "average", "every": 2})
    project.run("whole")
    for steps in (4, 8):
        project.run("parts", {"train.steps": steps})
    np.testing.assert_array_equal(project.weights("parts"), project.weights("whole"))
    assert len({file.sha256 for file in Snapshots(project.folder("parts")).newest_verified().by_rank}) == 2


@pytest.mark.slow
def test_fewer_records_than_workers(tmp_path):
    recipe = image_recipe(tmp_path, test_records=2, batch_size=3, steps=3)
    others = make_lmdb(tmp_path / "others", *pictures(2, seed=7))
    recipe["data"] |= {"train": others, "validation": recipe["data"]["test"]}
    project = Project(tmp_path, **recipe)
    project.run("few", workers=3)
    assert project.result("few")["test"]["samples"] == project.metrics("few", "validation")[-1]["samples"] == 2
