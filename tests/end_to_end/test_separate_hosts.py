"""Workers on hosts of their own: network namespaces on a bridge, each with a private scratch disk."""

import json
import sys
from contextlib import ExitStack

import pytest

from tests.support.commands import wait_for
from tests.support.hosts import HUB, NODES, Hosts, can_make_hosts
from tests.support.projects import FaultyProject


def python(hosts, code):
    return hosts.start(HUB, sys.executable, "-c", f"from trainshed.store import Location as L; {code}").finish().output


@pytest.mark.extended
@pytest.mark.skipif(not can_make_hosts(), reason="needs root and iproute2")
def test_workers_on_separate_hosts_train_together_and_recover_from_a_cut_link(tmp_path):
    project = FaultyProject(tmp_path, steps=60, recovery={"stall_seconds": 8})
    project.run("calm")
    project.ask("pace", 0.2)
    variables = {"AWS_ENDPOINT_URL": f"http://{HUB}:5000", "TEST_FAULTS": str(project.faults)}

    with ExitStack() as stack:
        hosts = Hosts(stack, tmp_path / "scratch", variables)
        s3 = hosts.start(HUB, sys.executable, "-m", "moto.server", "-H", HUB, "-p", 5000)
        target = hosts.start_spark()
        wait_for(lambda: "Running on" in s3.output, "S3")
        uploads = [
            f"L('s3://hosts/{split}/data.mdb').upload('{tmp_path}/{split}_lmdb/data.mdb')"
            for split in ("train", "test")
        ]
        python(hosts, "; ".join(["import boto3; boto3.client('s3').create_bucket(Bucket='hosts')", *uploads]))

        options = ["--target", target, "--store", "s3://hosts/store", "--run-id", "apart"]
        inputs = [f"--set=data.{split}=s3://hosts/{split}" for split in ("train", "test")]
        run = hosts.start(HUB, sys.executable, "-m", "trainshed", "run", project.recipe, *options, *inputs)
        run.wait_for(lambda: "step 10/60" in run.output, "training")
        hosts.set_link(NODES[1], "down")
        run.wait_for(lambda: "Restarting the workers" in run.output, "the verdict")
        project.calm()
        hosts.set_link(NODES[1], "up")
        output = run.finish().output
        result = json.loads(python(hosts, "print(L('s3://hosts/store/runs/apart/result.json').read().decode())"))

    assert f"on {NODES[1]}) has sent no heartbeat for 8 s" in output
    assert result["restarts"] >= 1
    assert result["weights_sha256"] == project.result("calm")["weights_sha256"]
