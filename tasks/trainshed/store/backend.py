"""The interface of a storage backend. All other file operations are built on it, in `Location`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol


@dataclass(frozen=True)
class FileInfo:
    """A stored file's URI, size in bytes and version."""

    uri: str
    size: int
    version: str
    """Changes when the file does: a modification time or an ETag."""


class Backend(Protocol):
    """The file operations of one kind of storage, on absolute URIs.

    A missing file raises FileNotFoundError, and any other trouble StoreError. Writes are atomic.

    To add a backend, implement these methods in a module under `trainshed.store`, and list the class under its URI
    scheme in `_BACKENDS` in `store/location.py`. It is created on first use, with no arguments.

    Example:
        # In store/location.py, for a class GcsBackend in store/gcs.py:
        _BACKENDS = {
            "": "folder:FolderBackend",
            "gs": "gcs:GcsBackend",
        }

        Location.parse("gs://bucket/notes.txt").read()  # calls GcsBackend.open("gs://bucket/notes.txt", 0)
    """

    def stat(self, uri: str) -> FileInfo | None:
        """Returns the file's size and version, or None if `uri` is not a file."""

    def walk(self, uri: str) -> Iterator[FileInfo]:
        """Yields every file below `uri`, in any order; nothing if there is no such folder."""

    def children(self, uri: str) -> list[str]:
        """Returns the names of the files and folders directly below `uri`, in any order."""

    def open(self, uri: str, start: int) -> BinaryIO:
        """Returns a buffered stream from byte `start`. It need not be seekable."""

    def write(self, uri: str, data: bytes, exclusive: bool) -> None:
        """Writes a whole file, and creates its folders if needed.

        Args:
            uri: The file to create or replace.
            data: Its contents.
            exclusive: Never replace a file. Exactly one of several writers succeeds, and the others get
                FileExistsError.
        """

    def upload(self, source: Path, uri: str) -> None: ...

    def download(self, uri: str, destination: Path) -> None: ...

    def delete(self, uri: str) -> None:
        """Removes a file, or a folder with all in it. A missing path is not an error."""
