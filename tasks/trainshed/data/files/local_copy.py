"""Copies an input to an executor's local disk."""

import fcntl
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
        free = shutil.disk_usage(scratch).free
        if free < file.size and not file.location.copy_path(scratch).exists():
            raise TrainshedError(
                f"{file.uri} needs {file.size / 1e9:.1f} GB of scratch disk, and {scratch} has {free / 1e9:.1f} GB. "
                "Use nodes with larger disks, or split the file."
            )
        return file.location.local_copy(scratch)
