"""The Spark driver: runs cluster stages in turn under the run's lease."""

import argparse
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from trainshed.config.recipe import Recipe
from trainshed.errors import LeaseError, StoreError, TrainshedError
from trainshed.launch.fork_server import FORK_SERVER_VARIABLE
from trainshed.launch.spark_barrier import SparkLauncher
from trainshed.runs.run import Run
from trainshed.spark.session import start_spark
from trainshed.stages import script
from trainshed.stages.comparison import compare_with_latest
from trainshed.stages.context import StageContext, Work, run_stage
from trainshed.stages.evaluate import evaluate
from trainshed.stages.predict import predict
from trainshed.stages.prepare.stage import prepare
from trainshed.stages.sweep import sweep
from trainshed.stages.train import train
from trainshed.store.lease import Lease, held_or_new
from trainshed.system.logs import log_to_stderr

STAGES: dict[str, Work] = {
    "prepare": lambda context: (prepare if context.run.recipe.has_data else script.prepare_nothing)(context),
    "train": lambda context: _trainer(context.run.recipe)(context),
    "evaluate": lambda context: (script.evaluate if context.run.recipe.train.script else evaluate)(
        context, compare_with_latest
    ),
    "predict": predict,
}
_WATCH_SECONDS = 1.0

log = logging.getLogger(__name__)


def _trainer(recipe: Recipe) -> Work:
    return script.train if recipe.train.script else sweep if recipe.sweep else train


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("run_uri")
    parser.add_argument("stages", nargs="+", choices=list(STAGES))
    parser.add_argument("--lease", type=int, help="the number of a lease that the caller holds")
    arguments = parser.parse_args()
    log_to_stderr()
    try:
        _drive(arguments.run_uri, arguments.stages, arguments.lease)
    except TrainshedError as error:
        # A caller that holds the lease reads the outcome and reports it itself.
        log.log(logging.DEBUG if arguments.lease and not isinstance(error, LeaseError) else logging.ERROR, "%s", error)
        sys.exit(error.exit_status)


def _drive(run_uri: str, stages: Sequence[str], callers_lease: int | None) -> None:
    spark = start_spark()
    spark.setLogLevel("WARN")
    folder = Run.open(run_uri).folder
    with held_or_new(folder, Lease(folder, callers_lease) if callers_lease else None) as lease:
        run = Run.open(folder)
        launcher = SparkLauncher(spark, run, os.environ.get(FORK_SERVER_VARIABLE))
        context = StageContext(launcher, run, lease, threading.Event())
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: context.stop.set())
        watcher = _Watcher(context, borrowed=callers_lease is not None)
        watcher.start()
        try:
            for stage in stages:
                watcher.stage = stage
                run_stage(stage, STAGES[stage], context)
        finally:
            watcher.finished.set()


class _Watcher(threading.Thread):
    """Forwards stop requests, and ends the driver and its workers if the lease is lost or the caller has gone."""

    def __init__(self, context: StageContext, borrowed: bool) -> None:
        super().__init__(daemon=True)
        self._watched, self._borrowed, self._parent = context, borrowed, os.getppid()
        self.stage = ""
        self.finished = threading.Event()

    def run(self) -> None:
        while not self.finished.wait(_WATCH_SECONDS):
            try:
                with suppress(StoreError):
                    self._check()
            except LeaseError as error:
                log.error("%s", error)
                os._exit(error.exit_status)

    def _check(self) -> None:
        context = self._watched
        if os.getppid() != self._parent or (self._borrowed and context.lease.abandoned()):
            raise LeaseError("The process that started this driver has gone, so the driver stops too.")
        context.lease.check()
        if context.lease.stop_request.is_file():
            context.stop.set()
        if context.stop.is_set() and self.stage == "prepare":
            start_spark().cancelAllJobs()
