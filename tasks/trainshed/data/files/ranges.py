"""Reads parts of a large input without downloading the rest."""

import io
from typing import Any

import pyarrow as pa

from trainshed.data.files.discovery import InputFile


class _RemoteFile(io.RawIOBase):
    """A seekable file, in which each read is a request of its own."""

    def __init__(self, file: InputFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._file.size:
            return 0
        with self._file.location.open(self._position) as stream:
            data = stream.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def open_by_range(file: InputFile) -> Any:
    path = file.location.local_path
    return pa.OSFile(str(path)) if path else pa.PythonFile(_RemoteFile(file), "r")
