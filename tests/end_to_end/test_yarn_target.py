"""`--target yarn`: a cluster that exists already, with the inputs and the store on its HDFS."""

import json

import pytest
import yaml

from tests.support.commands import Command, trainshed
from tests.support.data import sentences
from trainshed.rehearsal.hadoop import mini_cluster
from trainshed.store import Location


@pytest.mark.acceptance
@pytest.mark.timeout(1800)
def test_a_run_on_yarn_with_inputs_and_store_on_hdfs(tmp_path, monkeypatch):
    with mini_cluster(tmp_path / "hadoop") as cluster:
        for name, value in cluster.environment.items():
            monkeypatch.setenv(name, value)
        hdfs = Location(cluster.hdfs_uri)
        for split, count in (("train", 400), ("test", 50)):
            (hdfs / "data" / f"{split}.txt").write("\n".join(sentences(count, seed=count)).encode())
        (tmp_path / "ours.yaml").write_text(yaml.safe_dump({"extends": "yarn", "spark": cluster.spark_settings}))
        data = [f"--set=data.{split}={hdfs}/data/{split}.txt" for split in ("train", "test")]
        where = ["--target", tmp_path / "ours.yaml", "--store", hdfs / "store", "--run-id=one"]
        with Command("run", "python-docs", *where, *data, "--set=train.steps=20", cwd=tmp_path) as command:
            assert command.process.wait() == 0, command.output
            assert "[worker 0] step 20/20" in command.output
        run = hdfs / "store" / "runs" / "one"
        result = json.loads((run / "result.json").read())
        assert (result["status"], result["workers"]) == ("succeeded", 2)
        assert (run / "model" / "model.keras").is_file()
        [application] = cluster.yarn.applications()
        containers = {name.partition("/")[0] for name in cluster.yarn.container_logs(application.id)}
        assert len(containers) == 3, "an application master and an executor for each worker"


def test_yarn_needs_the_clusters_configuration(tmp_path):
    unset = {"HADOOP_CONF_DIR": "", "YARN_CONF_DIR": "", "SPARK_HOME": ""}
    assert "HADOOP_CONF_DIR" in trainshed("run", "digits", "--target=yarn", cwd=tmp_path, env=unset, status=2).output
