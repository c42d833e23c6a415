"""A store in the local file system."""

import fcntl
import mmap
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from trainshed.errors import StoreError
from trainshed.store.backend import FileInfo

_UNFINISHED = ".trainshed-unfinished"
_DIRECT_BYTES = 2**20


@contextmanager
def _explained(action: str, uri: str, reraised: type[OSError] | tuple[()] = ()) -> Iterator[None]:
    try:
        yield
    except reraised:
        raise
    except OSError as error:
        remedy = "Check the path, its permissions and the free disk space."
        raise StoreError(f"Cannot {action} {uri}: {error.strerror or error}. {remedy}") from error


@contextmanager
def atomic_file(path: Path, exclusive: bool = False) -> Iterator[BinaryIO]:
    """Opens a file for writing that appears under its name only once it is complete and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{uuid.uuid4().hex}{_UNFINISHED}")
    try:
        with unfinished.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.link if exclusive else os.replace)(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)


def save_stream(stream: BinaryIO, path: Path) -> None:
    with _explained("write", str(path)), atomic_file(path) as file:
        shutil.copyfileobj(stream, file, 2**20)


def write_uncached(path: Path, data: bytes) -> None:
    """Writes a file with direct I/O where possible: filling the page cache costs more, and evicts the input."""
    with _explained("write", str(path)), atomic_file(path) as file, mmap.mmap(-1, _DIRECT_BYTES) as aligned:
        descriptor, written = file.fileno(), 0
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        # The ordinary write below takes whatever is left, and reports any trouble that it shares.
        with suppress(OSError, AttributeError):
            fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT)
            while len(data) - written >= _DIRECT_BYTES:
                aligned[:] = memoryview(data)[written : written + _DIRECT_BYTES]
                written += os.write(descriptor, aligned)
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
        file.write(memoryview(data)[written:])


class FolderBackend:
    """The backend for local paths."""

    def stat(self, uri: str) -> FileInfo | None:
        with _explained("read", uri):
            try:
                status = os.stat(uri)
            except (FileNotFoundError, NotADirectoryError):
                return None
        return FileInfo(uri, status.st_size, str(status.st_mtime_ns)) if stat.S_ISREG(status.st_mode) else None

    def walk(self, uri: str) -> Iterator[FileInfo]:
        return self._walk(uri, frozenset())

    def _walk(self, folder: str, ancestors: frozenset[str]) -> Iterator[FileInfo]:
        real = os.path.realpath(folder)
        if real in ancestors:
            return
        for name in self.children(folder):
            path = os.path.join(folder, name)
            if file := self.stat(path):
                yield file
            elif os.path.isdir(path):
                yield from self._walk(path, ancestors | {real})
            elif os.path.islink(path):
                # Listed, so that whoever needs the file reports it, rather than training without it.
                yield FileInfo(path, 0, "broken link")

    def children(self, uri: str) -> list[str]:
        with _explained("list", uri):
            try:
                return [name for name in os.listdir(uri) if not name.endswith(_UNFINISHED)]
            except (FileNotFoundError, NotADirectoryError):
                return []

    def open(self, uri: str, start: int) -> BinaryIO:
        with _explained("read", uri, FileNotFoundError):
            try:
                file = open(uri, "rb")  # noqa: SIM115 - the caller closes it
            except (NotADirectoryError, IsADirectoryError):
                raise FileNotFoundError(uri) from None
        file.seek(start)
        return file

    def write(self, uri: str, data: bytes, exclusive: bool) -> None:
        with _explained("write", uri):
            Path(uri).parent.mkdir(parents=True, exist_ok=True)
        with _explained("write", uri, FileExistsError), atomic_file(Path(uri), exclusive) as file:
            file.write(data)

    def upload(self, source: Path, uri: str) -> None:
        with self.open(str(source), 0) as stream:
            save_stream(stream, Path(uri))

    def download(self, uri: str, destination: Path) -> None:
        self.upload(Path(uri), str(destination))

    def delete(self, uri: str) -> None:
        with _explained("delete", uri), suppress(FileNotFoundError, NotADirectoryError):
            if os.path.isdir(uri) and not os.path.islink(uri):
                shutil.rmtree(uri)
            else:
                os.unlink(uri)
