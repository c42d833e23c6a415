"""Read-only inputs at `https://` addresses."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NoReturn

import requests
import urllib3
from requests.adapters import HTTPAdapter

from trainshed.errors import InputError, StoreError
from trainshed.store.backend import FileInfo
from trainshed.store.folder import save_stream
from trainshed.store.stream import buffered

_RETRY = urllib3.Retry(total=4, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
_TIMEOUT_SECONDS = (15, 60)


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    try:
        yield
    except (OSError, urllib3.exceptions.HTTPError) as error:
        remedy = "Check the address and the network, or download the file yourself and give its path."
        raise StoreError(f"Cannot download {uri}: {error}. {remedy}") from error


def _get(uri: str) -> requests.Response:
    session = requests.Session()
    session.mount("https://", HTTPAdapter(max_retries=_RETRY))
    with _explained(uri):
        reply = session.get(uri, stream=True, timeout=_TIMEOUT_SECONDS, headers={"Accept-Encoding": "identity"})
    if reply.status_code in (404, 410):
        reply.close()
        raise FileNotFoundError(uri)
    with _explained(uri):
        reply.raise_for_status()
    return reply


def _read_only(uri: str) -> NoReturn:
    raise InputError(f"{uri} can only be read. Use a folder, s3:// or hdfs:// as the store.")


class HttpsBackend:
    """The read-only backend for `https://` URIs. It cannot list folders."""

    def stat(self, uri: str) -> FileInfo | None:
        try:
            # A GET whose body is never read: signed addresses and some servers refuse HEAD.
            with _get(uri) as reply:
                version = reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")
                return FileInfo(uri, int(reply.headers.get("Content-Length", 0)), version)
        except FileNotFoundError:
            return None

    def walk(self, uri: str) -> Iterator[FileInfo]:
        return iter(())

    def children(self, uri: str) -> list[str]:
        return []

    def open(self, uri: str, start: int) -> BinaryIO:
        stream = buffered(_get(uri).raw, lambda: _explained(uri))
        while start and (skipped := stream.read(min(start, 2**20))):
            start -= len(skipped)
        return stream

    def download(self, uri: str, destination: Path) -> None:
        with self.open(uri, 0) as stream:
            save_stream(stream, destination)

    def write(self, uri: str, data: bytes, exclusive: bool) -> None:
        _read_only(uri)

    def upload(self, source: Path, uri: str) -> None:
        _read_only(uri)

    def delete(self, uri: str) -> None:
        _read_only(uri)
