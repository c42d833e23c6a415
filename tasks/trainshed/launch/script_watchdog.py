"""The watchdog for `train.script`, whose steps cannot be counted.

A script shows progress by its output and its files. When one rank hangs, the others wait for it and fall silent too, so
the culprit is found afterwards, from where each one stood.
"""

from trainshed.config.recipe import Recovery
from trainshed.launch.protocol import Done, Event, Exited, Failed, Phase, Stood
from trainshed.launch.watchdog import PATIENCE, Watchdog, silence_seconds

# Enough for a script to finish its checkpoint when it is stopped, whatever recovery.stall_seconds is.
_SHORTEST_WIND_UP = 180.0


class ScriptWatchdog(Watchdog):
    def __init__(self, workers: int, recovery: Recovery, now: float) -> None:
        super().__init__(workers, recovery, now)
        self._stood: dict[int, Stood] = {}
        self._ended: set[int] = set()
        self._stalled = False

    def note(self, rank: int, event: Event, now: float) -> None:
        if isinstance(event, Stood):
            self._stood[rank] = event
        elif isinstance(event, Done | Exited):
            self._ended.add(rank)
        # A worker that was told to leave has not failed.
        if rank not in self._stood:
            super().note(rank, event, now)
        else:
            self._workers[rank].heard = now

    def _stall(self, now: float) -> str | None:
        if super()._stall(now) is None:
            return None
        self._stalled = True
        return (
            f"No rank of the script has printed a line or written a file for {now - self._progressed:.0f} s, or it "
            "prints without computing anything new. If it is only slow, raise recovery.stall_seconds."
        )

    def is_winding_up(self, began: float, now: float) -> bool:
        """Returns whether a worker that still answers has yet to leave. Rank 0 may have a checkpoint to upload."""
        longest = max(_SHORTEST_WIND_UP, self._recovery.stall_seconds * PATIENCE[Phase.SAVING])
        return now - began < longest and any(
            rank not in self._ended and worker.beat.started and now - worker.heard < silence_seconds(self._recovery)
            for rank, worker in enumerate(self._workers)
        )

    def explained(self, failure: Failed) -> Failed:
        """Names the ranks that hung, where `failure` is only what the others made of that."""
        if failure.cause == "peer":
            # The cause may have been reported since.
            causes = (later for _, later in self._failures if later.cause != "peer")
            if cause := next(causes, None):
                return cause
        elif not self._stalled:
            return failure
        suspects = [rank for rank, stood in self._stood.items() if not stood.waits] or list(self._stood)
        suspects.sort(key=lambda rank: -self._stood[rank].silent_seconds)
        lines = [f"{self._name(rank)} went silent {self._stood[rank].place}." for rank in suspects]
        if self._stalled and not lines:
            lines = [self._culprit()]
        return Failed(cause="transient", message="\n".join([*lines, failure.message]))
