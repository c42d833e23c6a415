"""Shows workers' output as it happens, and keeps all of it in the run's `logs/`."""

import logging
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from trainshed.errors import StoreError
from trainshed.runs.run import TRIALS, Run
from trainshed.system.progress import BAR_ONLY

_UPLOAD_SECONDS = 15.0
TENSORFLOW_NOISE = re.compile(
    r"[IWE]\d{4} [\d:.]+ |\d{4}-\d\d-\d\d [\d:.]+: [IWE] |WARNING: All log messages before|WARNING:tensorflow:|"
    r"Additional GRPC error|:(UNKNOWN|\{\"created)|To enable the following instructions|"
    r"=== Source Location Trace|\S+\.(cc|h):\d+$|$"
)

log = logging.getLogger(__name__)


class WorkerLogs:
    """Logs the workers' lines, and uploads a log file for each rank at intervals."""

    def __init__(self, run: Run) -> None:
        self._folder = run.folder / "logs"
        self._trial = f"trial {int(run.id)}, " if run.folder.parent.name == TRIALS else ""
        self._scratch = tempfile.TemporaryDirectory(prefix="trainshed-logs-")
        self._changed: set[str] = set()
        self._uploaded = time.monotonic()

    def add(self, rank: int, text: str) -> None:
        level = logging.DEBUG if TENSORFLOW_NOISE.match(text) else logging.INFO
        log.log(level, "[%sworker %d] %s", self._trial, rank, text)
        if not text.startswith(BAR_ONLY):
            self.keep(rank, text)

    def keep(self, rank: int, text: str) -> None:
        name = f"worker-{rank}.log"
        local = Path(self._scratch.name) / name
        # A log that cannot be kept must not end a healthy run.
        with suppress(StoreError, OSError):
            if not local.exists() and (self._folder / name).is_file():
                (self._folder / name).download(local)
            with local.open("a", encoding="utf-8") as file:
                file.write(text + "\n")
            self._changed.add(name)

    def upload_if_due(self) -> None:
        if time.monotonic() - self._uploaded > _UPLOAD_SECONDS:
            self._upload()

    def _upload(self) -> None:
        with suppress(StoreError):
            for name in sorted(self._changed):
                (self._folder / name).upload(Path(self._scratch.name) / name)
            self._changed.clear()
        self._uploaded = time.monotonic()

    def close(self) -> None:
        self._upload()
        self._scratch.cleanup()
