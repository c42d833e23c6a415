"""A store on HDFS, through WebHDFS, so that a process needs neither a JVM nor libhdfs."""

import io
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import urllib3

from trainshed.errors import InputError, StoreError
from trainshed.store.backend import FileInfo
from trainshed.store.folder import FolderBackend, save_stream
from trainshed.store.hdfs.client import Refusal, WebHdfs
from trainshed.store.stream import buffered

_UNFINISHED = ".trainshed-unfinished"


def _connect(uri: str) -> tuple[WebHdfs, str]:
    authority, _, rest = uri.removeprefix("hdfs://").partition("/")
    names = [name for name in rest.split("/") if name]
    if any(":" in name or name in (".", "..") for name in names):
        raise InputError(f"{uri}: HDFS allows no ':' in a name, and no '.' or '..' in a path. Use another path.")
    return WebHdfs(authority), "/" + "/".join(names)


def _is_missing(refusal: Refusal) -> bool:
    # A path that leads through a file is reported as a matter of rights.
    return refusal.kind in ("FileNotFoundException", "ParentNotDirectoryException") or (
        refusal.kind == "AccessControlException" and "is not a directory" in str(refusal)
    )


@contextmanager
def _explained(action: str, uri: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if action != "write" and _is_missing(refusal):
            raise FileNotFoundError(uri) from None
        remedy = "Check the path, the free space, and the rights of this user (HADOOP_USER_NAME names another)."
        raise StoreError(f"Cannot {action} {uri}: {refusal}. {remedy}") from refusal
    except (OSError, urllib3.exceptions.HTTPError) as error:
        remedy = "Check HADOOP_CONF_DIR, and that the web ports of the NameNode and the DataNodes can be reached."
        raise StoreError(f"Cannot {action} {uri}: {error}. {remedy}") from error


def _status(hdfs: WebHdfs, path: str) -> Any:
    try:
        return hdfs.call("GET", path, "GETFILESTATUS")["FileStatus"]
    except Refusal as refusal:
        if _is_missing(refusal):
            return None
        raise


def _info(uri: str, status: Any) -> FileInfo:
    # The id tells apart two writes within one millisecond; the time and length show an append.
    return FileInfo(uri, status["length"], f"{status['fileId']}-{status['modificationTime']}-{status['length']}")


def _rename(hdfs: WebHdfs, source: str, destination: str, exclusive: bool) -> bool:
    """Renames a file. Returns False if `exclusive` is set and the name is taken.

    Only a rename with options replaces a file in one step.
    """
    ours = hdfs.call("GET", source, "GETFILESTATUS")["FileStatus"]["fileId"]
    try:
        hdfs.call("PUT", source, "RENAME", destination=destination, renameoptions="NONE" if exclusive else "OVERWRITE")
    except Refusal as refusal:
        if exclusive and refusal.kind == "FileAlreadyExistsException":
            return False
        # When the first reply was lost, the second try finds that its source has gone.
        if not (_is_missing(refusal) and (_status(hdfs, destination) or {}).get("fileId") == ours):
            raise
    return True


def _put(content: BinaryIO, uri: str, exclusive: bool) -> None:
    hdfs, path = _connect(uri)
    unfinished = posixpath.join(posixpath.dirname(path), f".{uuid.uuid4().hex}{_UNFINISHED}")
    with _explained("write", uri):
        renamed = False
        try:
            hdfs.create(unfinished, content)
            renamed = _rename(hdfs, unfinished, path, exclusive)
        finally:
            if not renamed:
                with suppress(Refusal, OSError):
                    hdfs.call("DELETE", unfinished, "DELETE")
    if not renamed:
        raise FileExistsError(uri)


def _entries(uri: str) -> Iterator[Any]:
    hdfs, path = _connect(uri)
    page: dict[str, str] = {}
    with suppress(FileNotFoundError), _explained("list", uri):
        while True:
            listing = hdfs.call("GET", path, "LISTSTATUS_BATCH", **page)["DirectoryListing"]
            entries = listing["partialListing"]["FileStatuses"]["FileStatus"]
            # Listing a file gives the file itself, without a name.
            yield from (
                entry for entry in entries if entry["pathSuffix"] and not entry["pathSuffix"].endswith(_UNFINISHED)
            )
            if not (entries and listing["remainingEntries"]):
                return
            # In lower case: otherwise the NameNode rewrites the query, and decodes a % in the name twice.
            page = {"startafter": entries[-1]["pathSuffix"]}


class HdfsBackend:
    """The backend for `hdfs://` URIs."""

    def stat(self, uri: str) -> FileInfo | None:
        with _explained("read", uri):
            status = _status(*_connect(uri))
        return _info(uri, status) if status and status["type"] == "FILE" else None

    def walk(self, uri: str) -> Iterator[FileInfo]:
        folder = uri if uri == "hdfs://" else uri.removesuffix("/")
        for entry in _entries(uri):
            child = f"{folder}/{entry['pathSuffix']}"
            if entry["type"] == "DIRECTORY":
                yield from self.walk(child)
            else:
                yield _info(child, entry)

    def children(self, uri: str) -> list[str]:
        return [entry["pathSuffix"] for entry in _entries(uri)]

    def open(self, uri: str, start: int) -> BinaryIO:
        hdfs, path = _connect(uri)
        with _explained("read", uri):
            try:
                return buffered(hdfs.open(path, start), lambda: _explained("read", uri))
            except Refusal:
                # HDFS refuses an offset at or past the end, where other stores read nothing.
                if start and (file := self.stat(uri)) and start >= file.size:
                    return io.BytesIO()
                raise

    def write(self, uri: str, data: bytes, exclusive: bool) -> None:
        _put(io.BytesIO(data), uri, exclusive)

    def upload(self, source: Path, uri: str) -> None:
        with FolderBackend().open(str(source), 0) as content:
            _put(content, uri, exclusive=False)

    def download(self, uri: str, destination: Path) -> None:
        with self.open(uri, 0) as stream:
            save_stream(stream, destination)

    def delete(self, uri: str) -> None:
        hdfs, path = _connect(uri)
        if path == "/":
            raise InputError(f"{uri} is the whole file system and cannot be deleted. Name a folder in it.")
        with suppress(FileNotFoundError), _explained("delete", uri):
            hdfs.call("DELETE", path, "DELETE", recursive="true")
