"""Scores a split block by block on all workers, and gives the first the jackknife's replicates."""

import math
from collections.abc import Sequence

import numpy as np

from trainshed.data.shards.schema import BLOCKS
from trainshed.launch.heartbeat import Reporter
from trainshed.launch.protocol import Job
from trainshed.runs.run import Run
from trainshed.runs.scores import COUNT
from trainshed.runs.uncertainty import Replicates
from trainshed.training.evaluator import Evaluator
from trainshed.training.interfaces import Array
from trainshed.worker.scoring import gathered


def replicates_of(evaluator: Evaluator, job: Job, run: Run, name: str, reporter: Reporter) -> Replicates:
    """The evaluator's batches must be opened `by_block`. The other workers get nothing."""
    own: list[Array] = []
    for block in range(job.rank, BLOCKS, len(job.peers)):
        totals = evaluator.totals(block, BLOCKS)
        # A histogram of a few rows is nearly all zeros.
        flat = np.concatenate([np.ravel(each) for each in totals])
        own += [np.array(block), places := np.flatnonzero(flat), flat[places]]
    arrays = [array for some in gathered(own, job, run, name, reporter) for array in some]
    if job.rank:
        return {}
    blocks = sorted(zip(map(int, arrays[::3]), arrays[1::3], arrays[2::3], strict=True), key=lambda each: each[0])
    return _jackknife(evaluator, totals, [(places, values) for _, places, values in blocks if len(places)])


def _jackknife(evaluator: Evaluator, like: Sequence[Array], blocks: Sequence[tuple[Array, Array]]) -> Replicates:
    ends = np.cumsum([np.size(each) for each in like])
    whole = np.zeros(ends[-1])
    for places, values in blocks:
        whole[places] += values

    def scores(places: Array, values: Array) -> dict[str, float]:
        (rest := whole.copy())[places] -= values
        totals = [some.reshape(np.shape(each)) for some, each in zip(np.split(rest, ends), like, strict=False)]
        return evaluator.scores(totals, must_have_all=False) if evaluator.count(totals) > 0 else {COUNT: 0}

    found = [scores(np.zeros(0, int), np.zeros(0)), *(scores(*block) for block in blocks)]
    return {name: [v if math.isfinite(v := each.get(name, math.nan)) else None for each in found] for name in found[0]}
