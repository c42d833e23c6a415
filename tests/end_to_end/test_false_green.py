"""Whole runs that must neither publish a wrong model nor harm a good one."""

import sys

import numpy as np
import pandas as pd
import pytest

from tests.support.commands import Project, in_process
from trainshed import InputError
from trainshed.runs.run import Run
from trainshed.spark.session import require_our_python

MODEL = """
import keras


def build(spec):
    return keras.Sequential([keras.Input((1,)), keras.layers.Dense(8, "relu", name="hidden"), keras.layers.Dense(2)])
"""


@pytest.fixture
def project(tmp_path):
    chance = np.random.default_rng(0)
    x = chance.normal(size=400)
    rows = pd.DataFrame({"x": x, "sign": np.where(x > 0, "up", "down"), "coin": chance.choice(["heads", "tails"], 400)})
    rows[:300].to_csv(tmp_path / "train.csv", index=False)
    rows[290:].to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "model.py").write_text(MODEL)
    data = {"train": "train.csv", "test": "test.csv", "label": "sign", "features": ["x"]}
    model, train = {"builder": "model:build", "folder": tmp_path}, {"steps": 60, "learning_rate": 0.2}
    gate = {"beat_baseline": True}
    return Project(
        tmp_path, name="signs", data=data, model=model, train=train, gate=gate, features={"layers": "hidden"}
    )


def test_a_model_that_learnt_nothing_is_declined_and_every_warning_is_shown(project):
    output = project.run("coin", {"data.label": "coin"}, workers=1).output
    result, report = project.result("coin"), (project.folder("coin") / "report.html").read().decode()
    assert (result["published"], result["declined"]) == (False, result["warnings"][-1])
    assert result["baseline"] == pytest.approx({"loss": np.log(2), "accuracy": 0.5, "auc": 0.5}, abs=0.1)
    assert (result["not_scored"], result["test"]["samples"]) == ({"test": 10}, 100)
    assert len((project.folder("coin") / "features/part-00000-00000.json").read().splitlines()) == 110
    for said in ("10 of the test rows", "no better than a predictor that ignores its inputs"):
        assert all(said in place for place in (output, report))
    assert f"<td>{result['baseline']['accuracy']:.2%}</td>" in report.partition('id="scores"')[2]


def test_a_refused_resume_leaves_the_run_as_it_was(project, tmp_path):
    project.run("good", workers=1)
    folder = project.folder("good")

    def state():
        files = {folder.relative(file) for file in folder.walk()}
        return {name: (folder / name).read() for name in files if not name.startswith(("attempts", "leases", "logs"))}

    before = state()
    assert (project.result("good")["published"], project.result("good")["warnings"]) == (True, [])
    (tmp_path / "model.py").write_text(MODEL.replace("relu", "gelu"))
    assert "has changed: model.py" in " ".join(project.run("good", status=2, workers=1).output.split())
    # With the flag, only the workers find that the layers are others.
    for steps in (60, 70):
        allowed = project.run("good", {"train.steps": steps}, status=2, workers=1, extra=["--allow-changed-code"])
        assert "relu -> gelu" in allowed.output
        assert state() == before
    in_process("predict", "latest:signs", tmp_path / "test.csv", "--store", project.store, "--workers=1")

    (tmp_path / "model.py").write_text(f"# As it was.\n{MODEL}")
    project.run("good", {"train.steps": 70}, workers=1)
    assert (project.result("good")["steps"], Run.open(folder).attempt.number) == (70, 4)
    in_process("predict", "latest:signs", tmp_path / "test.csv", "--store", project.store, "--layers=hidden")


def test_a_local_sessions_tasks_get_our_python_and_another_is_named(spark, monkeypatch):
    monkeypatch.setattr(spark, "pythonExec", "/no/such/python")
    monkeypatch.setenv("PYSPARK_PYTHON", spark.pythonExec)
    with pytest.raises(InputError, match=r"/no/such/python, does not start.* set PYSPARK_PYTHON"):
        require_our_python(spark)
    monkeypatch.delenv("PYSPARK_PYTHON")
    require_our_python(spark)
    assert spark.pythonExec == sys.executable
