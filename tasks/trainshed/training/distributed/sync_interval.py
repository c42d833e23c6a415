"""Chooses `sync.every` by timing some steps and rounds, which are then undone."""

import logging
import time
from collections.abc import Callable, Sequence

import numpy as np

from trainshed.runs.forecast import interval_for
from trainshed.training.distributed.collectives import Collectives
from trainshed.training.inspection import restoring
from trainshed.training.interfaces import Variable

_STEPS = 5
_ROUNDS = 3

log = logging.getLogger(__name__)


def median_seconds(action: Callable[[], object], repeats: int = _STEPS) -> float:
    """Returns the median time of `action`. The first call builds a graph, and is left out."""
    action()
    times = []
    for _ in range(repeats):
        began = time.monotonic()
        action()
        times.append(time.monotonic() - began)
    return float(np.median(times))


def measured_interval(
    collectives: Collectives,
    mode: str,
    variables: Sequence[Variable],
    step: Callable[[], object],
    end_round: Callable[[], object],
) -> int:
    with restoring(variables):
        own = np.array([median_seconds(step), median_seconds(end_round, _ROUNDS)])
    step_seconds, round_seconds = collectives.all_reduce_now([own])[0] / collectives.size
    every = interval_for(step_seconds, round_seconds, mode)
    if collectives.is_chief:
        log.info("A step takes %.3g s and a round %.3g s, so sync.every is %d.", step_seconds, round_seconds, every)
    return every
