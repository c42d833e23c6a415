"""The train stage: trains from the newest verified snapshot up to the run's target step."""

import logging

from trainshed.config.recipe import Train
from trainshed.data.loader.epochs import in_steps
from trainshed.data.shards.prepared import Prepared
from trainshed.errors import Interrupted, TrainshedError
from trainshed.runs.metrics_log import read_metrics, scores_in
from trainshed.runs.scores import COUNT
from trainshed.runs.snapshots import Snapshot, Snapshots
from trainshed.runs.stage_results import PrepareResult, TrainResult
from trainshed.stages.context import StageContext
from trainshed.stages.plan import check_batch_size
from trainshed.store import Location

log = logging.getLogger(__name__)


def _finished(snapshot: Snapshot, settings: Train) -> bool:
    return snapshot.step >= settings.last_step or snapshot.early_stopping.exhausts(settings.patience)


def train(context: StageContext) -> TrainResult:
    run, snapshots = context.run, Snapshots(context.run.folder)
    manifest = Prepared.open(Location(run.result_of(PrepareResult).prepared)).manifest
    settings = in_steps(run.recipe, manifest).train
    # The default model's is known only now.
    check_batch_size(settings, run.workers)

    final = snapshots.newest_verified()
    if final is not None and _finished(final, settings):
        log.info("Training already stands at step %d.", final.step)
    else:
        log.info(
            "Training from step %d to %d on %d workers", final.step if final else 0, settings.last_step, run.workers
        )
        try:
            context.run_workers("train", final.step if final else None, snapshots.newest_step)
        finally:
            context.delete_worker_list()
        final = snapshots.newest_verified()
        if final is None:
            raise TrainshedError(f"The final snapshot in {run.folder} is damaged. Check the store, and run again.")
        if not _finished(final, settings):
            raise Interrupted(f"The run was stopped and saved at step {final.step}. Go on with --run-id {run.id}")
    best = final.early_stopping.best_step if settings.patience else None
    model_step = best if best is not None and best != final.step and snapshots.verified(best) else final.step
    scored = [line for line in read_metrics(run.folder, "validation") if line["step"] == model_step]
    return TrainResult(
        steps=final.step,
        model_step=model_step,
        validation={COUNT: scored[-1][COUNT]} | scores_in(scored[-1]) if scored else None,
        sync_every=final.sync_every,
        stopped_early=final.step < settings.last_step,
        samples_per_second=final.samples_per_second,
    )
