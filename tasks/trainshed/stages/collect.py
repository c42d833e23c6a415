"""The collect stage, which needs no cluster: publishes the model, prunes snapshots and writes the result."""

import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from trainshed.data.distributions import DISTRIBUTIONS
from trainshed.data.shards.prepared import DATA_PROFILE
from trainshed.errors import InputError, LeaseError, TrainshedError
from trainshed.report.page import report_page
from trainshed.report.trace import trace_of
from trainshed.runs.attempts import undo_attempt
from trainshed.runs.baseline import no_better_than, trivial_scores
from trainshed.runs.promotion import gate_failure, is_other_model, move_latest, publishing_lease, read_latest
from trainshed.runs.result import REPORT, RESULT, TRACE, DataUse, ModelManifest, Result, read_trials, succeeded_result
from trainshed.runs.run import CLUSTER_STAGES, Outcome, Run
from trainshed.runs.snapshots import Snapshots
from trainshed.runs.stage_results import EvaluateResult, PrepareResult, TrainResult
from trainshed.runs.timing import time_use
from trainshed.runs.versions import keep_version, model_manifest, pointer_to
from trainshed.stages.mlflow import log_to_mlflow
from trainshed.store import Location
from trainshed.store.lease import Lease, held_or_new
from trainshed.store.records import MANIFEST, Damaged, read_record, verify, write_record

_BY_STORED_SCORE = "compared-with-stored-score"

log = logging.getLogger(__name__)


def collect(run: Run, lease: Lease | None = None, scheduled: bool = False) -> Result:
    """Publishes the model if the run succeeded and passes its gate, and writes and returns the result.

    A failed run gets its result too, and raises nothing. A `scheduled` run moves `latest` even without a gate.
    """
    with held_or_new(run.folder, lease) as held:
        began = time.monotonic()
        held.check()
        if Run.open(run.folder).attempt.number != run.attempt.number:
            raise LeaseError(f"A newer attempt at {run.folder} has begun, so this one leaves the result to it.")
        outcomes = {stage: outcome for stage in CLUSTER_STAGES if (outcome := run.outcome(stage))}
        failure, declined = _first_failure(run, outcomes), None
        seconds = {stage: outcome.seconds for stage, outcome in outcomes.items()}
        if failure is None:
            try:
                declined = _publish_if_good(run, scheduled, seconds)
            except TrainshedError as error:
                status = error.exit_status if isinstance(error, InputError) else 1
                failure = Outcome(exit_status=status, error=f"The model could not be published: {error}")
        result = _result(run, failure, declined, seconds | {"collect": time.monotonic() - began})
        held.check()
        (run.folder / "workers.json").delete()
        run.delete_scratch()
        if result.exit_status == InputError.exit_status and undo_attempt(run):
            write_record(run.attempt_folder / RESULT, result)
            return result
        _write_reports(run, result)
        for folder in (run.attempt_folder, run.folder):
            write_record(folder / RESULT, result)
        return result


def _write_reports(run: Run, result: Result) -> None:
    """Writes the trace, the report and the MLflow run. A failure only warns: none is worth losing the result for."""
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


def _first_failure(run: Run, outcomes: dict[str, Outcome]) -> Outcome | None:
    for outcome in outcomes.values():
        if outcome.exit_status:
            return outcome
    missing = [stage for stage in CLUSTER_STAGES if stage not in outcomes]
    if not missing:
        return None
    error = f"The run was stopped before the stage '{missing[0]}' had finished. Go on with --run-id {run.id}"
    return Outcome(exit_status=1, error=error)


def _publish_if_good(run: Run, scheduled: bool, seconds: dict[str, float]) -> str | None:
    """Publishes the model, or returns the gate's reason to decline it. It then stays in the attempt's folder."""
    gate, name = run.recipe.gate, run.recipe.name
    trained, evaluated = run.result_of(TrainResult), run.result_of(EvaluateResult)
    manifest = model_manifest(run)
    if not run.recipe.train.script:
        snapshots = Snapshots(run.trained_by().folder)
        snapshots.prune(snapshots.read(trained.steps), run.recipe.snapshots.keep)
    if gate is None and not scheduled:
        _publish(run, manifest)
        return None
    candidate = pointer_to(run)
    if gate and gate.beat_baseline:
        if gate.split not in evaluated.baselines:
            return f"It has no {gate.split} score that the baseline has too. Report its accuracy or mean error."
        if reason := no_better_than(evaluated.baselines[gate.split], candidate.scores[gate.split], gate.split):
            return reason
    with publishing_lease(run.store, name) as turn:
        # Read even without a gate: a file there that is no pointer of ours must not be replaced.
        current = read_latest(run.store, name)
        if gate:
            mode = gate.mode or run.trained_by().recipe.train.mode_of(gate.metric)
            if gate.beat_latest and not evaluated.comparison and is_other_model(candidate, current):
                (run.attempt_folder / _BY_STORED_SCORE).write(b"")
            if reason := gate_failure(gate, mode, candidate, current, evaluated.comparison):
                return reason
        _publish(run, manifest)
        _make_latest(run, _result(run, None, None, seconds), turn)
    return None


def _make_latest(run: Run, result: Result, turn: Lease) -> None:
    keep_version(run, result, [DATA_PROFILE, DISTRIBUTIONS])
    # Copying takes time, in which another run may have been given the turn.
    turn.check()
    move_latest(run.store, run.recipe.name, pointer_to(run))


def promote(run: Run) -> None:
    """Makes a run's model, or a version's, its recipe's latest, whatever a gate has said of it."""
    result = succeeded_result(run)
    with publishing_lease(run.store, run.recipe.name) as turn:
        _make_latest(run, result, turn)


def _publish(run: Run, manifest: ModelManifest) -> None:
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


def _result(run: Run, failure: Outcome | None, declined: str | None, seconds: dict[str, float]) -> Result:
    prepared, trained = run.find_result(PrepareResult), run.find_result(TrainResult)
    evaluated, trainer = run.find_result(EvaluateResult), run.trained_by()
    # A script's snapshots are numbered by their order, not by a step.
    saved = [] if run.recipe.train.script else Snapshots(run.folder).committed_steps()
    split = "test" if evaluated and evaluated.test else "validation"
    baseline = evaluated.baselines.get(split) if evaluated else None
    warnings = list(prepared.warnings) if prepared else []
    if baseline and evaluated and trained:
        warnings += filter(None, [no_better_than(baseline, evaluated.test or trained.validation or {}, split)])
    if (run.attempt_folder / _BY_STORED_SCORE).is_file():
        warnings.append(
            "The latest model could not be scored again, so the gate took the score it had on its own data."
        )
    comparison = evaluated.comparison if evaluated else None
    return Result(
        status="failed" if failure else "succeeded",
        exit_status=failure.exit_status if failure else 0,
        error=failure.error if failure else None,
        published=failure is None and not declined,
        declined=declined,
        steps=trained.steps if trained else max(saved, default=0),
        model_step=trained.model_step if trained else None,
        stopped_early=trained.stopped_early if trained else False,
        workers=run.workers,
        restarts=run.restarts(),
        weights_sha256=evaluated.weights_sha256 if evaluated else None,
        samples_per_second=trained.samples_per_second if trained else None,
        sync_every=trained.sync_every if trained else None,
        validation=trained.validation if trained else None,
        test=evaluated.test if evaluated else None,
        baseline=trivial_scores(baseline) if baseline else None,
        latest=comparison.theirs if comparison else None,
        drifted=[column.name for column in evaluated.drift if column.drifted] if evaluated else [],
        warnings=warnings,
        data=DataUse(reused=prepared.reused, prepared=prepared.prepared or None) if prepared else DataUse(),
        seconds={stage: round(value, 3) for stage, value in seconds.items()},
        time=time_use(trainer.launch_times(), trainer.recipe),
        trials=read_trials(run),
    )
