"""Scores the test split on all workers, and adds their totals up on the first.

They meet through the store. A process that has joined TensorFlow's collectives names devices after its cluster, and
this one goes on to export the model.
"""

import io
import math
import time

import numpy as np

from trainshed.data.loader.batches import Batches
from trainshed.errors import InputError, TrainshedError
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Job, Phase, WorkerResult
from trainshed.runs.run import Run
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.training.build import BuiltModel
from trainshed.training.evaluator import Evaluator
from trainshed.training.interfaces import Array

_PLOTTED_SAMPLES = 500
_POLL_SECONDS = 0.2


def score_test_split(job: Job, run: Run, built: BuiltModel, batches: Batches, reporter: Reporter) -> WorkerResult:
    manifest, workers = built.prepared.manifest, len(job.peers)
    evaluator = Evaluator(
        built.parts,
        built.prepared.schema,
        batches,
        reporter,
        math.ceil(manifest.splits["test"].rows / _PLOTTED_SAMPLES),
    )
    totals = evaluator.totals(job.rank, workers)
    confusion = [(*pair, count) for pair, count in evaluator.confusion.items()]
    result = WorkerResult(confusion=confusion, true_and_predicted=evaluator.true_and_predicted)
    totals = added_up(totals, job, run, "test", reporter)
    if job.rank:
        return result
    scores = evaluator.scores(totals)
    if not math.isfinite(scores["loss"]):
        raise TrainshedError(f"the test loss of step {job.snapshot} is not finite. Lower train.learning_rate.")
    if undefined := [name for name, score in scores.items() if not math.isfinite(score)]:
        raise InputError(f"The metric '{undefined[0]}' is not finite on the test data. Correct it, or remove it.")
    whole = {"test": scores, "samples_read": evaluator.samples_read(totals), "charts": evaluator.charts(totals)}
    return result.model_copy(update=whole)


def added_up(totals: list[Array], job: Job, run: Run, name: str, reporter: Reporter) -> list[Array]:
    """Returns the sum of all workers' totals on the first. The others get their own back."""
    if job.rank:
        np.savez_compressed(buffer := io.BytesIO(), *totals)
        Lease(run.folder, job.lease).check()
        (run.test_totals / f"{name}-{job.rank}.npz").write(buffer.getvalue())
        return totals
    for rank in range(1, len(job.peers)):
        with reporter.during(Phase.WAITING):
            theirs = _await_totals(run.test_totals / f"{name}-{rank}.npz")
        totals = [total + part for total, part in zip(totals, theirs, strict=True)]
    return totals


def _await_totals(file: Location) -> list[Array]:
    # The launcher's watchdog ends the wait if that worker fails or stalls.
    while not file.is_file():
        time.sleep(_POLL_SECONDS)
    return list(np.load(io.BytesIO(file.read())).values())
