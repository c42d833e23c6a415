import json

import pytest

from tests.support.commands import Project, in_process
from tests.support.projects import FaultyProject, image_recipe
from trainshed.runs.metrics_log import read_metrics

pytestmark = pytest.mark.slow


@pytest.mark.extended
def test_the_dag_publishes_the_best_of_four_rates_when_one_diverges(tmp_path):
    recipe = image_recipe(tmp_path, clip_norm=None, weight_decay=0.01)
    recipe["data"]["validation"] = recipe["data"]["test"]
    project = Project(tmp_path, **recipe, sweep={"values": {"train.learning_rate": [1e-4, 1e30, 0.03, 1e-3]}})
    output = project.run("rates", extra=["--airflow"], spawn=True).output
    result, folder = project.result("rates"), project.folder("rates")
    assert [trial["status"] for trial in result["trials"]] == ["finished", "failed", "best", "finished"]
    assert "diverged" in result["trials"][1]["error"]
    losses = [trial["validation"]["loss"] for trial in result["trials"] if trial["status"] != "failed"]
    # The test data is the validation data, so the published model must score what its trial did.
    assert result["published"]
    assert result["test"]["loss"] == pytest.approx(min(losses), rel=1e-5)
    assert len((project.store / "prepared").children()) == 1
    first, second = (json.loads((folder / f"trials/00{n}/attempts/0001/train.json").read()) for n in (1, 2))
    assert abs(first["began"] - second["began"]) < min(first["seconds"], second["seconds"])
    assert 'id="sweep"' in (folder / "report.html").read().decode()
    assert "train.learning_rate" in output
    assert "[trials/003/worker-0] step 20/20" in in_process("logs", "rates", "--store", project.store)


@pytest.mark.acceptance
def test_a_weak_trial_is_stopped_early(tmp_path):
    sweep = {"values": {"train.learning_rate": [0.01, 0.02, 0.0]}, "stop_weak_after": 8}
    project = FaultyProject(tmp_path, steps=60, sweep=sweep)
    project.ask("pace", 0.15)
    project.run("weak", {"data.holdout": 20, "train.validate_every": 4})
    *others, weak = project.result("weak")["trials"]
    assert sorted(trial["status"] for trial in others) == ["best", "finished"]
    assert weak["status"] == "stopped"
    assert 8 <= read_metrics(project.folder("weak") / "trials/003")[-1]["step"] == weak["steps"] < 60
