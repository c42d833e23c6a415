"""The collect stage, which needs no cluster: publishes the model, prunes snapshots and writes the result."""

import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainshed.errors import InputError, LeaseError, TrainshedError
from trainshed.latest import Latest, move_latest, objection, read_latest, turn_to_publish
from trainshed.lease import Lease, held_or_new
from trainshed.manifest import MANIFEST, Damaged, read_record, verify, write_record
from trainshed.report.page import report_page
from trainshed.report.trace import trace_of
from trainshed.result import REPORT, RESULT, TRACE, DataUse, ModelManifest, Result, read_trials
from trainshed.run import CLUSTER_STAGES, Outcome, Run
from trainshed.snapshots import Snapshots
from trainshed.stages.tracking import log_to_mlflow
from trainshed.store import Location
from trainshed.timing import time_use

log = logging.getLogger(__name__)


def collect(run: Run, lease: Lease | None = None, scheduled: bool = False) -> Result:
    """A failed run gets its result too, and raises nothing. A `scheduled` run moves `latest` even without a gate."""
    with held_or_new(run.folder, lease) as held:
        began = time.monotonic()
        held.check()
        if Run.open(run.folder).attempt.number != run.attempt.number:
            raise LeaseError(f"A newer attempt at {run.folder} has begun, so this one leaves the result to it.")
        outcomes = {stage: outcome for stage in CLUSTER_STAGES if (outcome := run.outcome(stage))}
        failure = _first_failure(outcomes)
        details = {key: value for outcome in outcomes.values() for key, value in outcome.details.items()}
        if failure is None:
            try:
                details["declined"] = _publish_if_good(run, details, scheduled)
            except TrainshedError as error:
                status = error.exit_status if isinstance(error, InputError) else 1
                failure = Outcome(exit_status=status, error=f"The model could not be published: {error}")
        seconds = {stage: outcome.seconds for stage, outcome in outcomes.items()}
        result = _result(run, details, failure, seconds | {"collect": time.monotonic() - began})
        held.check()
        (run.folder / "workers.json").delete()
        run.delete_scratch()
        _explain(run, result)
        for folder in (run.attempt_folder, run.folder):
            write_record(folder / RESULT, result)
        return result


def _explain(run: Run, result: Result) -> None:
    """None of these is worth losing the result for."""
    writers: dict[str, Callable[[], None]] = {
        TRACE: lambda: (run.folder / TRACE).write(trace_of(run)),
        REPORT: lambda: (run.folder / REPORT).write(report_page(run, result).encode()),
        "MLflow's record": lambda: log_to_mlflow(run, result),
    }
    for name, write in writers.items():
        try:
            write()
        except Exception as error:
            log.warning("%s was not written: %s: %s", name, type(error).__name__, error)


def _first_failure(outcomes: dict[str, Outcome]) -> Outcome | None:
    for outcome in outcomes.values():
        if outcome.exit_status:
            return outcome
    missing = [stage for stage in CLUSTER_STAGES if stage not in outcomes]
    return Outcome(exit_status=1, error=f"The stage '{missing[0]}' did not finish.") if missing else None


def _publish_if_good(run: Run, details: dict[str, Any], scheduled: bool) -> str | None:
    """Gives the gate's reason if it declines. The model then stays in the attempt's folder."""
    gate, name = run.recipe.gate, run.recipe.name
    snapshots = Snapshots(run.trained_by().folder)
    snapshots.prune(snapshots.read(details["steps"]), run.recipe.snapshots.keep)
    if gate is None and not scheduled:
        _publish(run, details)
        return None
    scores = {split: details.get(split) or {} for split in ("validation", "test")}
    model = (run.folder / "model").uri
    candidate = Latest(run_id=run.id, model=model, weights_sha256=details["weights_sha256"], scores=scores)
    with turn_to_publish(run.store, name):
        # Read even without a gate: a file there that is no pointer of ours must not be replaced.
        current = read_latest(run.store, name)
        if gate and (reason := objection(gate, candidate, current)):
            return reason
        _publish(run, details)
        move_latest(run.store, name, candidate)
    return None


def _publish(run: Run, details: dict[str, Any]) -> None:
    manifest = ModelManifest(
        step=details["model_step"], weights_sha256=details["weights_sha256"], files=details["model_files"]
    )
    staged, published = run.attempt_folder / "model", run.folder / "model"
    current = _current(published)
    if current != manifest:
        with tempfile.TemporaryDirectory(prefix="trainshed-model-") as scratch:
            copies = {file.name: (staged / file.name).local_copy(Path(scratch)) for file in manifest.files}
            for file in manifest.files:
                verify(Location(str(copies[file.name])), file)
            (published / MANIFEST).delete()
            for file in current.files if current else ():
                (published / file.name).delete()
            for name, copy in copies.items():
                (published / name).upload(copy)
        write_record(published / MANIFEST, manifest)
    staged.delete()


def _current(published: Location) -> ModelManifest | None:
    try:
        return read_record(published / MANIFEST, ModelManifest)
    except Damaged:
        return None


def _result(run: Run, details: dict[str, Any], failure: Outcome | None, seconds: dict[str, float]) -> Result:
    trained = run.trained_by()
    return Result(
        status="failed" if failure else "succeeded",
        exit_status=failure.exit_status if failure else 0,
        error=failure.error if failure else None,
        published=failure is None and not details["declined"],
        declined=details.get("declined"),
        steps=details.get("steps", max(Snapshots(run.folder).committed_steps(), default=0)),
        model_step=details.get("model_step"),
        stopped_early=details.get("stopped_early", False),
        workers=run.workers,
        restarts=run.restarts(),
        weights_sha256=details.get("weights_sha256"),
        samples_per_second=details.get("samples_per_second"),
        sync_every=details.get("sync_every"),
        validation=details.get("validation"),
        test=details.get("test"),
        data=DataUse(reused=details.get("reused"), prepared=details.get("prepared")),
        seconds={stage: round(value, 3) for stage, value in seconds.items()},
        time=time_use(trained.launch_times(), trained.recipe),
        trials=read_trials(run),
    )
