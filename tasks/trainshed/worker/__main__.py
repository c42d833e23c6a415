"""A worker process: `python -m trainshed.worker EVENTS_FD`, with its job as a line on standard input."""

import faulthandler
import os
import sys
import time
import traceback

from trainshed.errors import InputError, LeaseError, StoreError, TrainshedError
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Done, Failed, Job, Phase, WorkerResult
from trainshed.store.records import Damaged
from trainshed.system.imports import import_for_good
from trainshed.system.logs import log_to_stderr
from trainshed.worker.script.job import run_script

_PEER_ERRORS = ("UnavailableError", "AbortedError", "CancelledError", "DeadlineExceededError")
_MEMORY_REMEDY = "ran out of memory. Lower train.batch_size and raise train.accumulate, or use larger instances."


def _work(job: Job, reporter: Reporter) -> WorkerResult:
    if job.kind == "script":
        return run_script(job, reporter)
    # Loaded late, so that heartbeats flow and a failure to load TensorFlow is reported like any other.
    import_for_good("keras")
    from trainshed.data.loader.shard_cache import ShardCache
    from trainshed.worker.evaluate import evaluate
    from trainshed.worker.predict import predict
    from trainshed.worker.rescore import rescore
    from trainshed.worker.train import train

    reporter.read_fetched = lambda: ShardCache.fetched
    return {"train": train, "evaluate": evaluate, "rescore": rescore, "predict": predict}[job.kind](job, reporter)


def failure_of(error: BaseException) -> Failed:
    if isinstance(error, InputError):
        return Failed(cause="input", message=str(error))
    if isinstance(error, LeaseError):
        return Failed(cause="lease", message=str(error))
    if isinstance(error, TrainshedError):
        return Failed(cause="transient" if isinstance(error, StoreError | Damaged) else "fatal", message=str(error))
    kind, text = type(error).__name__, str(error)
    if kind in ("MemoryError", "ResourceExhaustedError"):
        return Failed(cause="fatal", message=f"{_MEMORY_REMEDY}\n{text[-1000:]}")
    if "Could not start gRPC server" in text:
        return Failed(cause="transient", message="its port was taken before TensorFlow could listen on it.")
    if kind in ("UnknownError", "InternalError") and "NCCL" in text:
        return Failed(
            cause="peer", message=f"failed in NCCL, on GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}.\n{text[-1000:]}"
        )
    if kind in _PEER_ERRORS:
        return Failed(cause="peer", message=f"lost its connection to another worker ({kind}).")
    return Failed(cause="fatal", message="failed.\n" + "".join(traceback.format_exception(error)).rstrip())


def main(events: int) -> None:
    faulthandler.enable()
    log_to_stderr()
    reporter = Reporter(os.fdopen(events, "wb"), os.fdopen(os.dup(0), "rb"))
    try:
        result = _work(reporter.receive_job(), reporter)
    except BaseException as error:
        reporter.send(failure_of(error))
        # Not sys.exit: TensorFlow's own shutdown can wait for ever on a broken collective.
        os._exit(1)
    reporter.phase = Phase.DONE
    reporter.send(Done(result=result))
    # Exiting would look like a failure to peers that are still at work. The launcher ends all workers.
    while True:
        time.sleep(60)


if __name__ == "__main__":
    main(int(sys.argv[1]))
