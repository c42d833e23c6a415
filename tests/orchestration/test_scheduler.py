"""The DAGs under `airflow standalone`: a real scheduler, triggerer and API server, with the fake EMR for AWS."""

import json
import os
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import requests
import yaml

from tests.orchestration.replay import SETTINGS, ReplayNodes
from tests.support.commands import Command, wait_for
from trainshed.emr.names import LIFETIME_TAG, RUN_TAG
from trainshed.rehearsal.endpoint import fake_aws
from trainshed.rehearsal.fake_emr import EmrService
from trainshed.rehearsal.faults import Faults
from trainshed.runs.run import CLUSTER_STAGES, Run

pytestmark = [pytest.mark.extended, pytest.mark.timeout(1800)]

DAG_FILE = """
from trainshed.orchestration.dag import recipe_dag, sweeper_dag

def airflow_dag(name, settings, **options):
    overrides = {SETTINGS} | {"name": name, "schedule.target": "quick"} | settings
    recipe_dag("digits", overrides=overrides, targets=[], **options)

airflow_dag("nightly", {"schedule.cron": "0 0 1 1 *"})
airflow_dag("follower", {"schedule.assets": ["trainshed://models/nightly"]})
airflow_dag("manual", {})
airflow_dag("blocking", {}, deferrable=False)
sweeper_dag(["quick"])
""".replace("{SETTINGS}", repr(SETTINGS))


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Airflow:
    def __init__(self, home, service, store):
        self.home, self.service, self.nodes, self.store = home, service, service.nodes, store
        (home / "dags").mkdir()
        (home / "dags" / "pipelines.py").write_text(DAG_FILE)
        (home / "quick.yaml").write_text(yaml.safe_dump({"extends": "gpu", "emr": {"poll_seconds": 0.5}}))
        api, worker_logs, trigger_logs = free_ports(3)
        self.url, self.session = f"http://127.0.0.1:{api}", requests.Session()
        self.session.trust_env = False
        settings = {
            "API__HOST": "127.0.0.1",
            "API__PORT": api,
            "API__BASE_URL": self.url,
            "LOGGING__WORKER_LOG_SERVER_PORT": worker_logs,
            "LOGGING__TRIGGER_LOG_SERVER_PORT": trigger_logs,
            "CORE__LOAD_EXAMPLES": False,
            "CORE__PARALLELISM": 2,
            "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": True,
            # Airflow's defaults assume a machine that is not busy with other tests.
            "CORE__DAGBAG_IMPORT_TIMEOUT": 600,
            "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": 600,
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 3600,
            "WORKERS__EXECUTION_API_TIMEOUT": 60,
        }
        variables = {f"AIRFLOW__{name}": str(value) for name, value in settings.items()} | {
            "AIRFLOW_HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TRAINSHED_STORE": store.uri,
            "TRAINSHED_TARGETS": str(home),
        }
        self.command = Command("standalone", program=[sys.executable, "-m", "airflow"], env=variables, cwd=home)

    def wait_until_up(self):
        def parsed():
            with suppress(requests.ConnectionError):
                token = self.session.get(f"{self.url}/auth/token").json()["access_token"]
                self.session.headers["Authorization"] = f"Bearer {token}"
                assert self.call("GET", "importErrors")["import_errors"] == []
                return self.call("GET", "dags")["total_entries"] == 5

        self.until(parsed, "Airflow to parse the DAGs")

    def until(self, condition, what):
        deadline = time.monotonic() + 900
        while not (found := condition()):
            assert self.command.status is None, self.command.output[-5000:]
            assert time.monotonic() < deadline, f"timed out waiting for {what}\n{self.command.output[-5000:]}"
            time.sleep(1)
        return found

    def call(self, method, path, **body):
        reply = self.session.request(method, f"{self.url}/api/v2/{path}", json=body or None)
        assert reply.ok, reply.text
        return reply.json()

    def unpause(self, name):
        self.call("PATCH", f"dags/trainshed_{name}", is_paused=False)

    def trigger(self, name, **form):
        self.unpause(name)
        run = self.call("POST", f"dags/trainshed_{name}/dagRuns", logical_date=None, conf=form)
        return f"dags/trainshed_{name}/dagRuns/{run['dag_run_id']}"

    def first_run(self, name):
        [run] = self.until(lambda: self.call("GET", f"dags/trainshed_{name}/dagRuns")["dag_runs"], f"a run of {name}")
        return f"dags/trainshed_{name}/dagRuns/{run['dag_run_id']}"

    def task(self, run, name):
        return self.call("GET", f"{run}/taskInstances/{name}")

    def outcome(self, run):
        self.until(lambda: self.call("GET", run)["state"] in ("success", "failed"), f"the end of {run}")
        return self.call("GET", run)["state"]

    def task_log(self, run, name):
        _, dag_id, _, run_id = run.split("/")
        folder = self.home / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}" / f"task_id={name}"
        return "".join(file.read_text() for file in sorted(folder.iterdir()))

    def trainshed_run(self, run):
        return Run.open(self.call("GET", f"{run}/taskInstances/plan/xcomEntries/return_value")["value"]["run_uri"])

    def steps(self, run):
        """Of each cluster that the run had, none of which may be left."""
        tag = {"Key": RUN_TAG, "Value": self.trainshed_run(run).id}
        clusters = [cluster for cluster in self.service.clusters if tag in cluster.request["Tags"]]
        assert not any(cluster.is_live for cluster in clusters)
        return [[step.config["Name"] for step in cluster.steps] for cluster in clusters]

    def result(self, run):
        return json.loads((self.trainshed_run(run).folder / "result.json").read())


@pytest.fixture(scope="module")
def airflow(recorded, tmp_path_factory):
    service = EmrService(ReplayNodes(recorded), Faults())
    with fake_aws(service) as bucket:
        running = Airflow(tmp_path_factory.mktemp("standalone"), service, bucket / "store")
        with running.command:
            running.wait_until_up()
            yield running


@pytest.fixture(autouse=True)
def no_step_is_held(airflow):
    airflow.nodes.held.clear()


def test_a_scheduled_run_succeeds_and_its_model_starts_another_dag(airflow):
    airflow.unpause("follower")
    airflow.unpause("nightly")
    for name, kind in (("nightly", "scheduled"), ("follower", "asset_triggered")):
        run = airflow.first_run(name)
        assert airflow.outcome(run) == "success"
        assert airflow.call("GET", run)["run_type"] == kind
        assert airflow.steps(run) == [list(CLUSTER_STAGES)]
        assert (airflow.trainshed_run(run).folder / "model" / "model.keras").is_file()
    assert (airflow.store / "latest" / "nightly.json").is_file()
    links = airflow.call("GET", f"{run}/taskInstances/train/links")["extra_links"]
    assert links["EMR cluster"].endswith(f"region=us-east-1#/clusterDetails/{airflow.service.clusters[-1].id}")
    assert links["Workers' logs"].endswith(f"{airflow.trainshed_run(run).id}%2Flogs%2F")


def test_a_manual_run_marked_as_failed_ends_red_and_succeeds_once_it_is_cleared(airflow):
    airflow.nodes.held.add("train")
    run = airflow.trigger("manual", workers=3, test_data="bundled://digits/train.mdb")
    airflow.until(lambda: airflow.task(run, "train")["triggerer_job"], "the triggerer to take over the wait")
    airflow.call("PATCH", run, state="failed")
    airflow.until(lambda: airflow.task(run, "verdict")["state"] == "failed", "the verdict")
    assert airflow.outcome(run) == "failed"
    assert airflow.steps(run) == [["prepare", "train"]]
    assert airflow.result(run)["status"] == "failed"
    assert not (airflow.store / "latest" / "manual.json").is_file()

    airflow.nodes.held.clear()
    clear = {"dry_run": False, "only_failed": False, "include_downstream": True, "task_ids": ["train"]}
    airflow.call("POST", "dags/trainshed_manual/clearTaskInstances", dag_run_id=run.rsplit("/", 1)[1], **clear)
    assert airflow.outcome(run) == "success"
    assert airflow.steps(run) == [["prepare", "train"], ["train", "evaluate"]]
    assert (airflow.result(run)["status"], airflow.result(run)["workers"]) == ("succeeded", 3)
    assert airflow.trainshed_run(run).recipe.data.test == ("bundled://digits/train.mdb",)


def test_a_run_marked_as_failed_before_it_began_stays_red(airflow):
    airflow.call("PATCH", "dags/trainshed_manual", is_paused=True)
    queued = airflow.call("POST", "dags/trainshed_manual/dagRuns", logical_date=None)
    run = f"dags/trainshed_manual/dagRuns/{queued['dag_run_id']}"
    airflow.call("PATCH", run, state="failed")
    airflow.unpause("manual")
    assert airflow.outcome(run) == "failed"
    assert airflow.task(run, "plan")["state"] == "skipped"


def test_a_task_that_is_killed_rejoins_its_step(airflow):
    airflow.nodes.held.add("train")
    run = airflow.trigger("blocking")
    airflow.until(airflow.nodes.holding.is_set, "the step to run")
    psutil.Process(airflow.task(run, "train")["pid"]).kill()
    airflow.until(lambda: "Rejoined step train" in airflow.task_log(run, "train"), "the next try")
    airflow.nodes.held.clear()
    assert airflow.outcome(run) == "success"
    assert airflow.task(run, "train")["try_number"] == 2
    assert airflow.steps(run) == [list(CLUSTER_STAGES)]


def test_a_failed_steps_cause_is_in_the_task_log(airflow):
    airflow.service.faults = Faults(["failed-prepare"])
    run = airflow.trigger("manual")
    assert airflow.outcome(run) == "failed"
    assert "made the step 'prepare' fail" in airflow.task_log(run, "prepare")
    assert airflow.task(run, "terminate_cluster")["state"] == "success"
    assert airflow.steps(run) == [["prepare"]]


def test_a_key_outside_the_form_is_refused_before_any_cluster(airflow):
    before = len(airflow.service.clusters)
    run = airflow.trigger("manual", service_role="admin")
    assert airflow.outcome(run) == "failed"
    assert "unknown key 'service_role'" in airflow.task_log(run, "plan")
    assert len(airflow.service.clusters) == before


def test_the_sweeper_ends_an_expired_cluster(airflow):
    def create(minutes):
        tags = [{"Key": RUN_TAG, "Value": "stray"}, {"Key": LIFETIME_TAG, "Value": minutes}]
        request = {"Name": "trainshed stray", "Instances": {"KeepJobFlowAliveWhenNoSteps": True}, "Tags": tags}
        airflow.service.answer("RunJobFlow", request)
        return airflow.service.clusters[-1]

    expired, young = create("0"), create("600")
    airflow.unpause("sweeper")
    wait_for(lambda: not expired.is_live, "the sweeper", 900)
    assert young.is_live
