"""Runs one recipe's DAG to its end on a private Airflow, in a child process.

Airflow reads its settings when it is imported and takes over logging, so it is kept out of this process.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from trainshed.config.prediction import Prediction
from trainshed.config.recipe import Recipe
from trainshed.config.settings import Settings
from trainshed.config.target import Target
from trainshed.errors import TrainshedError, error_for
from trainshed.orchestration.local.connection import identity_of
from trainshed.orchestration.local.private_airflow import private_environment
from trainshed.orchestration.run_handle import RunHandle
from trainshed.runs.run import CLUSTER_STAGES, run_folder, stages_of
from trainshed.runs.stage_results import PredictResult
from trainshed.store import Location
from trainshed.system.extras import require_extra
from trainshed.system.logs import verbose
from trainshed.system.processes import on_signals

JOB_FILE = "job.json"
_DAG_FILE = '''"""The one DAG of an embedded Airflow."""
from trainshed.orchestration.local.embedded_child import job_dag

dag = job_dag()
'''

log = logging.getLogger(__name__)


class Job(Settings):
    """The run that the child process is to carry out, passed to it as a JSON file."""

    recipe: Recipe
    target: Target
    store: str
    run_id: str
    workers: int | None
    prediction: Prediction | None = None
    """Makes the job a prediction, with `run_id` as its folder's name."""


@dataclass
class _Reports:
    """What the child process has reported so far."""

    handle: RunHandle | None = None
    failures: list[TrainshedError] = field(default_factory=list)
    state: str | None = None

    def read(self, lines: Iterable[str]) -> None:
        for line in lines:
            match json.loads(line) if line.endswith("\n") else None:
                case {"level": level, "message": message}:
                    log.log(level, "%s", message)
                case {"handle": handle}:
                    self.handle = RunHandle.model_validate(handle)
                case {"exit_status": exit_status, "error": error}:
                    self.failures.append(error_for(exit_status, error))
                case {"state": state}:
                    self.state = state


def _start_child(home: Path, lifeline: int, reports: int) -> "subprocess.Popen[bytes]":
    with (home / "airflow.log").open("wb") as noise:
        # Its own session keeps Ctrl-C from it. It cancels the run when the lifeline pipe closes.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "trainshed.orchestration.local.embedded_child", str(lifeline), str(reports)],
            stdin=subprocess.DEVNULL,
            stdout=2 if verbose() else noise,
            stderr=subprocess.STDOUT,
            env=private_environment(home),
            pass_fds=[lifeline, reports],
            start_new_session=True,
        )


def _run_child(home: Path, reports: _Reports) -> int:
    (their_lifeline, our_lifeline), (our_reports, their_reports) = os.pipe(), os.pipe()
    with open(our_lifeline, "wb") as lifeline, open(our_reports, encoding="utf-8") as lines:
        with open(their_lifeline, "rb"), open(their_reports, "wb"):
            child = _start_child(home, their_lifeline, their_reports)

        def stop() -> None:
            if lifeline.closed:
                child.kill()
            else:
                log.info("Stopping the run and tearing down")
                lifeline.close()

        try:
            with on_signals(stop):
                reports.read(lines)
        finally:
            child.kill()
            child.wait()
    return child.returncode


def _tear_down_without_airflow(handle: RunHandle, error: TrainshedError) -> None:
    from trainshed.stages.collect import collect

    if handle.emr:
        from trainshed.emr.account import Account

        handle.tear_down(Account(identity_of(handle.emr), handle.emr.poll_seconds, handle.emr.account).emr)
    run = handle.open_run()
    if unfinished := [stage for stage in stages_of(run.folder) if run.outcome(stage) is None]:
        handle.record_failure(unfinished[0], error)
    if stages_of(run.folder) == CLUSTER_STAGES:
        collect(run)


def _early_exit_error(home: Path, status: int) -> TrainshedError:
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    tail = (home / "airflow.log").read_text(errors="replace").splitlines()[-20:] if status >= 0 else []
    return TrainshedError("\n".join([f"The embedded Airflow {how} before the DAG run had ended.", *tail]))


def run_on_embedded_airflow(recipe: Recipe, target: Target, store: Location, run_id: str, workers: int | None) -> None:
    """Runs the recipe's DAG once. If it does not succeed, raises the error of the first task that failed."""
    run_folder(store, run_id)
    _run_job(Job(recipe=recipe, target=target, store=store.uri, run_id=run_id, workers=workers))


def predict_on_embedded_airflow(
    prediction: Prediction, store: Location, target: Target, workers: int | None
) -> tuple[Location, PredictResult]:
    """Returns the output folder and the result."""
    from trainshed.stages.runner.prediction_run import new_prediction_name, plan_prediction

    run = plan_prediction(prediction, store, target, workers, new_prediction_name())
    _run_job(
        Job(recipe=run.recipe, target=target, store=store.uri, run_id=run.id, workers=workers, prediction=prediction)
    )
    return prediction.destination or run.folder / "output", run.result_of(PredictResult)


def _run_job(job: Job) -> None:
    require_extra("airflow", "Running the DAG")
    reports = _Reports()
    with tempfile.TemporaryDirectory(prefix="trainshed-airflow-", ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        (home / JOB_FILE).write_text(job.model_dump_json(), encoding="utf-8")
        (home / "dags").mkdir()
        (home / "dags" / "embedded.py").write_text(_DAG_FILE)
        log.info("Starting Airflow for the DAG trainshed_%s", job.recipe.name)
        status = _run_child(home, reports)
        if reports.state is None:
            reports.failures.append(_early_exit_error(home, status))
            if reports.handle:
                try:
                    _tear_down_without_airflow(reports.handle, reports.failures[-1])
                except TrainshedError as error:
                    reports.failures.append(error)
    if reports.state != "success":
        first = reports.failures[0] if reports.failures else TrainshedError("The DAG run failed.")
        # A failed teardown must be reported even when it is not the first failure.
        raise error_for(first.exit_status, "\n".join(dict.fromkeys(map(str, [first, *reports.failures]))))
