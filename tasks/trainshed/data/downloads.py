"""Copies `https://` and bundled inputs into the store, where every executor can read any range of them."""

import tempfile
from dataclasses import replace
from pathlib import Path

from trainshed.data.bundled_datasets import write_bundled_dataset
from trainshed.data.files.discovery import InputFile, check_checksum
from trainshed.errors import InputError
from trainshed.store import FileInfo, Location
from trainshed.store.records import Versioned, digest_of, write_record

SOURCE = ".source.json"


class DownloadRecord(Versioned):
    """A record of where a download came from. Its digest names the folder, which shows that trainshed made it."""

    format: int = 1
    file: FileInfo


def download_folder(store: Location, file: FileInfo) -> Location:
    return store / "downloads" / digest_of([file.uri, file.size, file.version])[:32]


def needs_copy(file: InputFile) -> bool:
    return file.location.scheme in ("https", "bundled")


def copy_into_store(file: InputFile, store: Location, scratch: Path) -> InputFile:
    source = DownloadRecord(file=FileInfo(file.uri, file.size, file.version))
    copy = download_folder(store, source.file) / file.name
    if not copy.is_file():
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            local = Path(folder) / file.name
            _fetch(file, local)
            write_record(copy.parent / SOURCE, source)
            copy.upload(local)
    stored = copy.stat()
    assert stored is not None
    labels = file.labels and copy_into_store(file.labels, store, scratch)
    return replace(file, copy=copy.uri, size=stored.size, labels=labels)


def _fetch(file: InputFile, local: Path) -> None:
    if file.location.scheme == "bundled":
        write_bundled_dataset(file.uri, local)
        return
    try:
        file.location.download(local)
    except FileNotFoundError:
        raise InputError(f"{file.uri} does not exist. Correct the address.") from None
    if file.sha256:
        check_checksum(file, Location(str(local)).sha256())
