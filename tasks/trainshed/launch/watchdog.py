"""Decides from the workers' events whether a launch has failed, and which rank is to blame.

TensorFlow waits for ever for a worker that never starts or is stuck in Python, so the deadlines are kept here.
"""

from collections import deque
from dataclasses import dataclass, field

from trainshed.config.recipe import Recovery
from trainshed.launch.protocol import Beat, Done, Event, Exited, Failed, Hello, Line, Phase, WorkerResult
from trainshed.system.processes import describe_exit

_LONGEST_SILENCE = 45.0
# One batch of validation may include tracing, and one upload may be gigabytes.
PATIENCE = {Phase.SCORING: 10, Phase.SAVING: 30}
# How long a "peer" failure is held back, so that the failure that caused it can be reported first.
_PEER_FAILURE_SECONDS = 3.0
_BLAME_ORDER = ("lease", "input", "fatal", "transient", "peer")


def silence_seconds(recovery: Recovery) -> float:
    return min(recovery.stall_seconds, _LONGEST_SILENCE)


@dataclass
class _Worker:
    hello: Hello | None = None
    beat: Beat = field(default_factory=lambda: Beat(phase=Phase.LOADING))
    heard: float = 0.0
    result: WorkerResult | None = None
    failed: bool = False
    last_lines: deque[str] = field(default_factory=lambda: deque(maxlen=15))


class Watchdog:
    """Tracks the workers' events and deadlines. It reads no clock: callers pass `now`, in seconds."""

    def __init__(self, workers: int, recovery: Recovery, now: float) -> None:
        self._workers = [_Worker() for _ in range(workers)]
        self._recovery = recovery
        self._launched = self._progressed = now
        self._failures: list[tuple[float, Failed]] = []

    @property
    def hellos(self) -> list[Hello]:
        return [worker.hello for worker in self._workers if worker.hello]

    @property
    def results(self) -> list[WorkerResult] | None:
        results = [worker.result for worker in self._workers if worker.result is not None]
        return results if len(results) == len(self._workers) else None

    @property
    def has_begun(self) -> bool:
        """Whether any work exists that stopping could lose."""
        return any(worker.beat.started for worker in self._workers)

    def note(self, rank: int, event: Event, now: float) -> None:
        worker = self._workers[rank]
        if isinstance(event, Hello):
            worker.hello, worker.heard = event, now
        elif isinstance(event, Beat):
            if event != worker.beat:
                self._progressed = now
            worker.beat, worker.heard = event, now
        elif isinstance(event, Line):
            worker.last_lines.append(event.text)
        elif isinstance(event, Done):
            worker.result, self._progressed = event.result, now
        elif isinstance(event, Failed | Exited) and not worker.failed and worker.result is None:
            worker.failed = True
            self._failures.append((now, self._failure(rank, event)))

    def _failure(self, rank: int, event: Failed | Exited) -> Failed:
        if isinstance(event, Failed):
            self_explanatory = event.cause in ("input", "lease")
            return (
                event if self_explanatory else Failed(cause=event.cause, message=f"{self._name(rank)}: {event.message}")
            )
        if event.status is None:
            return Failed(cause="transient", message=f"{self._name(rank)} was lost with its Spark task or executor.")
        output = "\n".join(self._workers[rank].last_lines)
        # TensorFlow may abort a process because its peer has gone.
        caused_by_peer = event.status == -6 and "coordination" in output.lower()
        shown = f" Its last output:\n{output}" if output and event.status != -9 else ""
        message = f"{self._name(rank)} {describe_exit(event.status)}.{shown}"
        return Failed(cause="peer" if caused_by_peer else "transient", message=message)

    def verdict(self, now: float) -> Failed | None:
        if self._failures:
            _, failure = min(self._failures, key=lambda item: (_BLAME_ORDER.index(item[1].cause), item[0]))
            return None if failure.cause == "peer" and now < self._failures[0][0] + _PEER_FAILURE_SECONDS else failure
        problem = self._silence(now) or (self._late_start(now) if self._starting else self._stall(now))
        return Failed(cause="transient", message=problem) if problem else None

    @property
    def _busy(self) -> dict[int, _Worker]:
        return {rank: worker for rank, worker in enumerate(self._workers) if worker.result is None}

    @property
    def _starting(self) -> bool:
        return not all(worker.beat.started for worker in self._busy.values())

    def _name(self, rank: int) -> str:
        hello = self._workers[rank].hello
        return f"Worker rank {rank}" + (f" (process {hello.pid} on {hello.host})" if hello else "")

    def _silence(self, now: float) -> str | None:
        limit = silence_seconds(self._recovery)
        for rank, worker in self._busy.items():
            # Loading TensorFlow and joining block the heartbeats, so only the start-up deadline covers those.
            if worker.beat.phase not in (Phase.LOADING, Phase.JOINING) and now - worker.heard > limit:
                return f"{self._name(rank)} has sent no heartbeat for {limit:g} s: it is stopped, frozen or cut off."
        return None

    def _late_start(self, now: float) -> str | None:
        limit = self._recovery.startup_seconds
        absent = [str(rank) for rank, worker in self._busy.items() if worker.hello is None]
        if now - (self._launched if absent else self._progressed) <= limit:
            return None
        culprit = f"Spark never started worker rank {', '.join(absent)}." if absent else self._culprit()
        return (
            f"The workers did not start within {limit:g} s of their last progress (recovery.startup_seconds). {culprit}"
        )

    def _stall(self, now: float) -> str | None:
        patience = max((PATIENCE.get(worker.beat.phase, 1) for worker in self._busy.values()), default=1)
        limit = self._recovery.stall_seconds * patience
        if now - self._progressed <= limit:
            return None
        return f"No worker has made progress for {limit:g} s (see recovery.stall_seconds). {self._culprit()}"

    def _culprit(self) -> str:
        def waits(beat: Beat) -> bool:
            return beat.phase in (Phase.JOINING, Phase.WAITING) or (
                beat.phase == Phase.TRAINING and beat.marker % 2 == 1
            )

        working = {rank: worker.beat for rank, worker in self._busy.items() if not waits(worker.beat)}
        if not working:
            names = ", ".join(self._name(rank).removeprefix("Worker ") for rank in self._busy)
            return f"All wait for each other, so the network between them is the likely cause: {names}."
        # A worker inside a step may be waiting in a layer's own collective, so those outside one come first.
        rank = min(working, key=lambda rank: (working[rank].phase == Phase.TRAINING, working[rank].marker))
        beat = working[rank]
        return f"{self._name(rank)} is stuck {beat.phase.value}" + (
            f" after step {beat.marker // 2}." if beat.marker else "."
        )
