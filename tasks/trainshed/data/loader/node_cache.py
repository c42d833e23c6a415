"""The shards on a node's disk, which its workers share. Those that were used longest ago make room for new ones."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainshed.store import Location

# YARN gives up a disk that is 90% full, and snapshots need room too.
_SHARE_LEFT_FREE = 0.2
_LEAST_BYTES = 2**30


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    with file.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class NodeCache:
    def __init__(self, scratch: Path, limit_bytes: int | None) -> None:
        """Without `limit_bytes`, it takes what the disk can spare."""
        self._folder, self._locks = scratch / "trainshed-shards", scratch / "trainshed-shard-locks"
        for folder in (self._folder, self._locks):
            folder.mkdir(exist_ok=True)
        disk = shutil.disk_usage(scratch)
        spare = disk.free + sum(size for _, size, _ in self._held()) - int(_SHARE_LEFT_FREE * disk.total)
        self.limit_bytes = limit_bytes or max(spare, _LEAST_BYTES)

    def _held(self) -> list[tuple[int, int, Path]]:
        """Returns each shard's last use, size and path."""
        held = []
        for file in self._folder.iterdir():
            with suppress(FileNotFoundError):
                held.append(((found := file.stat()).st_mtime_ns, found.st_size, file))
        return held

    def fetch(self, stored: Location, size: int) -> Path:
        """Another worker may remove the file at any time. What has been mapped stays readable."""
        path = stored.copy_path(self._folder)
        with _locked(self._locks / f"{path.name}.lock"):
            if not self.touch(path):
                stored.download(arriving := self._locks / f"{path.name}.part")
                with _locked(self._locks / "all"):
                    self._make_room(size)
                    self.touch(arriving.rename(path))
        return path

    def touch(self, path: Path) -> bool:
        """Notes a use, and returns whether the file is still there."""
        try:
            # The kernel's own clock for files is too coarse to order them.
            os.utime(path, ns=(time.time_ns(), time.time_ns()))
        except FileNotFoundError:
            return False
        return True

    def _make_room(self, needed: int) -> None:
        held = sorted(self._held())
        excess = sum(size for _, size, _ in held) + needed - self.limit_bytes
        for _, size, file in held:
            if excess <= 0:
                return
            file.unlink(missing_ok=True)
            excess -= size
