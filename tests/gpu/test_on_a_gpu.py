"""Whole runs on a real GPU. `make test-gpu` runs them, and they skip on a machine without one.

With TRAINSHED_PRETEND_GPUS=1 and CUDA_VISIBLE_DEVICES=0,1 they run on the CPU, which shows only that
the tests themselves work.
"""

import json
import os
import random
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.caffe.harness import CASES, assert_same_files
from tests.support.commands import Command, Project, trainshed
from tests.support.data import SHARED, make_text, sentences
from tests.support.kills import STEPS_A_KILL, run_with_kills
from tests.support.photographs import class_folders, mixed_sizes
from tests.support.projects import FaultyProject, image_recipe, table_recipe, text_recipe
from trainshed.bundled import bundled_names
from trainshed.config.target import load_target
from trainshed.launch.local_gpus import pretends, usable_gpus

pytestmark = [pytest.mark.extended, pytest.mark.gpu]

GIVEN_GPUS = json.loads(os.environ["TRAINSHED_TEST_GPUS"])
EXAMPLES = Path(__file__).parents[2] / "examples"
_LOADS = """
import sys, tensorflow as tf, trainshed
assert not tf.config.list_physical_devices("GPU")
folder = sys.argv[1]
trainshed.load(folder)
saved = tf.saved_model.load(f"{folder}/saved_model")
serve = saved.serve
specs = serve.concrete_functions[0].structured_input_signature[0][0]
inputs = tf.nest.map_structure(lambda spec: tf.zeros([size or 2 for size in spec.shape], spec.dtype), specs)
for output in tf.nest.flatten(serve(inputs)):
    tf.debugging.check_numerics(tf.cast(output, tf.float32), "an output")
"""


@cache
def addresses():
    with mock.patch.dict(os.environ, {"CUDA_VISIBLE_DEVICES": GIVEN_GPUS or ""}):
        if GIVEN_GPUS is None:
            del os.environ["CUDA_VISIBLE_DEVICES"]
        return [gpu.address for gpu in usable_gpus(load_target("local"))[0]]


@pytest.fixture(autouse=True)
def _gpus(monkeypatch):
    if not addresses():
        pytest.skip("TensorFlow has no GPU here")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(addresses()))


@contextmanager
def on_the_cpu():
    with mock.patch.dict(os.environ, {"CUDA_VISIBLE_DEVICES": "-1"}):
        yield


def checked(command, folder):
    """Returns the result of a run that has computed on a GPU, once its model has served on a CPU."""
    assert "The workers compute on GPU" in command.output
    assert pretends() or "[worker 0] GPU " in command.output or not (folder / "model/serving.json").exists()
    if (folder / "model/serving.json").exists():
        with on_the_cpu():
            Command("-c", _LOADS, folder / "model", program=[sys.executable]).finish()
    return json.loads((folder / "result.json").read_text())


def run(recipe, folder, *settings):
    flags = [f"--set={each}" for each in settings]
    command = trainshed("run", recipe, "--workers=1", "--run-id=one", "--store", folder / "store", *flags)
    return checked(command, folder / "store/runs/one")


def run_project(project, run_id, settings=None, workers=1):
    return checked(project.run(run_id, settings, workers=workers, spawn=True), project.folder(run_id).local_path)


def stand_ins(name, folder):
    """Returns the settings that give a recipe small data in place of its download."""
    if name in ("mnist", "cifar10"):
        images = class_folders(folder / "images", mixed_sizes(40))
        return [f"data.train={images}", "data.test=null", "transform.resize=28"]
    text = make_text(folder / "text.txt", sentences(400))
    return [f"data.train={text}", "data.validation=null", "data.test=null", "data.holdout=0.2", "train.batch_size=8"]


@pytest.mark.parametrize("name", bundled_names("recipes"))
def test_each_bundled_recipe_trains(tmp_path, name):
    if name in ("digits", "breast-cancer", "python-docs"):
        assert run(name, tmp_path)["promotion"]["reason"].count("It beats the baseline") == 1
    else:
        assert run(name, tmp_path, "train.steps=10", *stand_ins(name, tmp_path))["steps"] == 10


@pytest.mark.parametrize("example", sorted(each.parent.name for each in EXAMPLES.glob("*/recipe.yaml")))
def test_each_example_trains(tmp_path, example):
    settings = {"script": [], "own-train-step": [], "transformer": []}.get(example)
    if settings is None:
        sets = {"tagging": "snips", "segmentation": "membrane", "recommendation": "lastfm", "text-generation": "e2e"}
        if not SHARED.is_dir():
            pytest.skip("the public data sets are not beside the checkout")
        files = (SHARED / sets.get(example, "banking77")).glob("t*.*")
        settings = [*(f"data.{file.stem}={file}" for file in files), "train.epochs=null", "train.steps=20"]
    assert run(EXAMPLES / example / "recipe.yaml", tmp_path, *settings)["status"] == "succeeded"


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("recipe", [image_recipe, text_recipe, table_recipe])
def test_mixed_precision_learns_what_float32_does(tmp_path, recipe, precision):
    project = Project(tmp_path, **recipe(tmp_path))
    exact, mixed = run_project(project, "exact"), run_project(project, "mixed", {"train.precision": precision})
    assert mixed["test"]["loss"] == pytest.approx(exact["test"]["loss"], rel=0.15, abs=0.05)


def test_row_updates_give_the_cpus_weights(tmp_path):
    project = Project(tmp_path, **text_recipe(tmp_path, embedding_update="rows"))
    run_project(project, "gpu")
    with on_the_cpu():
        project.run("cpu", workers=1)
    np.testing.assert_allclose(project.weights("gpu"), project.weights("cpu"), atol=5e-3)


def test_augmented_photographs_train_and_export_as_onnx(tmp_path):
    image = {"type": "image", "size": 32, "augment": ["resized_crop", "flip", "rand_augment", "mixup"]}
    data = {"train": class_folders(tmp_path / "images", mixed_sizes(60)), "inputs": {"image": image}}
    project = Project(tmp_path, data=data, train={"steps": 10}, export={"onnx": True})
    assert run_project(project, "one")["steps"] == 10
    assert (project.folder("one") / "model/model.onnx").is_file()


def test_a_caffe_case_ends_as_in_caffe(tmp_path):
    case = CASES / "sgd_inv"
    run(case / "solver.prototxt", tmp_path, f"train.init_from={case / 'initial.caffemodel'}")
    (ours,) = (tmp_path / "store/runs/one/model").glob("*.caffemodel")
    assert_same_files(ours, case / "caffe_iter_12.caffemodel", tolerance=2e-2)


def test_a_killed_run_ends_near_an_undisturbed_one_and_goes_on_between_devices(tmp_path):
    project = FaultyProject(tmp_path, steps=2 * STEPS_A_KILL)
    start = project.start
    project.start = lambda *given, **options: start(*given, **options | {"workers": 1, "spawn": True})
    run_with_kills(project, "killed", ["chief"], random.Random(0))
    project.calm()
    run_project(project, "calm")
    assert project.result("killed")["restarts"] == 1
    np.testing.assert_allclose(project.weights("killed"), project.weights("calm"), atol=2e-2)
    with on_the_cpu():
        project.run("killed", {"train.steps": 60})
    assert run_project(project, "killed", {"train.steps": 70})["steps"] == 70


@pytest.mark.parametrize("sync", [{}, {"compression": "float16"}])
def test_two_workers_over_nccl_equal_one(tmp_path, sync):
    if len(addresses()) < 2:
        pytest.skip("NCCL refuses two ranks on one GPU")
    project = Project(tmp_path, **image_recipe(tmp_path), sync=sync)
    run_project(project, "one")
    run_project(project, "two", workers=2)
    np.testing.assert_allclose(project.weights("two"), project.weights("one"), atol=5e-3)


def test_the_selftest_passes(tmp_path):
    if pretends():
        pytest.skip("it asks the driver")
    assert "a convolution and an LSTM agree with the CPU" in trainshed("selftest", "--store", tmp_path).output
