"""Writes the chief's snapshots and metrics to the store on a background thread, so that training goes on."""

import json
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from trainshed.errors import StoreError
from trainshed.runs.metrics_log import METRICS, read_metrics
from trainshed.runs.snapshots import Progress, Snapshots
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.store.records import StoredFile
from trainshed.training.checkpoint.pieces import Arrays, write_arrays
from trainshed.training.monitoring.tensorboard import write_events

_FAILURES_IN_A_ROW = 3
_TRIES = 3
_METRICS_SECONDS = 5.0

log = logging.getLogger(__name__)


class SnapshotWriter:
    """Uploads snapshots, `metrics.jsonl` and TensorBoard events, and prunes old snapshots."""

    def __init__(self, run_folder: Location, lease: Lease, keep: int, scratch: Path, from_step: int) -> None:
        self._snapshots, self._lease, self._keep, self._scratch = Snapshots(run_folder), lease, keep, scratch
        self._folder = run_folder
        # Lines beyond the snapshot describe steps that are about to be taken again.
        self._metrics = [line for line in read_metrics(run_folder) if line["step"] <= from_step]
        self._metrics_written = time.monotonic()
        self._thread = ThreadPoolExecutor(1, "snapshot-writer")
        self._pending: Future[None] | None = None
        self._failures = 0

    def record(self, metrics: dict[str, Any]) -> None:
        self._metrics.append(metrics)
        idle = self._pending is None or self._pending.done()
        # Both files are written whole, so a long run writes them less often.
        if idle and time.monotonic() - self._metrics_written > _METRICS_SECONDS + len(self._metrics) / 100:
            self._metrics_written = time.monotonic()
            # A failure here is harmless: each snapshot writes the files again, and reports its own.
            self._thread.submit(self._write_metrics, list(self._metrics))

    def _write_metrics(self, lines: list[dict[str, Any]]) -> None:
        self._lease.check()
        (self._folder / METRICS).write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
        board, events = self._folder / "tensorboard", self._scratch / "events"
        earlier = board.matching(r"events\.out\.tfevents\.[\d.]+\.trainshed")
        write_events(lines, events)
        # TensorBoard follows new files, and not one that was replaced.
        (board / f"events.out.tfevents.{time.time():.6f}.trainshed").upload(events)
        for file in earlier:
            file.delete()

    def save(self, progress: Progress, pieces: Iterable[Arrays], by_rank: Sequence[StoredFile | None] = ()) -> None:
        """Starts writing a snapshot, once the previous one is written. None in `by_rank` is an upload that failed.

        The last piece goes to the disk in the background, and any before it at once, to free their memory.
        """
        try:
            self.wait()
        except StoreError as error:
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                raise
            log.warning("%s Training goes on.", error)
        else:
            self._failures = 0
        files: list[Path] = []
        last: Arrays = {}
        for piece in pieces:
            files += [write_arrays(self._scratch / f"piece-{len(files)}.npz", last)] if last else []
            last = piece
        commit = partial(self._commit, progress, files, last, by_rank, list(self._metrics))
        self._pending = self._thread.submit(self._with_retries, commit, progress.step, files)

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def _with_retries(self, commit: Callable[[], None], step: int, files: list[Path]) -> None:
        try:
            for pause in range(1, _TRIES):
                with suppress(StoreError):
                    return commit()
                time.sleep(pause)
            return commit()
        except StoreError as error:
            raise StoreError(f"The snapshot of step {step} was not saved; earlier ones are intact. {error}") from None
        finally:
            for file in files:
                file.unlink()

    def _commit(
        self,
        progress: Progress,
        pieces: list[Path],
        last: Arrays,
        by_rank: Sequence[StoredFile | None],
        metrics: list[dict[str, Any]],
    ) -> None:
        if None in by_rank:
            raise StoreError(f"Worker rank {by_rank.index(None)} could not upload its state. Its log says why.")
        local = write_arrays(self._scratch / "state.npz", last)
        try:
            self._write_metrics(metrics)
            uploaded = [file for file in by_rank if file]
            snapshot = self._snapshots.commit(progress, local, self._lease, pieces=pieces, by_rank=uploaded)
        finally:
            local.unlink(missing_ok=True)
        log.debug("Saved the snapshot of step %d", progress.step)
        try:
            self._snapshots.prune(snapshot, self._keep)
        except StoreError as error:
            log.warning("Old snapshots were not removed. %s", error)
