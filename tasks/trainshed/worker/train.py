"""A worker's part of the train stage: joins the other workers, builds the model and runs the loop."""

from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Job, Phase, WorkerResult
from trainshed.runs.run import Run
from trainshed.training.build import build_model
from trainshed.training.devices import configure_devices
from trainshed.training.distributed.collectives import Collectives, shares_memory
from trainshed.training.loop import Loop


def train(job: Job, reporter: Reporter) -> WorkerResult:
    sync = Run.open(job.run_uri).recipe.sync
    over_tcp = len(job.peers) > 1 and not shares_memory(job, sync.shared_memory)
    configure_devices(job, overlaps=over_tcp and sync.mode == "allreduce")
    with reporter.during(Phase.JOINING):
        # TensorFlow holds the GIL while it waits for the others, so this is the last heartbeat until they join.
        reporter.beat()
        collectives = Collectives(job, sync.shared_memory)
    # TensorFlow's server has just replaced the SIGTERM handler.
    reporter.catch_signals()
    reporter.phase = Phase.BUILDING
    loop = Loop(job, collectives, build_model(job), reporter)
    loop.restore()
    loop.run()
    return WorkerResult()
