"""The train stage of a sweep: runs its trials side by side, stops weak ones, and picks the best."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from statistics import median
from typing import Any

from trainshed.config.metric_names import Mode
from trainshed.config.sweep import Sweep
from trainshed.data.loader.epochs import last_step
from trainshed.errors import Interrupted, StoreError, TrainshedError, error_for
from trainshed.runs.metrics_log import read_metrics, scores_in
from trainshed.runs.result import TRIAL_TABLE, Trial, Trials
from trainshed.runs.run import Outcome, Run
from trainshed.runs.scores import is_better, score_of
from trainshed.runs.stage_results import PrepareResult, TrainResult
from trainshed.stages.context import StageContext
from trainshed.stages.train import train
from trainshed.store.lease import hold_lease
from trainshed.store.records import write_record

_POLL_SECONDS = 2.0
_FEWEST_RIVALS = 2

Curve = Mapping[int, float]
"""Validation scores by step."""

log = logging.getLogger(__name__)


def is_weak(curve: Curve, rivals: Sequence[Curve], settings: Sweep, mode: Mode) -> bool:
    """Returns whether the median stopping rule stops a trial.

    It does if the trial's best score so far is worse than the median of the others' best by the same step.
    """
    step = max(curve, default=0)
    if settings.stop_weak_after is None or step < settings.stop_weak_after:
        return False

    def best(scores: Curve) -> float:
        so_far = (score for at, score in scores.items() if at <= step)
        return reduce(lambda first, second: second if is_better(mode, second, first) else first, so_far)

    others = [best(rival) for rival in rivals if rival and min(rival) <= step <= max(rival)]
    return len(others) >= _FEWEST_RIVALS and is_better(mode, median(others), best(curve))


def sweep(context: StageContext) -> TrainResult:
    run, settings = context.run, context.run.recipe.sweep
    assert settings is not None
    keys = settings.settings(run.recipe.seed)
    trials = [
        replace(context, run=Run.open(run.trial_folder(number)), stop=threading.Event())
        for number in range(1, len(keys) + 1)
    ]
    at_once = run.workers // settings.workers
    log.info("Sweeping %d trials, %d at a time", len(trials), at_once)
    with ThreadPoolExecutor(at_once, "trial") as pool:
        running = [pool.submit(_run_trial, context, trial) for trial in trials]
        while wait(running, _POLL_SECONDS).not_done:
            _stop_some(context, settings, trials, [future.running() for future in running])
    outcomes = [future.result() for future in running]
    if context.stop.is_set():
        raise Interrupted(f"The sweep was stopped, and its trials saved. Go on with --run-id {run.id}")
    rows = [_row(n, *row) for n, row in enumerate(zip(keys, trials, outcomes, strict=True), start=1)]
    best = _best(rows, settings.metric, trials[0].run.recipe.train.mode_of(settings.metric))
    rows = [row.model_copy(update={"status": "best"}) if row is best else row for row in rows]
    write_record(run.attempt_folder / TRIAL_TABLE, Trials(trials=rows))
    if best is None:
        status = min(outcome.exit_status or 1 for outcome in outcomes)
        raise error_for(status, f"No trial of the sweep finished. Trial 1: {outcomes[0].error}")
    return trials[best.number - 1].run.result_of(TrainResult).model_copy(update={"best_trial": best.number})


def _run_trial(sweeping: StageContext, trial: StageContext) -> Outcome:
    run, began = trial.run, time.time()
    # A restarted driver keeps finished and stopped trials. It retries failed ones, which the lost cluster may explain.
    if (earlier := run.outcome("train")) and not earlier.exit_status:
        return earlier
    if sweeping.stop.is_set():
        return Outcome(exit_status=1)
    with hold_lease(run.folder) as lease:
        run.record("prepare", Outcome.of(sweeping.run.result_of(PrepareResult)))
        try:
            outcome = Outcome.of(train(replace(trial, lease=lease)))
        except TrainshedError as error:
            weak = isinstance(error, Interrupted) and trial.stop.is_set() and not sweeping.stop.is_set()
            outcome = Outcome(exit_status=0 if weak else error.exit_status, error=None if weak else str(error))
            if not weak:
                log.warning("Trial %d failed, and the others go on. %s", int(run.id), error)
        run.record("train", outcome.model_copy(update={"began": began, "seconds": time.time() - began}))
    return outcome


def _stop_some(context: StageContext, settings: Sweep, trials: Sequence[StageContext], running: Sequence[bool]) -> None:
    if context.stop.is_set():
        for trial in trials:
            trial.stop.set()
    elif settings.stop_weak_after:
        with suppress(StoreError):
            curves = [_curve(trial.run, settings.metric) for trial in trials]
            for index, trial in enumerate(trials):
                unfinished = running[index] and max(curves[index], default=0) < (last_step(trial.run) or 0)
                mode = trial.run.recipe.train.mode_of(settings.metric)
                rivals = curves[:index] + curves[index + 1 :]
                if unfinished and not trial.stop.is_set() and is_weak(curves[index], rivals, settings, mode):
                    log.info("Stopping trial %d, which lags behind the others.", index + 1)
                    trial.stop.set()


def _curve(trial: Run, metric: str) -> Curve:
    return {line["step"]: line[metric] for line in read_metrics(trial.folder, "validation") if metric in line}


def _row(number: int, keys: dict[str, Any], trial: StageContext, outcome: Outcome) -> Trial:
    if trained := outcome.result(TrainResult):
        scores = scores_in(trained.validation or {})
        return Trial(number=number, settings=keys, status="finished", steps=trained.steps, validation=scores)
    lines = read_metrics(trial.run.folder)
    scored = [scores_in(line) for line in lines if line["split"] == "validation"]
    return Trial(
        number=number,
        settings=keys,
        status="failed" if outcome.exit_status else "stopped",
        steps=lines[-1]["step"] if lines else 0,
        validation=scored[-1] if scored else None,
        error=outcome.error,
    )


def _best(rows: Sequence[Trial], metric: str, mode: Mode) -> Trial | None:
    def score(row: Trial) -> float:
        return score_of(row.validation or {}, metric, "sweep.metric")

    best = None
    for row in rows:
        if row.status == "finished" and (best is None or is_better(mode, score(row), score(best))):
            best = row
    return best
