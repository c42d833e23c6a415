"""A machine's own GPUs, which a script in place of nvidia-smi pretends."""

import json
import logging
import os
import tomllib
from pathlib import Path

import pytest

from tests.support.commands import Project, in_process
from tests.support.projects import image_recipe
from trainshed.config.target import load_target
from trainshed.errors import InputError
from trainshed.launch import local_gpus
from trainshed.launch.local_gpus import PRETEND_GPUS_VARIABLE, gpus_of, placed, visible_gpus
from trainshed.runs.run import Run

LOCAL = load_target("local")


@pytest.fixture
def machine(tmp_path, monkeypatch, caplog):
    def with_gpus(count, driver="550.54.15", pretend=True):
        rows = "".join(f"echo '{n}, GPU-{n}abc, NVIDIA L{n}, {driver}'\n" for n in range(count))
        (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{rows}")
        program.chmod(0o755)
        monkeypatch.setenv(PRETEND_GPUS_VARIABLE, str(int(pretend)))

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TRAINSHED_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    caplog.set_level(logging.INFO)
    return with_gpus


def outcome(target=LOCAL, workers=None, **changes):
    target, workers = placed(target.model_copy(update=changes), workers)
    return target.gpus, workers


def test_the_default_is_a_worker_for_each_gpu_and_without_any_two_on_the_cpu(machine, caplog):
    machine(0)
    assert (outcome(), caplog.text) == ((False, 2), "")
    machine(3)
    assert [outcome(), outcome(workers=1), outcome(gpus=False)] == [(True, 3), (True, 1), (False, 2)]
    assert "GPU 0 (NVIDIA L0), GPU 1 (NVIDIA L1), GPU 2 (NVIDIA L2)" in caplog.text
    assert outcome(load_target("yarn")) == outcome(spark={"spark.master": "spark://other:7077"}) == (False, 2)


@pytest.mark.parametrize(
    ("chosen", "names"),
    [("2, 0", "L2 L0"), ("GPU-1a", "L1"), ("1,7,0", "L1"), ("1,-1,0", "L1"), ("1,1", "L1"), ("", ""), ("-1", "")],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(machine, monkeypatch, chosen, names):
    machine(3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert [gpu.name.split()[1] for gpu in visible_gpus()] == names.split()


def test_more_workers_than_gpus_never_share_one(machine, caplog):
    machine(1)
    assert outcome(workers=2) == (False, 2)
    assert "so they compute on the CPU" in caplog.text
    with pytest.raises(InputError, match="2 workers need a GPU each, and this machine has 1"):
        outcome(workers=2, gpus=True)


def test_a_gpu_that_cannot_be_used_gets_a_line_with_the_remedy(machine, monkeypatch, caplog):
    machine(1, pretend=False)
    monkeypatch.setattr(local_gpus, "_CUDA_WHEELS", ("not-installed",))
    assert outcome() == (False, 2)
    assert "GPU 0 (NVIDIA L0) is not used" in caplog.text
    assert "pip install '.[cuda]'" in caplog.text
    monkeypatch.setattr(local_gpus, "_CUDA_WHEELS", ())
    machine(1, driver="470.1", pretend=False)
    assert outcome() == (False, 2)
    assert "Install NVIDIA's driver 525 or later" in in_process("doctor")


def test_a_gpu_is_tried_until_it_has_worked_once_and_a_broken_one_is_left_out(machine, monkeypatch, caplog):
    machine(2, pretend=False)
    monkeypatch.setattr(local_gpus, "_CUDA_WHEELS", ())
    monkeypatch.setattr(local_gpus, "_TRIAL", "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == '1', 'too old'")
    assert outcome() == (True, 1)
    assert (
        "TensorFlow cannot use GPU 0 (NVIDIA L0): a small convolution failed (AssertionError: too old)" in caplog.text
    )
    monkeypatch.setattr(local_gpus, "_TRIAL", "raise SystemExit(1)")
    assert gpus_of(placed(LOCAL, None)[0]) == ["1"]


def test_the_extra_pins_what_the_nodes_install():
    root = Path(__file__).parents[2]
    extra = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]["cuda"]
    pins = [line for line in (root / "bootstrap/cuda-requirements.txt").read_text().splitlines() if line[0] != "#"]
    assert [each.partition(";")[0] for each in extra[1:]] == pins


@pytest.mark.slow
def test_each_forked_worker_gets_its_own_gpu_and_the_run_resumes_on_the_cpu(machine, tmp_path, monkeypatch):
    machine(2)
    recipe = image_recipe(tmp_path, "listeners:says_its_place", steps=4)
    project = Project(tmp_path, **recipe | {"model": recipe["model"] | {"args": {"folder": tmp_path}}})
    output = project.run("one", workers=None, spawn=True, env={"TRAINSHED_SKIP_MODEL_CHECK": "1"}).output
    assert "The workers compute on GPU 0 (NVIDIA L0), GPU 1 (NVIDIA L1)." in output
    places = [json.loads(file.read_text()) for file in tmp_path.glob("place-*")]
    # Each trains, and then evaluates.
    assert sorted(place["gpus"] for place in places) == ["0", "0", "1", "1"]
    assert {place["program"] for place in places} == {"fork_server.py"}
    assert Run.open(project.folder("one")).target.gpus

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    project.run("one", {"train.steps": 8}, workers=None)
    assert (project.result("one")["steps"], Run.open(project.folder("one")).target.gpus) == (8, False)
