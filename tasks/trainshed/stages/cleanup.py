"""Finds and removes what a store's kept runs do not need."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from trainshed.data.downloads import SOURCE, DownloadRecord, download_folder
from trainshed.data.files.discovery import file_name
from trainshed.data.shards.prepared import PREPARED_NAMES, Manifest
from trainshed.errors import InputError, LeaseError
from trainshed.runs.promotion import all_latest
from trainshed.runs.result import RESULT
from trainshed.runs.run import SCRATCH_NAMES, Attempt, Run, runs_in
from trainshed.runs.snapshots import SNAPSHOT_NAMES, Snapshots
from trainshed.runs.stage_results import PrepareResult
from trainshed.store import Location
from trainshed.store.lease import hold_lease, is_held
from trainshed.store.records import MANIFEST, Damaged, VersionedT, read_record

_DIGEST = "[0-9a-f]{32}"
_STORE_FOLDERS = {"runs", "prepared", "downloads", "encoders", "code", "latest", "nodes", "meetings", "receipts"}


@dataclass(frozen=True)
class Retention:
    """The rules for which runs to keep. A run is kept if either rule keeps it. Without rules, all are."""

    newest: int | None = None
    days: float | None = None

    def kept(self, runs: Sequence[Run]) -> list[Run]:
        """Returns the runs to keep. `runs` must come newest first."""
        now, seen, kept = datetime.now(UTC), dict.fromkeys((run.recipe.name for run in runs), 0), []
        for run in runs:
            seen[run.recipe.name] += 1
            rules = [] if self.newest is None else [seen[run.recipe.name] <= self.newest]
            age = now - datetime.fromisoformat(run.attempt.created)
            rules += [] if self.days is None else [age < timedelta(days=self.days)]
            kept += [run] if any(rules) or not rules else []
        return kept


@dataclass(frozen=True)
class Leftover:
    """Files in one folder that no kept run needs."""

    kind: Literal["snapshot", "prepared data", "downloads", "scratch"]
    folder: Location
    names: str
    """A regular expression for the children of `folder` that trainshed wrote. Any others stay."""
    run: Run | None = None

    @property
    def size(self) -> int:
        files = self.folder.walk()
        return sum(file.size for file in files if re.fullmatch(self.names, self.folder.relative(file).split("/")[0]))


@dataclass(frozen=True)
class Survey:
    """What a cleanup could remove, and the live runs and foreign files that it leaves alone."""

    leftovers: list[Leftover]
    live: list[Run]
    foreign: list[Location]
    """What lies in `prepared/` or `downloads/`, and cannot be shown to be trainshed's."""


def is_live(run: Run) -> bool:
    """Returns whether a run may still be in progress.

    Between two Airflow tasks nobody holds the lease, so a run without a result counts as live too.
    """
    return not (run.folder / RESULT).is_file() or is_held(run.folder)


def _runs(store: Location) -> list[Run]:
    runs, unreadable = runs_in(store)
    if unreadable:
        raise InputError(f"{unreadable[0]} Nothing is removed, since nobody knows what that run needs.")
    return runs


def _kept(store: Location, runs: Sequence[Run], retention: Retention) -> set[str]:
    return {run.id for run in retention.kept(runs)} | {latest.run_id for latest in all_latest(store)}


def _needed_data(store: Location, retention: Retention) -> set[str]:
    runs = _runs(store)
    kept = _kept(store, runs, retention)
    needed = set()
    for run in runs:
        if run.id in kept or is_live(run):
            needed.add(run.attempt.fingerprint)
            if used := run.find_result(PrepareResult):
                needed.add(Location(used.prepared).name)
    return needed


def _spare_snapshots(owner: Location, kept: bool) -> Iterator[Location]:
    snapshots = Snapshots(owner)
    newest = snapshots.newest_verified() if kept else None
    needed = (newest.step, newest.early_stopping.best_step) if newest else ()
    # A kept run with no verified snapshot is left as it is, for whoever wants to rescue it.
    return (snapshots.folder(step) for step in snapshots.steps() if step not in needed and (newest or not kept))


def _record_if_ours(file: Location, kind: type[VersionedT]) -> VersionedT | None:
    try:
        return read_record(file, kind)
    except (Damaged, InputError):
        return None


def _own_prepared(store: Location, attempts: Sequence[Attempt]) -> list[Leftover]:
    """Returns the folders that are named by a fingerprint, and that a run planned or that hold our manifest."""
    planned = {attempt.fingerprint for attempt in attempts}
    return [
        Leftover("prepared data", folder, PREPARED_NAMES)
        for folder in (store / "prepared").matching(_DIGEST)
        if folder.name in planned or _record_if_ours(folder / MANIFEST, Manifest)
    ]


def _own_downloads(store: Location, attempts: Sequence[Attempt]) -> list[Leftover]:
    """Returns the folders that are named by the digest of a run's input, or of the source that they record."""
    present = (store / "downloads").matching(_DIGEST)
    files = [file for attempt in attempts for listed in attempt.inputs.values() for file in listed]
    files += [source.file for folder in present if (source := _record_if_ours(folder / SOURCE, DownloadRecord))]
    names = {download_folder(store, file): file_name(file.uri) for file in files}
    return [
        Leftover("downloads", folder, f"{re.escape(SOURCE)}|{re.escape(names[folder])}")
        for folder in present
        if folder in names
    ]


def survey(store: Location, retention: Retention) -> Survey:
    """Lists what could go, and changes nothing. Refuses a folder that is no store."""
    runs = _runs(store)
    attempts = [attempt for run in runs for attempt in run.attempts()]
    prepared, downloads = _own_prepared(store, attempts), _own_downloads(store, attempts)
    own = {leftover.folder for leftover in (*prepared, *downloads)}
    foreign = [path for name in ("prepared", "downloads") for path in (store / name).matching(".+") if path not in own]
    if not (runs or own) and (foreign or set(store.children()) - _STORE_FOLDERS):
        raise InputError(
            f"{store} is not a store: it holds no runs and no prepared data. Nothing is removed. "
            "Give --store the folder that `trainshed run` wrote to."
        )
    live, kept = [run for run in runs if is_live(run)], _kept(store, runs, retention)
    found = []
    for run in (run for run in runs if run not in live):
        for owner in (run.folder, *run.trial_folders()):
            spare = _spare_snapshots(owner, run.id in kept)
            found += [Leftover("snapshot", folder, SNAPSHOT_NAMES, run) for folder in spare]
        found.append(Leftover("scratch", run.scratch, SCRATCH_NAMES, run))
    needed = _needed_data(store, retention)
    found += [leftover for leftover in prepared if leftover.folder.name not in needed]
    found += [] if live else downloads
    return Survey([leftover for leftover in found if leftover.folder.matching(leftover.names)], live, foreign)


def remove(store: Location, retention: Retention, leftovers: Sequence[Leftover]) -> list[Leftover]:
    """Removes leftovers, and returns those that it removed.

    A run may have started since they were listed, so each is checked again.
    """
    removed = []
    for run in {leftover.run.id: leftover.run for leftover in leftovers if leftover.run}.values():
        own = [leftover for leftover in leftovers if leftover.run == run]
        with suppress(LeaseError):
            if not is_live(run):
                with hold_lease(run.folder):
                    if Run.open(run.folder).attempt.number == run.attempt.number:
                        for leftover in own:
                            if leftover.kind == "snapshot":
                                (leftover.folder / MANIFEST).delete()
                            leftover.folder.delete_matching(leftover.names)
                        removed += own
    for leftover in leftovers:
        if leftover.kind == "downloads" and not any(map(is_live, _runs(store))):
            leftover.folder.delete_matching(leftover.names)
            removed.append(leftover)
        elif leftover.kind == "prepared data" and _delete_if_unneeded(
            leftover.folder, lambda: _needed_data(store, retention)
        ):
            removed.append(leftover)
    return removed


def _delete_if_unneeded(folder: Location, needed: Callable[[], set[str]]) -> bool:
    """Deletes prepared data unless a run needs it, and returns whether it did.

    A run records its data's fingerprint before it looks for the data. So either the second check here sees that run, or
    the run finds no manifest and prepares the data again.
    """
    if folder.name in needed():
        return False
    manifest = (folder / MANIFEST).read() if (folder / MANIFEST).is_file() else None
    (folder / MANIFEST).delete()
    if folder.name not in needed():
        folder.delete_matching(PREPARED_NAMES)
        return True
    if manifest:
        (folder / MANIFEST).write(manifest)
    return False
