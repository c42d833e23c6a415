"""`trainshed run --target <EMR>` against the fake EMR, with one fault in each row.

Every row ends in `Row.finish`, which checks the promises that hold whatever happens.
"""

import json
import signal

import pytest
import yaml

from tests.orchestration.replay import SETTINGS, ReplayNodes
from tests.support.commands import Command, wait_for
from trainshed.rehearsal.endpoint import fake_aws
from trainshed.rehearsal.fake_emr import EmrService
from trainshed.rehearsal.faults import Faults
from trainshed.runs.run import CLUSTER_STAGES, Outcome

pytestmark = pytest.mark.slow
# The quick tests of the lifecycle have these faults too, and other rows take the same path through the DAG.
repeated = pytest.mark.extended


class Row:
    def __init__(self, service, bucket, folder):
        self.service, self.nodes, self.folder = service, service.nodes, folder
        self.store = bucket / "store"
        self.run = self.store / "runs" / "row"
        self.command = None

    def start(self, *faults, **limits):
        self.service.faults = Faults(faults)
        profile = self.folder / "quick.yaml"
        profile.write_text(yaml.safe_dump({"extends": "gpu", "emr": {"poll_seconds": 0.1, "limits": limits}}))
        overrides = [f"--set={key}={value}" for key, value in SETTINGS.items()]
        self.command = Command("run", "digits", "--target", profile, "--store", self.store, "--run-id=row", *overrides)
        return self

    def start_and_hold(self, stage):
        self.nodes.held.add(stage)
        self.start().command.wait_for(self.nodes.holding.is_set, f"the step {stage}")
        return self

    @property
    def steps(self):
        return [[step.config["Name"] for step in cluster.steps] for cluster in self.service.clusters]

    @property
    def result(self):
        return json.loads((self.run / "result.json").read())

    def finish(self, status, cause=None):
        output = self.command.finish(status).output
        assert not [cluster.id for cluster in self.service.clusters if cluster.is_live], output
        assert all(len(set(steps)) == len(steps) for steps in self.steps), output
        assert not self.service.faults.unused(), output
        assert self.result["status"] == ("succeeded" if status == 0 else "failed"), output
        assert (self.run / "model" / "model.keras").is_file() == (status == 0)
        if cause:
            assert cause in output
            assert cause in self.result["error"]
        return self


@pytest.fixture
def row(recorded, tmp_path):
    service = EmrService(ReplayNodes(recorded), Faults())
    with fake_aws(service) as bucket:
        row = Row(service, bucket, tmp_path)
        yield row
        if row.command:
            row.command.__exit__()


@pytest.mark.parametrize(
    "faults",
    [
        ["lost-create-reply", "lost-step-reply"],
        pytest.param(["throttling"], marks=repeated),
        # More often than one call is repeated, so that the task itself fails and is tried again.
        ["failed-termination"] * 9,
    ],
    ids=lambda faults: faults[0],
)
def test_a_transient_fault_ends_green_on_one_cluster(row, faults):
    assert row.start(*faults).finish(0).steps == [list(CLUSTER_STAGES)]


def test_a_lost_cluster_is_replaced(row):
    assert row.start("lost-cluster").finish(0).steps == [["prepare", "train"], ["train", "evaluate"]]
    assert row.result["restarts"] == 1


@repeated
def test_too_many_lost_clusters_end_red(row):
    row.start("lost-cluster", replacements=0).finish(1, "there is no Spot capacity")
    assert row.steps == [["prepare", "train"]]


def test_a_failed_bootstrap_ends_red(row):
    assert row.start("failed-bootstrap").finish(1, "made this bootstrap action fail").steps == [[]]


@pytest.mark.parametrize(
    ("stage", "status"), [("prepare", 2), ("train", 1), pytest.param("evaluate", 1, marks=repeated)]
)
def test_a_failed_stage_ends_red_and_no_later_one_starts(row, stage, status):
    row.nodes.outcomes[stage] = Outcome(exit_status=status, error=f"What {stage} tripped over")
    row.start().finish(status, f"What {stage} tripped over")
    assert row.steps == [list(CLUSTER_STAGES[: CLUSTER_STAGES.index(stage) + 1])]


def test_a_failed_collect_ends_red(row):
    def without_the_model(run, stage):
        outcome = ReplayNodes.work(row.nodes, run, stage)
        (run.attempt_folder / "model" / "model.keras").write(b"cut short")
        return outcome

    row.nodes.work = without_the_model
    row.start().finish(1, "The model could not be published")


@repeated
def test_a_cancelled_step_ends_red(row):
    row.start("cancelled-train").finish(1, "ended as CANCELLED")


@repeated
def test_a_hung_step_ends_red(row):
    row.start("hung-prepare", step_hours=0.0005).finish(1, "emr.limits.step_hours")


def test_a_termination_that_never_works_ends_red_though_training_succeeded(row):
    output = row.start(*["failed-termination"] * 1000).command.finish(1).output
    assert f"Cluster {row.service.clusters[0].id} is still running" in output
    assert row.result["status"] == "succeeded"


def test_an_interrupt_tears_down(row):
    row.start_and_hold("train").command.process.send_signal(signal.SIGINT)
    row.finish(1, "The run was interrupted")


def test_airflow_tears_down_when_the_command_is_killed(row):
    row.start_and_hold("train").command.process.kill()
    wait_for(lambda: not row.command.processes(), "Airflow to wind the run down")
    row.finish(-signal.SIGKILL)


def test_the_command_tears_down_when_airflow_is_killed_and_the_run_can_be_resumed(row):
    row.start_and_hold("train")
    [airflow] = [process for process in row.command.processes() if process.pid != row.command.process.pid]
    airflow.kill()
    row.finish(1, "Airflow was killed by signal 9")
    row.nodes.held.clear()
    assert row.start().finish(0).steps == [["prepare", "train"], list(CLUSTER_STAGES)]
