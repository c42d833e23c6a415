"""A user's DAG over three days, on real Airflow and the fake EMR, with steps that really train and predict."""

import json
import sys
import threading

import pandas as pd
import pytest
import yaml

from tests.emr.cheap_nodes import CheapNodes
from tests.support.commands import Command, run_stages_here
from tests.support.days import TRAIN, day_rows
from tests.support.forked_workers import ForkLauncher
from trainshed.api import load
from trainshed.errors import TrainshedError
from trainshed.rehearsal.endpoint import fake_aws
from trainshed.rehearsal.fake_emr import EmrService
from trainshed.rehearsal.faults import Faults
from trainshed.runs.promotion import history_of
from trainshed.stages.context import StageContext
from trainshed.store import Location
from trainshed.store.lease import hold_lease

pytestmark = pytest.mark.extended

DAG_FILE = """
import json, os, sys
from datetime import UTC, datetime
from pathlib import Path

from airflow.sdk import DAG, task
from trainshed import prediction_task_group, recipe_task_group

HOME, BUCKET = Path(__file__).parents[1], os.environ["BUCKET"]
ON_EMR = {"target": str(HOME / "quick.yaml")}


@task
def export(ds=None):
    return f"{BUCKET}/{ds}/train.csv"


@task
def deploy(churn, age, predicted, ds=None):
    (HOME / f"{ds}.json").write_text(json.dumps([churn, age, predicted]))


with DAG("daily", schedule="@daily", start_date=datetime(2026, 3, 1, tzinfo=UTC)) as dag:
    data = {"train_data": export(), "test_data": BUCKET + "/{{ ds }}/test.csv"}
    churn, age = (recipe_task_group(HOME / f"{name}.yaml", **data, **ON_EMR) for name in ("churn", "age"))
    predict = prediction_task_group(
        "latest:churn", data["test_data"], output=BUCKET + "/predicted/{{ ds }}", workers=1, **ON_EMR
    )
    churn >> predict
    deploy(churn.output, age.output, predict.output)

if __name__ == "__main__":
    from airflow.utils.db import initdb

    initdb()
    print("The DAG run is", dag.test(logical_date=datetime.fromisoformat(sys.argv[1] + "T00:00Z")).state)
"""


class WorkingNodes(CheapNodes):
    def work(self, run, stage):
        with hold_lease(run.folder) as lease:
            try:
                run_stages_here([stage], StageContext(ForkLauncher(run.workers), run, lease, threading.Event()))
            except TrainshedError as error:
                print(error)
        return run.outcome(stage)


@pytest.fixture
def cloud(spark, tmp_path):
    (tmp_path / "quick.yaml").write_text(yaml.safe_dump({"extends": "cpu", "emr": {"poll_seconds": 0.2}}))
    with fake_aws(service := EmrService(WorkingNodes(), Faults())) as bucket:
        yield service, bucket
        assert not [cluster.id for cluster in service.clusters if cluster.is_live]


def rows_in(folder):
    return [json.loads(line) for part in folder.matching(r"part-.*") for line in part.read().splitlines()]


def test_only_a_better_model_is_promoted_and_predicts(cloud, tmp_path):
    service, bucket = cloud
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/daily.py").write_text(DAG_FILE)
    for name, more in (("churn", {"gate": {"metric": "accuracy", "beat_latest": True}}), ("age", {})):
        label = {"age": "number"} if name == "age" else name
        recipe = {"data": {"train": "none", "label": label}, "train": TRAIN, "schedule": {"workers": 1}}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(recipe | more))
    env = {"AIRFLOW_HOME": str(tmp_path), "BUCKET": bucket.uri, "TRAINSHED_STORE": f"{bucket}/store"}

    def day(date, train, test, state="success"):
        for split, rows in (("train", train), ("test", test)):
            (bucket / date / f"{split}.csv").write(pd.DataFrame(rows).to_csv(index=False).encode())
        output = Command(tmp_path / "dags/daily.py", date, program=[sys.executable], env=env).finish().output
        assert f"The DAG run is {state}" in output, output[-6000:]
        assert not [cluster.id for cluster in service.clusters if cluster.is_live]
        return json.loads((tmp_path / f"{date}.json").read_text()) if state == "success" else output

    easy, with_chur = {"towns": ("Bern", "Sion")}, {"towns": ("Bern", "Chur", "Sion")}
    first, age, predicted = day("2026-03-01", day_rows(600, 1, **easy), day_rows(300, 2, **easy))
    assert (first["published"], age["published"], predicted["rows"]) == (True, True, 300)

    second, _, predicted = day("2026-03-02", day_rows(600, 3, noise=1.0, **easy), day_rows(300, 4, **easy))
    assert (second["published"], second["model"], predicted["model"]) == (False, None, first["model"])

    test = day_rows(300, 6, noise=0.25, **with_chur)
    third, _, predicted = day("2026-03-03", day_rows(600, 5, **with_chur), test)
    assert third["latest"]["accuracy"] < third["test"]["accuracy"] < first["test"]["accuracy"]
    assert (third["published"], predicted["model"], third["drifted"][0]) == (True, third["model"], "town")
    assert [each.run_id for each in history_of(bucket / "store", "churn")] == [first["run_id"], third["run_id"]]
    written = [row["prediction"] for row in rows_in(Location(predicted["output"]))]
    assert written == list(load(third["model"]).predict(pd.DataFrame(test))["prediction"])
    assert len(service.clusters) == 9

    service.faults = Faults(["failed-train", "failed-predict"])
    assert "made the step 'train' fail" in day("2026-03-04", day_rows(600, 7), test, "failed")


def test_the_command_predicts_on_a_cluster_of_its_own(cloud, tmp_path):
    service, bucket = cloud
    (bucket / "rows {{ ds }}.csv").write(pd.DataFrame(day_rows(100, 1)).to_csv(index=False).encode())
    (bucket / "rows.csv").write(pd.DataFrame(day_rows(100, 1)).to_csv(index=False).encode())
    (tmp_path / "churn.yaml").write_text(
        yaml.safe_dump({"data": {"train": f"{bucket}/rows.csv", "label": "churn"}, "train": TRAIN})
    )
    where = ["--store", bucket / "store", "--target", tmp_path / "quick.yaml", "--workers", 1]
    Command("run", tmp_path / "churn.yaml", "--run-id", "a", *where).finish()

    def predict(source, *faults, status=0):
        service.faults, before = Faults(faults), len(service.clusters)
        output = Command("predict", "a", source, "--output", bucket / "out", *where).finish(status).output
        assert not [cluster.id for cluster in service.clusters if cluster.is_live]
        return output, [[step.config["Name"] for step in cluster.steps] for cluster in service.clusters[before:]]

    pd.DataFrame(day_rows(5, 1)).to_csv(tmp_path / "here.csv")
    output, steps = predict(tmp_path / "here.csv", status=2)
    assert ("an EMR cluster cannot read" in output, steps) == (True, [])
    output, steps = predict(bucket / "rows.csv", "failed-predict", status=1)
    assert ("made the step 'predict' fail" in output, steps) == (True, [["predict"]])
    output, steps = predict(bucket / "rows {{ ds }}.csv", "lost-create-reply")
    assert (f"Wrote 100 rows to {bucket}/out" in output, steps) == (True, [["predict"]])
    assert len(rows_in(bucket / "out")) == 100
    assert "is never overwritten" in predict(bucket / "rows.csv", status=2)[0]
