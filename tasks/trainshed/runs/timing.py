"""Where the workers' time went."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

from pydantic import model_validator

from trainshed.store.records import Record, Versioned

Activity = Literal["data_wait", "compute", "sync", "validation", "snapshots"]
ACTIVITIES: tuple[Activity, ...] = get_args(Activity)


class WorkerTime(Record):
    """One worker's seconds by activity, counted since its first step, which builds the graph."""

    rank: int
    steps: int
    seconds: dict[Activity, float]
    bytes_sent: int
    fetching: float = 0.0
    decoding: float = 0.0
    """These two are the parts of `data_wait` that went to waiting for shards, and to decoding images."""

    @staticmethod
    def sum_of(times: Sequence["WorkerTime"]) -> "WorkerTime":
        return WorkerTime(
            rank=times[0].rank,
            steps=sum(time.steps for time in times),
            seconds={activity: round(sum(time.seconds[activity] for time in times), 4) for activity in ACTIVITIES},
            bytes_sent=sum(time.bytes_sent for time in times),
            fetching=round(sum(time.fetching for time in times), 4),
            decoding=round(sum(time.decoding for time in times), 4),
        )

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
    """The workers' total times, with the bottleneck and advice on it. A run of a few seconds has neither."""

    workers: list[WorkerTime]
    payload: Payload
    bottleneck: Activity | None = None
    straggler: int | None = None
    summary: str = ""
    advice: str = ""


BUCKET_BYTES = 4 * 2**20
"""The bytes of gradients that gather before they are all-reduced. Each all-reduce has a fixed cost."""


def ring_bytes(dense: float, sparse: float, workers: int) -> float:
    """Returns the bytes that each worker sends in a ring all-reduce of dense tensors and all-gather of sparse rows."""
    return (workers - 1) * (2 * dense / workers + sparse)
