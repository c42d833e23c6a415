"""A file or folder in any store, with the operations that the rest of the package uses."""

import hashlib
import importlib
import os
import re
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

from trainshed.errors import InputError
from trainshed.store.backend import Backend, FileInfo

# URI scheme to "module:Class" under trainshed.store.
# Imported on first use: a run in a folder should not wait for boto3.
_BACKENDS = {
    "": "folder:FolderBackend",
    "s3": "s3:S3Backend",
    "hdfs": "hdfs.backend:HdfsBackend",
    "https": "https:HttpsBackend",
}
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")


def scheme_of(uri: str) -> str:
    match = _SCHEME.match(uri)
    return match[1].lower() if match else ""


def absolute_uri(text: str, folder: Path | None = None) -> str:
    """Normalises a path or URI to one spelling: an absolute path or a URI, with no trailing slash."""
    text = re.sub(r"^file:(//(localhost)?)?(?=/)|^file:", "", text)
    text = re.sub(r"^hdfs:/(?!/)", "hdfs:///", text)
    scheme = scheme_of(text)
    if not scheme:
        return os.path.abspath(os.path.join(folder or "", os.path.expanduser(text)))
    rest = text[len(scheme) + 3 :]
    return f"{'s3' if scheme in ('s3a', 's3n') else scheme}://{rest if scheme == 'https' else rest.rstrip('/')}"


@cache
def _backend(scheme: str) -> Backend:
    module, name = _BACKENDS[scheme].split(":")
    backend: Backend = getattr(importlib.import_module(f"trainshed.store.{module}"), name)()
    return backend


@dataclass(frozen=True)
class Location:
    """A file or folder in any store, named by an absolute path or a URI."""

    uri: str

    @classmethod
    def parse(cls, text: str | Path) -> "Location":
        """Parses a path or URI that a user typed. The constructor takes only one that is already absolute."""
        if not str(text).strip():
            raise InputError("A path is empty, perhaps from a variable that is not set. For this folder, write a dot.")
        return cls(absolute_uri(str(text)))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri.removesuffix('/')}/{name}" if self.uri != "hdfs://" else f"hdfs:///{name}")

    @property
    def name(self) -> str:
        return self.uri.rsplit("/", 1)[-1]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rsplit("/", 1)[0] or "/")

    @property
    def scheme(self) -> str:
        return scheme_of(self.uri)

    @property
    def local_path(self) -> Path | None:
        return None if self.scheme else Path(self.uri)

    @property
    def _backend(self) -> Backend:
        if self.scheme not in _BACKENDS:
            raise InputError(f"{self}: '{self.scheme}://' is not supported. Use a path, s3://, hdfs:// or https://.")
        return _backend(self.scheme)

    def stat(self) -> FileInfo | None:
        return self._backend.stat(self.uri)

    def is_file(self) -> bool:
        return self.stat() is not None

    def walk(self) -> list[FileInfo]:
        return sorted(self._backend.walk(self.uri), key=lambda file: file.uri)

    def children(self) -> list[str]:
        return sorted(self._backend.children(self.uri))

    def relative(self, file: FileInfo) -> str:
        """Returns the path, relative to this folder, of a file that `walk` found."""
        return file.uri[len(self.uri) :].lstrip("/")

    def open(self, start: int = 0) -> BinaryIO:
        return self._backend.open(self.uri, start)

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as stream:
            while block := stream.read(2**20):
                digest.update(block)
        return digest.hexdigest()

    def write(self, data: bytes, *, exclusive: bool = False) -> None:
        self._backend.write(self.uri, data, exclusive)

    def upload(self, source: Path) -> None:
        self._backend.upload(source, self.uri)

    def download(self, destination: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        self._backend.download(self.uri, destination)

    def copy_path(self, scratch: Path) -> Path:
        return scratch / f"{hashlib.sha256(self.uri.encode()).hexdigest()[:16]}-{self.name}"

    def local_copy(self, scratch: Path) -> Path:
        """Returns the file itself if it is local, else a download under `scratch`."""
        if self.local_path:
            return self.local_path
        destination = self.copy_path(scratch)
        if not destination.exists():
            self.download(destination)
        return destination

    def local_folder(self, scratch: Path) -> Path:
        """Returns the folder itself if it is local, else a download under `scratch`."""
        for file in [] if self.local_path else self.walk():
            Location(file.uri).download(self.copy_path(scratch) / self.relative(file))
        return self.local_path or self.copy_path(scratch)

    def copy_to(self, other: "Location") -> None:
        with tempfile.TemporaryDirectory(prefix="trainshed-copy-") as scratch:
            other.upload(self.local_copy(Path(scratch)))

    def delete(self) -> None:
        """Deletes a file, or a folder with all that is in it. Where users may keep files, use `delete_matching`."""
        self._backend.delete(self.uri)

    def matching(self, pattern: str) -> list["Location"]:
        """Returns the children whose whole names match a regular expression."""
        return [self / name for name in self.children() if re.fullmatch(pattern, name)]

    def delete_matching(self, pattern: str) -> None:
        """Deletes the matching children, and the folder itself only if it holds nothing else."""
        matches = self.matching(pattern)
        if len(matches) == len(self.children()) and not self.is_file():
            self.delete()
            return
        for match in matches:
            match.delete()
