"""Nodes whose steps take no time, for tests of what happens around the steps."""

import os
import threading
import time

import requests

from trainshed.launch.spot_notice import NOTICE_PATH, TOKEN_PATH
from trainshed.rehearsal.fake_cluster import Finished
from trainshed.runs.run import Outcome, Run
from trainshed.store import Location


def _has_notice():
    headers = {"X-aws-ec2-metadata-token": requests.put(os.environ["AWS_ENDPOINT_URL"] + TOKEN_PATH).text}
    return requests.get(os.environ["AWS_ENDPOINT_URL"] + NOTICE_PATH, headers=headers).ok


class CheapNodes:
    """A step records its stage's entry in `outcomes`, or success. While its stage is in `held`, it stays running."""

    def __init__(self):
        self.outcomes, self.held = {}, set()
        self.holding = threading.Event()

    def bootstrap(self, cluster_id, action, primary, stopped):
        script = action["ScriptBootstrapAction"]
        assert Location(script["Path"]).is_file()
        is_timer = script["Path"].endswith("/lifetime.sh")
        return Finished(0, recorded=(f"sudo shutdown -h +{script['Args'][0]}",) if is_timer else ())

    def run_step(self, job_flow, arguments, stopped):
        if arguments[0] == "bash":
            return Finished(0)
        run, stage = Run.open(arguments[-2]), arguments[-1]
        outcome = self.outcomes.get(stage) or self.work(run, stage)
        while (stage in self.held) and not stopped():
            self.holding.set()
            time.sleep(0.02)
        self.holding.clear()
        # As training does, it waits for a node that has been given notice to go.
        while not stopped() and _has_notice():
            time.sleep(0.02)
        if stopped():
            return Finished(143)
        run.record(stage, outcome)
        return Finished(outcome.exit_status)

    def work(self, run, stage):
        if stage == "train":
            snapshots = run.folder / "snapshots"
            (snapshots / f"{len(snapshots.children()) + 1:09d}" / "manifest.json").write(b"{}")
        return Outcome()
