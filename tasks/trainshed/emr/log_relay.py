"""Copies the workers' logs from the store to the task's log.

Nothing else of a running step can be seen from outside the cluster.
"""

import logging
from collections.abc import Mapping

from trainshed.errors import StoreError
from trainshed.launch.worker_logs import TENSORFLOW_NOISE
from trainshed.runs.run import TRIALS
from trainshed.store import Location

_MAX_READ_BYTES = 2**20

log = logging.getLogger(__name__)


def log_sizes(run_folder: Location) -> dict[str, int]:
    folders = [run_folder, *(run_folder / TRIALS / name for name in (run_folder / TRIALS).children())]
    return {file.uri: file.size for folder in folders for file in (folder / "logs").walk() if "/worker-" in file.uri}


class LogRelay:
    """Logs what the workers' log files have gained since they were last read."""

    def __init__(self, run_folder: Location, seen: Mapping[str, int]) -> None:
        self._run_folder, self._seen = run_folder, dict(seen)

    def relay(self) -> None:
        try:
            for uri, size in log_sizes(self._run_folder).items():
                # A file that shrank was rewritten from the start.
                start = self._seen.get(uri, 0) if self._seen.get(uri, 0) <= size else 0
                if start < size:
                    self._relay_file(Location(uri), start)
        except (StoreError, FileNotFoundError) as error:
            log.debug("The workers' logs could not be read: %s", error)

    def _relay_file(self, file: Location, start: int) -> None:
        with file.open(start) as stream:
            data = stream.read(_MAX_READ_BYTES)
        self._seen[file.uri] = start + len(data)
        owner = file.parent.parent
        trial = f"trial {int(owner.name)}, " if owner != self._run_folder else ""
        for line in data.decode(errors="replace").splitlines():
            level = logging.DEBUG if TENSORFLOW_NOISE.match(line) else logging.INFO
            log.log(level, "[%s%s] %s", trial, file.name.removesuffix(".log").replace("-", " "), line)
