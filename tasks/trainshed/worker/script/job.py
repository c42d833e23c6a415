"""A worker's part of a run with `train.script`: sets the script up, starts it, and sees it to its end."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from trainshed.config.script import command_line
from trainshed.config.user_code import extract_code
from trainshed.errors import TrainshedError
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import NO_GPU, Failed, Job, Phase, WorkerResult
from trainshed.runs.findings import SELFTEST_SCRIPT
from trainshed.runs.run import Run
from trainshed.store.lease import Lease
from trainshed.system.processes import die_with_parent
from trainshed.worker.script.checkpoints import CheckpointKeeper, restore
from trainshed.worker.script.folder_state import SETTLE_SECONDS, is_journal, listing_of
from trainshed.worker.script.model_folder import has_model, stage_model
from trainshed.worker.script.process import ScriptProcess
from trainshed.worker.script.progress import Progress, Signs
from trainshed.worker.script.stray_files import StrayFiles, named_places

JOB_VARIABLE = "TRAINSHED_JOB"
"""Tells the reader, in the script's process, which data and which share of it are this worker's."""
_POLL_SECONDS = 0.05
_LIST_SECONDS = 1.0
_CATCH_UP_SECONDS = 3 * SETTLE_SECONDS
# MultiWorkerMirroredStrategy swallows SIGTERM, so many scripts use up the first. The second is for a save under way.
_STOP_SECONDS, _LONGEST_STOP_SECONDS = 10.0, 120.0
_GPU_CHECK = "import sys, tensorflow; sys.exit(not tensorflow.config.list_physical_devices('GPU'))"


def run_script(job: Job, reporter: Reporter) -> WorkerResult:
    # The self-test goes on to say why there is none.
    if job.gpu == "required" and Path(Run.open(job.run_uri).recipe.train.script or "").name != SELFTEST_SCRIPT:
        _require_gpu()
    return _ScriptJob(job, reporter).run()


def _require_gpu() -> None:
    """Raises unless TensorFlow sees a GPU. A child process asks, so that the worker holds none of its memory."""
    if subprocess.run([sys.executable, "-P", "-c", _GPU_CHECK], preexec_fn=die_with_parent).returncode:
        raise TrainshedError(NO_GPU)


def _unpack(run: Run, folder: Path) -> Path:
    """Lays out the script, its modules and `model.files`, and returns the script's path."""
    extract_code(run.code(), folder)
    for name, copy in run.attempt.files.items():
        (run.store / copy).download(folder / name)
    return folder / Path(run.recipe.train.script or "").name


class _ScriptJob:
    def __init__(self, job: Job, reporter: Reporter) -> None:
        self._job, self._reporter, self._run = job, reporter, Run.open(job.run_uri)
        self._lease, scratch = Lease(self._run.folder, job.lease), Path(job.scratch).resolve()
        self._checkpoints, self._model = scratch / "checkpoints", scratch / "model"
        for folder in (self._checkpoints, self._model):
            folder.mkdir()
        reporter.phase = Phase.READING
        file, arguments = _unpack(self._run, scratch / "script" / "code"), command_line(self._run.recipe.train.args)
        # A laptop keeps its own files.
        places = set() if self._run.target.kind == "local" else named_places(file.parent, arguments)
        self._strays = StrayFiles(file.parent, places)
        if job.snapshot is not None:
            restore(self._run, job.snapshot, self._checkpoints)
        restored = listing_of(self._checkpoints)
        self._script = ScriptProcess(file, arguments, self._environment())
        self._keeper = (
            CheckpointKeeper(self._run, self._lease, self._checkpoints, restored, self._script)
            if job.rank == 0
            else None
        )
        reporter.phase = Phase.TRAINING
        reporter.note_progress()
        reporter.beat()

    def _environment(self) -> dict[str, str]:
        job = self._job
        cluster = {"cluster": {"worker": job.peers}, "task": {"type": "worker", "index": job.rank}}
        return {
            "TF_NUM_INTRAOP_THREADS": str(job.threads),
            **os.environ,
            "TF_CONFIG": json.dumps(cluster),
            "TRAINSHED_CHECKPOINT_DIR": str(self._checkpoints),
            "TRAINSHED_MODEL_DIR": str(self._model),
            JOB_VARIABLE: job.model_dump_json(),
        }

    def run(self) -> WorkerResult:
        reporter, script = self._reporter, self._script
        self._follow()
        if script.status is None:
            self._catch_up()
        if reporter.stop_requested:
            self._stop()
        if script.status is None:
            reporter.send(script.abort())
            self._leave(between_saves=False)
        script.end()
        if script.status != 0:
            # First, so that the driver hears of the cause before it hears of its effects on the other ranks.
            reporter.send(script.failure())
            self._leave(between_saves=script.lost_a_peer)
        reporter.phase = Phase.SAVING
        if self._keeper is None:
            self._keep_other_files(with_model=False)
            return WorkerResult()
        self._keeper.close(between_saves=True)
        if not has_model(self._model):
            self._strays.adopt_as_model(self._model)
        staged = None
        try:
            return (staged := stage_model(self._model, self._run, self._lease))
        finally:
            self._keep_other_files(with_model=staged is None)

    def _keep_other_files(self, with_model: bool) -> None:
        folder = self._run.attempt_folder / "files" / f"rank-{self._job.rank}"
        self._strays.keep(folder, self._model if with_model else None)

    def _follow(self) -> None:
        """Reports the script's output and files as progress, until it ends or is to be ended."""
        reporter, script, keeper = self._reporter, self._script, self._keeper

        def signs() -> Signs:
            files = listing_of(self._checkpoints), listing_of(self._model)
            return Signs(script.last_output, script.new_lines, script.cpu_seconds(), files)

        progress = Progress(self._run.recipe.recovery.stall_seconds, time.monotonic(), signs())

        def must_end() -> bool:
            return script.status is not None or reporter.stop_requested or reporter.must_wind_up

        while not _wait_for(must_end, _LIST_SECONDS):
            if keeper and keeper.error:
                raise keeper.error
            if progress.is_made(time.monotonic(), signs()):
                reporter.note_progress()

    def _catch_up(self) -> None:
        """Gives a checkpoint that has just been written the time to settle, while the script is there to ask."""
        if keeper := self._keeper:
            _wait_for(lambda: keeper.is_uploading or not keeper.is_behind or self._has_ended(), _CATCH_UP_SECONDS)

    def _has_ended(self) -> bool:
        return self._script.status is not None

    def _stop(self) -> NoReturn:
        """Passes SIGTERM on. A script that then exits with 0 has not finished, so its model is never taken."""
        script, tracebacks = self._script, self._script.tracebacks
        self._reporter.phase = Phase.SAVING
        script.ask_to_stop()
        _wait_for(self._has_ended, _STOP_SECONDS)

        def is_saving() -> bool:
            return any(
                Path(file).is_relative_to(self._checkpoints)
                for file in script.files_being_written()
                if not is_journal(file)
            )

        _wait_for(lambda: self._has_ended() or not is_saving(), _LONGEST_STOP_SECONDS)
        self._catch_up()
        left_by_itself = script.status in (0, 128 + signal.SIGTERM)
        script.end()
        self._reporter.send(Failed(cause="transient", message="was asked to stop."))
        self._leave(between_saves=(left_by_itself and script.tracebacks == tracebacks) or script.lost_a_peer)

    def _leave(self, between_saves: bool) -> NoReturn:
        if self._keeper:
            self._keeper.close(between_saves)
        self._keep_other_files(with_model=self._keeper is not None)
        os._exit(1)


def _wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return met
