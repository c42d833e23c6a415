"""Measures where a worker's time goes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trainshed.data.loader.shard_cache import ShardCache
from trainshed.runs.timing import ACTIVITIES, Activity, Interval, Payload, Timeline
from trainshed.training.images.batches import DECODING

TIMINGS = (*ACTIVITIES, "bytes_sent")
_MOST_INTERVALS = 512
_CAUSES = {"fetching": ShardCache.waiting, "decoding": DECODING}


class StepTimer:
    """Adds up a worker's seconds by activity. Time that is not booked to another activity counts as compute."""

    def __init__(self, bytes_sent: Callable[[], float]) -> None:
        self._bytes_sent, self._bytes_before = bytes_sent, 0.0
        self._totals = dict.fromkeys(ACTIVITIES, 0.0)
        self._booked = dict.fromkeys(ACTIVITIES, 0.0)
        self._intervals: list[tuple[float, list[float]]] = []
        self._shortest_interval = 0.0
        self._began: float | None = None
        self._steps = 0
        self._causes = dict.fromkeys(_CAUSES, 0.0)

    def book(self, activity: Activity, seconds: float) -> None:
        self._booked[activity] += seconds

    @contextmanager
    def timing(self, activity: Activity) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.book(activity, time.monotonic() - began)

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        """Times a wait for the reader's thread, and notes what that was doing meanwhile."""
        before = {cause: clock.seconds for cause, clock in _CAUSES.items()}
        with self.timing("data_wait"):
            yield
        if self._began is not None:
            for cause, clock in _CAUSES.items():
                self._causes[cause] += clock.seconds - before[cause]

    def end_interval(self, steps: int) -> None:
        """Ends an interval of `steps` steps. The first one builds the graph, so it only starts the clock."""
        began, self._began = self._began, time.monotonic()
        booked, self._booked = self._booked, dict.fromkeys(ACTIVITIES, 0.0)
        if began is None:
            self._bytes_before = self._bytes_sent()
            return
        booked["compute"] = max(0.0, self._began - began - sum(booked.values()))
        self._totals = {activity: self._totals[activity] + booked[activity] for activity in ACTIVITIES}
        self._steps += steps
        self._keep(time.time() - (self._began - began), list(booked.values()))
        if len(self._intervals) > _MOST_INTERVALS:
            # A long run gets coarser intervals, not more of them.
            intervals, self._intervals = self._intervals, []
            self._shortest_interval = 2 * sum(self._totals.values()) / _MOST_INTERVALS
            for interval in intervals:
                self._keep(*interval)

    def _keep(self, start: float, seconds: list[float]) -> None:
        if self._intervals and sum(self._intervals[-1][1]) < self._shortest_interval:
            start, earlier = self._intervals.pop()
            seconds = [first + second for first, second in zip(earlier, seconds, strict=True)]
        self._intervals.append((start, seconds))

    @property
    def timings(self) -> list[float]:
        """The totals so far, in the order of `TIMINGS`."""
        return [*self._totals.values(), self._bytes_sent() - self._bytes_before]

    def timeline(self, rank: int, payload: Payload) -> Timeline:
        return Timeline(
            rank=rank,
            steps=self._steps,
            seconds=self._totals,
            bytes_sent=round(self.timings[-1]),
            intervals=[
                Interval(start=start, seconds=tuple(round(part, 6) for part in seconds))
                for start, seconds in self._intervals
            ],
            payload=payload,
            **self._causes,
        )
