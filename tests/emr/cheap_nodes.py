"""Nodes whose steps take no time, for tests of what happens around the steps."""

import threading
import time

from trainshed.rehearsal.fake_cluster import Finished
from trainshed.runs.run import Outcome, Run
from trainshed.store import Location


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
        run, stage = Run.open(arguments[-2]), arguments[-1]
        outcome = self.outcomes.get(stage) or self.work(run, stage)
        while (stage in self.held) and not stopped():
            self.holding.set()
            time.sleep(0.02)
        self.holding.clear()
        if stopped():
            return Finished(143)
        run.record(stage, outcome)
        return Finished(outcome.exit_status)

    def work(self, run, stage):
        if stage == "train":
            snapshots = run.folder / "snapshots"
            (snapshots / f"{len(snapshots.children()):09d}" / "manifest.json").write(b"{}")
        return Outcome()
