"""Copies an input to an executor's local disk."""

import fcntl
import os
import shutil
from pathlib import Path

from trainshed.data.files.discovery import InputFile
from trainshed.errors import TrainshedError


def on_this_node(file: InputFile, scratch: Path) -> Path:
    """Returns a local path to the file, for formats that need one. Tasks on one executor share one download."""
    if file.location.local_path:
        return file.location.local_path
    with open(scratch / "download.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        disk = shutil.disk_usage(scratch)
        # YARN gives up a disk that is 90% full, and with it the node's containers.
        free = max(disk.free - (disk.total // 10 if "CONTAINER_ID" in os.environ else 0), 0)
        if free < file.size and not file.location.copy_path(scratch).exists():
            raise TrainshedError(
                f"{file.uri} needs {file.size / 1e9:.1f} GB of scratch disk, and {scratch} has {free / 1e9:.1f} GB "
                "to spare. Use nodes with larger disks, or split the file."
            )
        return file.location.local_copy(scratch)
