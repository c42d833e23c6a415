"""A user's own DAG with two training groups, on real Airflow and the fake EMR."""

import json
import sys

import pytest
import yaml

from tests.orchestration.replay import SETTINGS, ReplayNodes
from tests.support.commands import Command
from trainshed.rehearsal.endpoint import fake_aws
from trainshed.rehearsal.fake_emr import EmrService
from trainshed.rehearsal.faults import Faults
from trainshed.store import Location

pytestmark = pytest.mark.extended

DAG_FILE = """
import json, sys
from pathlib import Path

from airflow.sdk import DAG, TriggerRule, task
from trainshed import recipe_task_group

HOME = Path(__file__).parents[1]
GIVEN = json.loads((HOME / "given.json").read_text())


@task
def export():
    return GIVEN["train"]


@task.short_circuit(ignore_downstream_trigger_rules=False)
def is_wanted():
    return GIVEN["wanted"]


@task
def deploy(model, scores):
    (HOME / "deployed.json").write_text(json.dumps([model, scores]))


@task(trigger_rule=TriggerRule.ALL_DONE)
def tidy():
    pass


with DAG("mine", params={"theirs": 1}) as dag:
    def group(name, **options):
        options |= {"overrides": GIVEN["settings"], "target": str(HOME / "quick.yaml")}
        return recipe_task_group("digits", group_id=name, **options)

    first, second = group("first", train_data=export()), group("second", test_data="bundled://digits/{{ 'train' }}.mdb")
    first >> is_wanted() >> second
    [second, deploy(first.output["model"], first.output["test"])] >> tidy()

if __name__ == "__main__":
    from airflow.utils.db import initdb

    initdb()
    run = dag.test(run_conf={"theirs": 2})
    states = {each.task_id: str(each.state) for each in run.get_task_instances()}
    (HOME / "states.json").write_text(json.dumps(states | {"DAG": str(run.state)}))
"""


@pytest.fixture
def run_dag(recorded, tmp_path):
    service = EmrService(ReplayNodes(recorded), Faults())
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/mine.py").write_text(DAG_FILE)
    (tmp_path / "quick.yaml").write_text(yaml.safe_dump({"extends": "gpu", "emr": {"poll_seconds": 0.1}}))
    home = {"AIRFLOW_HOME": str(tmp_path), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}

    def run(*faults, train="bundled://digits/train.mdb", wanted=True):
        service.faults = Faults(faults)
        given = {"train": train, "wanted": wanted, "settings": SETTINGS | {"schedule.store": f"{bucket}/store"}}
        (tmp_path / "given.json").write_text(json.dumps(given))
        output = Command(tmp_path / "dags/mine.py", program=[sys.executable], env=home).finish().output
        assert not [cluster.id for cluster in service.clusters if cluster.is_live]
        return json.loads((tmp_path / "states.json").read_text()), len(service.clusters), output

    with fake_aws(service) as bucket:
        yield run


def test_two_groups_take_their_data_from_the_dag_and_hand_their_model_on(run_dag, tmp_path):
    states, clusters, output = run_dag()
    assert (set(states.values()), clusters) == ({"success"}, 2)
    model, scores = json.loads((tmp_path / "deployed.json").read_text())
    assert (Location(model) / "model.keras").is_file()
    assert f"accuracy {scores['accuracy']:.2%}" in output


def test_a_failed_stage_is_not_hidden_by_a_later_task_that_succeeds(run_dag):
    states, clusters, _ = run_dag("failed-train")
    assert (states["DAG"], states["tidy"], states["deploy"], clusters) == ("failed", "success", "upstream_failed", 1)


def test_the_verdict_repeats_why_the_plan_failed(run_dag):
    states, clusters, output = run_dag(train="bundled://digits/gone.mdb")
    assert (states["DAG"], clusters) == ("failed", 0)
    assert "did not succeed. data.train: there is no bundled://digits/gone.mdb" in output


def test_a_group_that_the_dag_chooses_to_skip_is_no_failure(run_dag):
    states, clusters, _ = run_dag(wanted=False)
    assert (states["DAG"], states["second.verdict"], clusters) == ("success", "skipped", 1)
