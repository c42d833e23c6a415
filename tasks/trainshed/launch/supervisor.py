"""One launch of a run's workers, which the driver watches until all are done or one has failed."""

import json
import queue
import threading
import time
from contextlib import suppress

from trainshed.errors import Interrupted, StoreError
from trainshed.launch.control_server import ControlServer
from trainshed.launch.launcher import Launcher
from trainshed.launch.protocol import STOP, WIND_UP, Failed, Hello, Job, Line, Notice, Timed, WorkerResult, encode
from trainshed.launch.script_watchdog import ScriptWatchdog
from trainshed.launch.watchdog import Watchdog, silence_seconds
from trainshed.launch.worker_logs import WorkerLogs
from trainshed.launch.worker_task import WorkerTask
from trainshed.runs.run import Run
from trainshed.runs.timing import LaunchTime, Timeline
from trainshed.spark.errors import cause_of
from trainshed.store.records import write_record

_LEAVE_SECONDS = 10.0
_NODE_START_SECONDS = 600


class Supervisor:
    """Launches the workers once, sends them their job and watches them. Restarts are up to the caller."""

    def __init__(self, launcher: Launcher, run: Run, job: Job, stop: threading.Event) -> None:
        self._launcher, self._run, self._job, self._stop = launcher, run, job, stop
        self._trains = job.kind in ("train", "script")
        self._watchdog = self._new_watchdog()
        self._logs = WorkerLogs(run)
        self._timelines: dict[int, Timeline] = {}
        self._launcher_error: BaseException | None = None
        self._reclaimed: Failed | None = None
        self.slots_found = 0
        self._server, profile = ControlServer(launcher.bind_host), run.target.emr
        self._task = WorkerTask(
            driver=(launcher.host.strip("[]"), self._server.port),
            token=self._server.token,
            silence_seconds=2 * silence_seconds(run.recipe.recovery) + 5,
            may_be_spot=bool(profile and (profile.spot or profile.cluster_id)),
            # A script's worker imports no TensorFlow.
            fork_server=None if job.kind == "script" else launcher.fork_server,
        )

    def run(self) -> list[WorkerResult] | Failed:
        """Runs the job, and returns each worker's result by rank, or the failure that came first."""
        stage = self._launcher.thread(self._submit)
        try:
            if failure := self._wait_for_slots():
                return failure
            stage.start()
            return self._after_notice(self._watch(stage))
        finally:
            self._end(stage)

    def _after_notice(self, outcome: list[WorkerResult] | Failed) -> list[WorkerResult] | Failed:
        if self._reclaimed is None or self._stop.is_set():
            return outcome
        if isinstance(outcome, Failed):
            return self._reclaimed if outcome.cause in ("transient", "peer") else outcome
        # Training that was asked to stop ends like training that has finished.
        return self._reclaimed if self._job.kind == "train" else outcome

    def _new_watchdog(self) -> Watchdog:
        kind = ScriptWatchdog if self._job.kind == "script" else Watchdog
        return kind(self._run.workers, self._run.recipe.recovery, time.monotonic())

    def _wait_for_slots(self) -> Failed | None:
        """Waits for a slot for each worker, and returns a failure if there are too few in time.

        Spark itself would retry for ten minutes, and then not say what it had found.
        """
        limit = self._run.recipe.recovery.startup_seconds
        if (profile := self._run.target.emr) and profile.spot:
            limit = max(limit, profile.spot.wait_minutes * 60 + _NODE_START_SECONDS)
        deadline = time.monotonic() + limit
        while (found := self._launcher.slots()) < self._run.workers:
            if self._stop.wait(0.25):
                raise Interrupted("The run was stopped while it waited for executors.")
            if time.monotonic() > deadline:
                message = (
                    f"{self._run.workers} workers need {self._run.workers} Spark slots at once, and {found} were found "
                    f"in {limit:g} s. Use fewer workers or a larger cluster."
                )
                return Failed(cause="fatal", message=message)
        self._watchdog, self.slots_found = self._new_watchdog(), found
        return None

    def _submit(self) -> None:
        try:
            self._launcher.launch(self._task, self._run.workers, f"{self._job.kind} {self._run.id}")
        except Exception as error:
            self._launcher_error = error

    def _watch(self, stage: threading.Thread) -> list[WorkerResult] | Failed:
        while True:
            running = stage.is_alive()
            self._take_events()
            if results := self._watchdog.results:
                return results
            if failure := self._watchdog.verdict(time.monotonic()):
                return self._wound_up(failure)
            if not running:
                cause = cause_of(self._launcher_error) if self._launcher_error else "The workers left with no result."
                return Failed(cause="transient", message=str(cause))
            if self._stop.is_set():
                if not self._trains or not self._watchdog.has_begun:
                    raise Interrupted("The run was stopped.")
                self._server.tell_all(f"{STOP}\n".encode())
            elif self._reclaimed and self._trains:
                if not self._watchdog.has_begun:
                    return self._reclaimed
                self._server.tell_all(f"{STOP}\n".encode())
            self._logs.upload_if_due()

    def _wound_up(self, failure: Failed) -> Failed:
        """Lets a script's workers keep its last checkpoint and say where it stood, which may show who is to blame."""
        if not isinstance(watchdog := self._watchdog, ScriptWatchdog):
            return failure
        self._server.tell_all(f"{WIND_UP}\n".encode())
        began = time.monotonic()
        while watchdog.is_winding_up(began, time.monotonic()):
            self._take_events()
        return watchdog.explained(failure)

    def _take_events(self) -> None:
        """Handles all waiting events, so that the watchdog does not judge from stale ones."""
        with suppress(queue.Empty):
            rank, event = self._server.inbox.get(timeout=0.1)
            deadline = time.monotonic() + 5
            while True:
                if isinstance(event, Timed):
                    self._timelines[rank] = event.timeline
                elif isinstance(event, Notice):
                    message = f"The Spot node of worker rank {rank} is being reclaimed."
                    self._reclaimed = self._reclaimed or Failed(cause="reclaimed", message=message)
                else:
                    self._watchdog.note(rank, event, time.monotonic())
                if isinstance(event, Line):
                    self._logs.add(rank, event.text)
                elif isinstance(event, Failed):
                    self._logs.keep(rank, event.message)
                elif isinstance(event, Hello) and len(self._watchdog.hellos) == self._run.workers:
                    self._send_job(self._watchdog.hellos)
                if time.monotonic() > deadline:
                    return
                rank, event = self._server.inbox.get_nowait()

    def _send_job(self, hellos: list[Hello]) -> None:
        if self._trains:
            listed = [{"rank": hello.rank, "host": hello.host, "pid": hello.pid} for hello in hellos]
            with suppress(StoreError):
                (self._run.folder / "workers.json").write(json.dumps(listed).encode())
        peers = [
            f"[{hello.host}]:{hello.port}" if ":" in hello.host else f"{hello.host}:{hello.port}" for hello in hellos
        ]
        self._server.tell_all(encode(self._job.model_copy(update={"peers": peers})))

    def _end(self, stage: threading.Thread) -> None:
        self._server.hang_up()
        if stage.is_alive():
            stage.join(_LEAVE_SECONDS if len(self._watchdog.hellos) == self._run.workers else 0)
        if stage.is_alive():
            self._launcher.cancel(self._task)
            stage.join(_LEAVE_SECONDS)
        while not self._server.inbox.empty():
            rank, event = self._server.inbox.get()
            if isinstance(event, Line):
                self._logs.add(rank, event.text)
        self._logs.close()
        if self._timelines:
            folder, workers = self._run.attempt_folder / "time", [self._timelines[n] for n in sorted(self._timelines)]
            with suppress(StoreError):
                write_record(folder / f"{len(folder.children()) + 1:04d}.json", LaunchTime(workers=workers))
