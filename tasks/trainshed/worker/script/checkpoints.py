"""Copies a script's checkpoint folder to the store and back. Each copy is a snapshot that holds one tar file."""

import logging
import os
import tarfile
import tempfile
import threading
import time
from pathlib import Path

from trainshed.errors import StoreError
from trainshed.runs.run import Run
from trainshed.runs.snapshots import Progress, Snapshots
from trainshed.store.lease import Lease
from trainshed.worker.script.folder_state import (
    FileState,
    FolderWatch,
    Listing,
    checkpoint_part,
    is_committed_by_tensorflow,
    is_journal,
    is_temporary,
    listing_of,
)
from trainshed.worker.script.process import ScriptProcess

_LOOK_SECONDS = 0.1
_RETRY_SECONDS = 5.0
_WARN_SECONDS = 120.0

log = logging.getLogger(__name__)


def restore(run: Run, number: int, folder: Path) -> None:
    snapshots = Snapshots(run.folder)
    with (
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        tarfile.open(snapshots.fetch(snapshots.read(number), Path(scratch))) as archive,
    ):
        archive.extractall(folder, filter="tar")


def _pack(folder: Path, listing: Listing, archive: Path) -> bool:
    """Packs the folder as it was listed, and returns False if the script has changed it too soon for that.

    Links hold the files, so the script is free to remove or replace them while they are read.
    """
    held = {name: archive.with_name(str(number)) for number, name in enumerate(listing) if not is_temporary(name)}
    try:
        for name, link in held.items():
            os.link(folder / name, link, follow_symlinks=False)
        if checkpoint_part(listing_of(folder)) != checkpoint_part(listing):
            return False
        with tarfile.open(archive, "w") as packed:
            for name, link in held.items():
                packed.add(link, name, filter=lambda entry: _relocatable(entry, folder))
    except OSError:
        if listing_of(folder) == listing:
            raise
        return False
    return all(FileState.of(link) == listing[name] for name, link in held.items() if not is_journal(name))


def _relocatable(entry: tarfile.TarInfo, folder: Path) -> tarfile.TarInfo:
    """Makes a link into the folder relative, since the folder has another path after a restart."""
    if entry.issym() and Path(entry.linkname).is_relative_to(folder):
        entry.linkname = os.path.relpath(entry.linkname, (folder / entry.name).parent)
    return entry


class CheckpointKeeper:
    """Copies rank 0's checkpoint folder to the store, in a thread, each time that it is whole and has changed."""

    def __init__(self, run: Run, lease: Lease, folder: Path, restored: Listing, script: ScriptProcess) -> None:
        self._run, self._lease, self._folder, self._script = run, lease, folder, script
        self._watch = FolderWatch(checkpoint_part(restored), time.monotonic())
        self._temporaries: Listing = {}
        self._tracebacks, self._suspect = 0, Listing()
        self._warned = False
        self._closing = threading.Event()
        self.is_uploading = False
        self.error: Exception | None = None
        self._thread = threading.Thread(target=self._keep, daemon=True)
        self._thread.start()

    @property
    def is_behind(self) -> bool:
        return self._thread.is_alive() and bool(self._watch.news_in(checkpoint_part(listing_of(self._folder))))

    def _keep(self) -> None:
        while not self._closing.wait(_LOOK_SECONDS):
            try:
                self._look()
            except StoreError as error:
                log.warning("The checkpoint is not in the store yet: %s", error)
                self._closing.wait(_RETRY_SECONDS)
            except Exception as error:
                self.error = error
                return

    def _look(self) -> None:
        tracebacks, listing = self._script.tracebacks, listing_of(self._folder)
        part, temporaries = checkpoint_part(listing), {name: listing[name] for name in listing if is_temporary(name)}
        busy = bool(self._watch.news_in(part)) and (temporaries != self._temporaries or self._is_being_written(listing))
        self._temporaries, now = temporaries, time.monotonic()
        # An exception closes a half-written file, and the process may take seconds more to end.
        if self._tracebacks != tracebacks:
            self._tracebacks, self._suspect = tracebacks, part
        self._watch.note(part, busy, now)
        trusted = is_committed_by_tensorflow(part) or (part != self._suspect and self._script.status is None)
        if trusted and self._watch.is_whole(now):
            self._copy(listing)
        elif self._watch.waiting_seconds(now) > _WARN_SECONDS and not self._warned:
            self._warned = True
            log.warning(
                "The checkpoint folder has not been at rest for %d s, so its changes are not in the store. "
                "Let the script close its files there, and keep other output elsewhere.",
                _WARN_SECONDS,
            )

    def _is_being_written(self, listing: Listing) -> bool:
        written = self._script.files_being_written()
        return any(str(self._folder / name) in written for name in listing if not is_journal(name))

    def _copy(self, listing: Listing) -> None:
        snapshots, self.is_uploading = Snapshots(self._run.folder), True
        try:
            with tempfile.TemporaryDirectory(dir=self._folder.parent) as scratch:
                if not _pack(self._folder, listing, archive := Path(scratch) / "checkpoint.tar"):
                    return
                number = max(snapshots.steps(), default=0) + 1
                progress = Progress(
                    step=number, workers=self._run.workers, data=self._run.attempt.fingerprint, layers=[]
                )
                snapshot = snapshots.commit(progress, archive, self._lease, archive.suffix)
            self._watch.note_copy(checkpoint_part(listing))
            self._warned = False
            snapshots.prune(snapshot, self._run.recipe.snapshots.keep)
        finally:
            self.is_uploading = False

    def close(self, between_saves: bool) -> None:
        """Makes the last copy, once the script has ended. Unless that was `between_saves`, it may be half written."""
        self._closing.set()
        self._thread.join()
        if self.error:
            raise self.error
        listing = listing_of(self._folder)
        part = checkpoint_part(listing)
        if self._watch.news_in(part) and (between_saves or is_committed_by_tensorflow(part)):
            self._copy(listing)
