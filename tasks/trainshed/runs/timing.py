"""Where the workers' time went, and what to do about it."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import Any, Literal, get_args

from pydantic import model_validator

from trainshed.config.recipe import Recipe
from trainshed.store.records import Record, Versioned

Activity = Literal["data_wait", "compute", "sync", "validation", "snapshots"]
ACTIVITIES: tuple[Activity, ...] = get_args(Activity)

# Shares of the training time below which a cause is not worth naming.
_STRAGGLING = 0.1
_NOTABLE: dict[Activity, float] = {"data_wait": 0.1, "sync": 0.25, "validation": 0.25, "snapshots": 0.1}


class WorkerTime(Record):
    """One worker's seconds by activity, counted since its first step, which builds the graph."""

    rank: int
    steps: int
    seconds: dict[Activity, float]
    bytes_sent: int

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


class Interval(Record):
    """A span of one worker's steps, with the seconds spent on each activity."""

    start: float
    """Seconds since 1970, by the worker's clock."""
    seconds: tuple[float, ...]
    """The seconds of each activity, in the order of ACTIVITIES."""


class Payload(Record):
    """The bytes that one worker contributes to an all-reduce."""

    weights: int = 0
    dense_gradients: int = 0
    sparse_gradients: int = 0


class Timeline(WorkerTime):
    """One worker's time in one launch, interval by interval."""

    intervals: list[Interval]
    payload: Payload

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        """Renames the key `laps`, which a `LaunchTime` of format 1 has."""
        return stored | {"intervals": stored["laps"]} if isinstance(stored, dict) and "laps" in stored else stored


class LaunchTime(Versioned):
    """The timelines of all workers in one launch."""

    format: int = 2
    workers: list[Timeline]


class TimeUse(Record):
    """The workers' total times, with the bottleneck and advice on it."""

    workers: list[WorkerTime]
    payload: Payload
    bottleneck: Activity
    straggler: int | None
    summary: str
    advice: str


BUCKET_BYTES = 4 * 2**20
"""The bytes of gradients that gather before they are all-reduced. Each all-reduce has a fixed cost."""


def ring_bytes(dense: float, sparse: float, workers: int) -> float:
    """Returns the bytes that each worker sends in a ring all-reduce of dense tensors and all-gather of sparse rows."""
    return (workers - 1) * (2 * dense / workers + sparse)


def time_use(launches: Sequence[LaunchTime], recipe: Recipe) -> TimeUse | None:
    timelines = [timeline for launch in launches for timeline in launch.workers if timeline.steps]
    if not timelines:
        return None
    workers = [
        _added([timeline for timeline in timelines if timeline.rank == rank])
        for rank in sorted({timeline.rank for timeline in timelines})
    ]
    bottleneck, straggler, summary = _diagnosis(workers)
    return TimeUse(
        workers=workers,
        payload=timelines[-1].payload,
        bottleneck=bottleneck,
        straggler=straggler,
        summary=summary,
        advice=_advice(bottleneck, straggler, recipe),
    )


def _added(times: Sequence[WorkerTime]) -> WorkerTime:
    return WorkerTime(
        rank=times[0].rank,
        steps=sum(time.steps for time in times),
        seconds={activity: round(sum(time.seconds[activity] for time in times), 4) for activity in ACTIVITIES},
        bytes_sent=sum(time.bytes_sent for time in times),
    )


def _diagnosis(workers: Sequence[WorkerTime]) -> tuple[Activity, int | None, str]:
    total = fmean(worker.total for worker in workers)
    # Waiting for a straggler counts as the others' synchronisation, so it is looked for first.
    slowest = max(workers, key=lambda worker: worker.seconds["data_wait"] + worker.seconds["compute"])
    if others := [worker for worker in workers if worker is not slowest]:
        own_work: tuple[Activity, ...] = ("data_wait", "compute")
        excess = {a: (slowest.seconds[a] - median(other.seconds[a] for other in others)) / total for a in own_work}
        if (delay := sum(excess.values())) > _STRAGGLING:
            cause = max(excess, key=excess.__getitem__)
            fault = "reads its data" if cause == "data_wait" else "computes"
            summary = f"Worker {slowest.rank} is a straggler: it {fault} slowly, and the others wait for it"
            return cause, slowest.rank, f"{summary} {delay:.0%} of the time."
    shares = {activity: fmean(worker.seconds[activity] for worker in workers) / total for activity in ACTIVITIES}
    notable = [activity for activity, least in _NOTABLE.items() if shares[activity] > least]
    cause = max(notable, key=shares.__getitem__, default="compute")
    name = {"data_wait": "reading data", "sync": "synchronisation", "snapshots": "taking snapshots"}.get(cause, cause)
    return cause, None, f"The bottleneck is {name}, with {shares[cause]:.0%} of the time, and no worker lags behind."


def _advice(bottleneck: Activity, straggler: int | None, recipe: Recipe) -> str:
    if bottleneck == "data_wait":
        return "Keep the shards on the nodes, with larger disks and no data.cache_gib, and the store in their Region."
    if straggler is not None:
        return "See what else runs on that node, and choose a train.batch_size that the workers share evenly."
    if bottleneck == "sync" and recipe.sync.mode == "allreduce":
        return "Set sync.mode to average with sync.every auto, or raise train.accumulate."
    return {
        "sync": "Raise sync.every" + ("." if recipe.sync.compression else ", or set sync.compression to float16."),
        "validation": "Raise train.validate_every, or set train.validation_batches.",
        "snapshots": "Raise snapshots.every_steps or snapshots.every_minutes.",
        "compute": "More workers with a larger train.batch_size would be faster; on GPUs, try train.precision.",
    }[bottleneck]
