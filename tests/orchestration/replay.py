"""Steps that put back what one real run of each stage wrote, so that a row of faults costs no Spark and no TensorFlow.

Everything around the steps is real: the DAG, the requests, the fake EMR's states, `plan` and `collect`.
"""

import threading
from pathlib import Path

from tests.emr.cheap_nodes import CheapNodes
from tests.support.commands import run_stages_here
from tests.support.forked_workers import ForkLauncher
from trainshed.config.target import load_target
from trainshed.project.recipe_file import load_recipe
from trainshed.runs.run import CLUSTER_STAGES
from trainshed.stages.context import StageContext
from trainshed.stages.plan import plan_run
from trainshed.store import Location
from trainshed.store.lease import hold_lease

SETTINGS = {"train.steps": 10}


def record(folder):
    run = plan_run(load_recipe("digits", SETTINGS), load_target("local"), Location(str(folder)), "recorded", 1)
    with hold_lease(run.folder) as lease:
        run_stages_here(CLUSTER_STAGES, StageContext(ForkLauncher(1), run, lease, threading.Event()))
    return run


class ReplayNodes(CheapNodes):
    def __init__(self, recorded):
        super().__init__()
        self._recorded = recorded

    def work(self, run, stage):
        source = self._recorded
        if stage == "train":
            _copy(source.folder, run.folder, skipped=("run.yaml", "attempts/", "leases/"))
        if stage == "evaluate":
            own = ("run.yaml", *(f"{name}.json" for name in CLUSTER_STAGES))
            _copy(source.attempt_folder, run.attempt_folder, skipped=own)
        return source.outcome(stage)


def _copy(source, destination, skipped):
    for file in source.walk():
        if not source.relative(file).startswith(skipped):
            (destination / source.relative(file)).upload(Path(file.uri))
