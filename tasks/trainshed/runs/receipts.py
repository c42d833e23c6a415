"""Receipts for files written outside the store, which show that a later run may replace them."""

from dataclasses import dataclass
from pathlib import Path

from trainshed.runs.result import ModelManifest
from trainshed.runs.run import runs_in
from trainshed.store import Location
from trainshed.store.records import MANIFEST, Versioned, digest_of, read_record, write_record


class Receipt(Versioned):
    """Records that a run wrote a file with this checksum to this URI."""

    format: int = 1
    uri: str
    sha256: str


@dataclass(frozen=True)
class Receipts:
    """A store's receipts, which keep runs from overwriting a user's own files."""

    store: Location

    def _file(self, receipt: Receipt) -> Location:
        return self.store / "receipts" / f"{digest_of([receipt.uri, receipt.sha256])[:32]}.json"

    def is_foreign(self, file: Location) -> bool:
        """Returns whether a file is there that no run of this store wrote, or that was changed since."""
        if not file.is_file():
            return False
        receipt = Receipt(uri=file.uri, sha256=file.sha256())
        return not (self._file(receipt).is_file() or self._is_published(receipt.sha256))

    def _is_published(self, sha256: str) -> bool:
        """Returns whether a published model has a file with this checksum.

        Replacing a copy of a published model loses nothing, and releases without receipts left such copies.
        """
        manifests = (read_record(run.folder / "model" / MANIFEST, ModelManifest) for run in runs_in(self.store)[0])
        return any(file.sha256 == sha256 for manifest in manifests if manifest for file in manifest.files)

    def deliver(self, source: Path, destination: Location) -> bool:
        """Copies a file, unless that would replace a foreign one. Returns whether the destination now holds it."""
        receipt = Receipt(uri=destination.uri, sha256=Location(str(source)).sha256())
        if self.is_foreign(destination):
            return destination.sha256() == receipt.sha256
        write_record(self._file(receipt), receipt)
        destination.upload(source)
        return True
