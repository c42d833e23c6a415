"""Runs a cluster stage and records its outcome, and gives the stage its context, which starts workers."""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile

from trainshed.data.shards.prepared import Prepared
from trainshed.errors import InputError, Interrupted, LeaseError, StoreError, TrainshedError
from trainshed.launch.launcher import Launcher
from trainshed.launch.local_gpus import pretends
from trainshed.launch.protocol import Failed, Job, JobKind, WorkerResult
from trainshed.launch.supervisor import Supervisor
from trainshed.runs.run import CLUSTER_STAGES, Outcome, Run
from trainshed.runs.stage_results import Comparison, EvaluateResult, PrepareResult, StageResult
from trainshed.spark.errors import plain_errors
from trainshed.store.lease import Lease

_FINAL_ERRORS = {"input": InputError, "lease": LeaseError, "fatal": TrainshedError}
_NOTICE_SECONDS = 130

Work = Callable[["StageContext"], StageResult]
Compare = Callable[["StageContext", Prepared | None, EvaluateResult], Comparison | None]
"""Compares a run's model with the latest one, which takes Spark."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageContext:
    """A cluster stage's launcher, its run and lease, and the event that asks it to stop."""

    launcher: Launcher
    run: Run
    lease: Lease
    stop: threading.Event

    def run_workers(
        self,
        kind: JobKind,
        step: int | None,
        newest_step: Callable[[], int | None],
        trained: Run | None = None,
        rescored_uri: str | None = None,
    ) -> list[WorkerResult]:
        """Runs a job on the workers from the snapshot at `step`, and returns their results by rank.

        Spark does not retry a barrier stage, so this does, from the snapshot that `newest_step` names. The budget
        counts failures in a row: a newer snapshot shows that the last restart was worth it. For a script it counts
        them all, since one that starts over each time would write new checkpoints for ever. A reclaimed
        Spot node counts only if nothing was saved since the last start.
        """
        budget, failures = self.run.recipe.recovery.restarts, 0
        while True:
            job = self._job(kind, step, trained).model_copy(update={"rescored_uri": rescored_uri})
            supervisor = Supervisor(self.launcher, self.run, job, self.stop)
            if not isinstance(outcome := supervisor.run(), Failed):
                return outcome
            if outcome.cause in _FINAL_ERRORS:
                raise _FINAL_ERRORS[outcome.cause](outcome.message)
            if self.stop.is_set():
                raise Interrupted(f"The run was stopped. {outcome.message}")
            earlier, step = step, newest_step()
            if outcome.cause == "reclaimed" and step != earlier:
                failures = failures if kind == "script" else 0
            else:
                failures = failures + 1 if step == earlier or kind == "script" else 1
            if failures > budget:
                raise TrainshedError(f"{outcome.message}\nGave up after {budget} restarts (recovery.restarts).")
            self.lease.check()
            self.run.record_restart(outcome.message)
            start = f"step {step or 0}" if kind != "script" else f"checkpoint copy {step}" if step else "the beginning"
            count = f" ({failures} of {budget})" if failures else ""
            log.warning("%s\nRestarting the workers from %s%s.", outcome.message, start, count)
            if outcome.cause == "reclaimed":
                self._wait_until_a_node_has_left(supervisor.slots_found)

    def delete_worker_list(self) -> None:
        with suppress(StoreError, LeaseError):
            self.lease.check()
            (self.run.folder / "workers.json").delete()

    def _wait_until_a_node_has_left(self, slots: int) -> None:
        """Waits for a reclaimed Spot node to go, since a new launch would otherwise land on it again."""
        deadline = time.monotonic() + _NOTICE_SECONDS
        while self.launcher.slots() >= slots and time.monotonic() < deadline:
            if self.stop.wait(0.25):
                raise Interrupted("The run was stopped while it waited for a Spot node.")

    def _job(self, kind: JobKind, snapshot: int | None, trained: Run | None) -> Job:
        return Job(
            kind=kind,
            run_uri=self.run.folder.uri,
            lease=self.lease.number,
            prepared_uri=self.run.result_of(PrepareResult).prepared,
            snapshot=snapshot,
            trained_uri=trained.folder.uri if trained else None,
            gpu="none" if not self.run.target.gpus else "pretend" if pretends() else "required",
        )


def run_stage(stage: str, work: Work, context: StageContext) -> None:
    """Runs one stage and records its outcome, after discarding that of this stage and of later ones."""
    run, began = context.run, time.time()
    context.lease.check()
    for outdated in dropwhile(lambda earlier: earlier != stage, CLUSTER_STAGES):
        run.forget(outdated)
    try:
        with plain_errors():
            result = work(context)
    except Exception as caught:
        error = caught if isinstance(caught, TrainshedError) else TrainshedError(traceback.format_exc())
        if context.stop.is_set() and stage == "prepare":
            error = Interrupted("The run was stopped while it prepared its data.")
        context.lease.check()
        failure = Outcome(exit_status=error.exit_status, error=str(error), began=began, seconds=time.time() - began)
        run.record(stage, failure)
        raise error from None
    context.lease.check()
    run.record(stage, Outcome.of(result, began, time.time() - began))
