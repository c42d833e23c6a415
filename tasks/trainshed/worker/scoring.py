"""Scores a split on all workers, and adds their totals up on the first.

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


def evaluator_of(built: BuiltModel, batches: Batches, reporter: Reporter) -> Evaluator:
    splits = built.prepared.manifest.splits
    drawn = splits.get("test") or splits["validation"]
    return Evaluator(built.parts, built.prepared.schema, batches, reporter, math.ceil(drawn.rows / _PLOTTED_SAMPLES))


def score_split(
    job: Job, run: Run, evaluator: Evaluator, reporter: Reporter, split: str, most: int | None = None
) -> WorkerResult:
    totals = evaluator.totals(job.rank, len(job.peers), most)
    confusion = [(*pair, count) for pair, count in evaluator.confusion.items()]
    result = WorkerResult(confusion=confusion, true_and_predicted=evaluator.true_and_predicted)
    totals = [sum(each[1:], each[0]) for each in zip(*gathered(totals, job, run, split, reporter), strict=True)]
    if job.rank:
        return result
    scores = evaluator.scores(totals)
    if not math.isfinite(scores["loss"]):
        raise TrainshedError(f"the {split} loss of step {job.snapshot} is not finite. Lower train.learning_rate.")
    if split == "test" and (undefined := [name for name, score in scores.items() if not math.isfinite(score)]):
        raise InputError(f"The metric '{undefined[0]}' is not finite on the test data. Correct it, or remove it.")
    scores = {name: score for name, score in scores.items() if math.isfinite(score)}
    whole = {split: scores, "samples_read": evaluator.samples_read(totals), "charts": evaluator.charts(totals)}
    return result.model_copy(update=whole)


def from_the_first(arrays: list[Array], job: Job, run: Run, name: str, reporter: Reporter) -> list[Array]:
    """Returns the first worker's arrays on all of them."""
    if not job.rank:
        _leave(arrays, job, run, name)
        return arrays
    with reporter.during(Phase.WAITING):
        return _await_totals(run.test_totals / f"{name}-0.npz")


def _leave(arrays: list[Array], job: Job, run: Run, name: str) -> None:
    np.savez_compressed(buffer := io.BytesIO(), *arrays)
    Lease(run.folder, job.lease).check()
    (run.test_totals / f"{name}-{job.rank}.npz").write(buffer.getvalue())


def gathered(arrays: list[Array], job: Job, run: Run, name: str, reporter: Reporter) -> list[list[Array]]:
    """Returns every worker's arrays on the first. The others get only their own."""
    if job.rank:
        _leave(arrays, job, run, name)
        return [arrays]
    with reporter.during(Phase.WAITING):
        return [arrays, *(_await_totals(run.test_totals / f"{name}-{rank}.npz") for rank in range(1, len(job.peers)))]


def _await_totals(file: Location) -> list[Array]:
    # The launcher's watchdog ends the wait if that worker fails or stalls.
    while not file.is_file():
        time.sleep(_POLL_SECONDS)
    return list(np.load(io.BytesIO(file.read())).values())
