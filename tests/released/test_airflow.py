"""What a release left in a user's Airflow keeps working: copied DAG files, and the trigger of a deferred task."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

RELEASES = sorted(trigger.parent for trigger in Path(__file__).parent.glob("*/trigger.json"))
RECIPES = ("billion-word", "cifar10", "digits", "mnist", "ptb", "python-docs", "reddit-rnn")
TASKS = ["collect", "create_cluster", "evaluate", "plan", "prepare", "terminate_cluster", "train", "verdict"]
# In a child process, since Airflow takes over logging.
LOAD = """
import json, pkgutil, sys
from airflow.dag_processing.dagbag import DagBag

bag, (path, arguments) = DagBag("dags"), json.load(open("trigger.json"))
print(json.dumps({
    "errors": bag.import_errors,
    "tasks": {dag.dag_id: sorted(dag.task_ids) for dag in bag.dags.values()},
    "resumes": hasattr(bag.dags["trainshed_digits"].get_task("train"), "conclude"),
    "trigger": pkgutil.resolve_name(path)(**arguments).serialize(),
}))
"""


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def loaded(release, tmp_path_factory):
    variables = {"AIRFLOW_HOME": str(tmp_path_factory.mktemp("airflow")), "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "600"}
    output = subprocess.check_output([sys.executable, "-B", "-c", LOAD], env=os.environ | variables, cwd=release)
    return json.loads(output.splitlines()[-1])


def test_copied_dag_files_give_the_same_dags_and_tasks(loaded):
    assert loaded["errors"] == {}
    assert loaded["tasks"]["trainshed_sweeper"] == ["sweep"]
    for name in RECIPES:
        assert loaded["tasks"][f"trainshed_{name}"] == TASKS


def test_a_task_that_was_deferred_before_an_upgrade_finds_its_trigger_and_goes_on(release, loaded):
    assert loaded["trigger"] == json.loads((release / "trigger.json").read_text())
    assert loaded["resumes"]
