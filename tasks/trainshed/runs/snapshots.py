"""A run's snapshots in the store: committing one, finding the newest verified one, and retention."""

import logging
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.store.records import MANIFEST, Damaged, Record, StoredFile, Versioned, read_record, verify, write_record

SNAPSHOT_NAMES = r"manifest\.json|state-[0-9a-f]{8}\.(npz|tar)"
"""The files that a snapshot consists of."""

log = logging.getLogger(__name__)


class EarlyStoppingState(Record):
    """The validation history that early stopping and `lr_schedule.on_rise` need."""

    best_step: int | None = None
    best_cost: float | None = None
    """The best value of `train.monitor`, negated if higher is better."""
    validations_since_best: int = 0
    last_loss: float | None = None
    rate_factor: float = 1.0

    def after(self, step: int, cost: float) -> "EarlyStoppingState":
        if self.best_cost is None or cost < self.best_cost:
            return self.model_copy(update={"best_step": step, "best_cost": cost, "validations_since_best": 0})
        return self.model_copy(update={"validations_since_best": self.validations_since_best + 1})

    def lowered_on_rise(self, loss: float, factor: float) -> "EarlyStoppingState":
        rose = self.last_loss is not None and loss > self.last_loss
        return self.model_copy(update={"last_loss": loss, "rate_factor": self.rate_factor * (factor if rose else 1)})

    def exhausts(self, patience: int | None) -> bool:
        return patience is not None and self.validations_since_best >= patience


Compilation = Literal["none", "whole", "parts"]
"""How much of the forward and backward pass XLA compiles at a time."""


class MeasuredCompilation(Record):
    """The way that `train.jit: auto` found fastest. It holds for as many workers on as many hosts."""

    way: Compilation
    workers: int
    hosts: int


class Progress(Record):
    """What a snapshot records beside its arrays."""

    step: int
    workers: int
    data: str
    """The fingerprint of the prepared data."""
    layers: list[dict[str, Any]]
    early_stopping: EarlyStoppingState = EarlyStoppingState()
    samples_per_second: float | None = None
    sync_every: int | None = None
    streams: int | None = None
    """The `RecordOrder.streams` that the run began with."""
    compilation: MeasuredCompilation | None = None


class Snapshot(Progress, Versioned):
    """A snapshot's manifest: the training progress, and the files that hold the arrays."""

    format: int = 3
    state: StoredFile
    pieces: list[StoredFile] = Field(default_factory=list)
    """What comes before `state`, if the arrays are too large for one file."""
    by_rank: list[StoredFile] = Field(default_factory=list)
    """Each worker's own optimizer state, after local steps."""

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        """Renames the keys of formats 1 and 2. `load_arrays` upgrades their arrays."""
        match stored:
            case {"standing": {"best_loss": cost, **state}, **rest}:
                return rest | {"early_stopping": state | {"best_cost": cost}}
        return stored

    @property
    def files(self) -> list[StoredFile]:
        return [*self.pieces, self.state, *self.by_rank]


def state_name(token: str, suffix: str = ".npz") -> str:
    return f"state-{token}{suffix}"


def steps_to_remove(steps: Iterable[int], newest: int, best: int | None, keep: int) -> list[int]:
    """Returns the steps of the snapshots that retention removes.

    `newest` is verified. Later steps are damaged leftovers, which must not push it out.
    """
    earlier = sorted(step for step in steps if step < newest)
    return [step for step in earlier[: max(0, len(earlier) - keep + 1)] if step != best]


@dataclass(frozen=True)
class Snapshots:
    """Reads, commits and prunes the snapshots of one run."""

    run_folder: Location

    def folder(self, step: int) -> Location:
        return self.run_folder / "snapshots" / f"{step:09d}"

    def steps(self) -> list[int]:
        """Returns the steps of all snapshots in ascending order, including incomplete ones."""
        return [int(folder.name) for folder in (self.run_folder / "snapshots").matching(r"[0-9]{9}")]

    def committed_steps(self) -> list[int]:
        return [step for step in self.steps() if (self.folder(step) / MANIFEST).is_file()]

    def read(self, step: int) -> Snapshot:
        snapshot = read_record(self.folder(step) / MANIFEST, Snapshot)
        if snapshot is None:
            raise Damaged(f"{self.folder(step)} has no manifest, so its upload never finished")
        if snapshot.step != step:
            raise Damaged(f"{self.folder(step)} holds the manifest of step {snapshot.step}")
        return snapshot

    def verified(self, step: int) -> Snapshot | None:
        try:
            snapshot = self.read(step)
            for file in snapshot.files:
                verify(self.folder(step) / file.name, file)
        except Damaged as error:
            log.warning("Skipping the snapshot of step %d: %s.", step, error)
            return None
        return snapshot

    def newest_verified(self) -> Snapshot | None:
        return next(filter(None, map(self.verified, reversed(self.steps()))), None)

    def newest_step(self) -> int | None:
        newest = self.newest_verified()
        return newest.step if newest else None

    def fetch(self, snapshot: Snapshot, scratch: Path, file: StoredFile | None = None) -> Path:
        file = file or snapshot.state
        path = (self.folder(snapshot.step) / file.name).local_copy(scratch)
        verify(Location(str(path)), file)
        return path

    def upload(self, step: int, file: Path, lease: Lease, suffix: str = ".npz") -> StoredFile:
        # A name of its own, so that a writer who has lost the lease cannot overwrite its successor's file.
        name = state_name(secrets.token_hex(4), suffix)
        stored = StoredFile(name=name, size=file.stat().st_size, sha256=Location(str(file)).sha256())
        lease.check()
        (self.folder(step) / name).upload(file)
        return stored

    def commit(
        self,
        progress: Progress,
        state: Path,
        lease: Lease,
        suffix: str = ".npz",
        pieces: Sequence[Path] = (),
        by_rank: Sequence[StoredFile] = (),
    ) -> Snapshot:
        """Uploads a snapshot's files, then its manifest. The workers have uploaded those of `by_rank` themselves."""
        folder = self.folder(progress.step)
        *earlier, last = (self.upload(progress.step, file, lease, suffix) for file in (*pieces, state))
        snapshot = Snapshot(**dict(progress), state=last, pieces=earlier, by_rank=list(by_rank))
        lease.check()
        write_record(folder / MANIFEST, snapshot)
        for leftover in folder.matching(SNAPSHOT_NAMES):
            if leftover.name not in (MANIFEST, *(file.name for file in snapshot.files)):
                leftover.delete()
        return snapshot

    def prune(self, newest: Snapshot, keep: int) -> None:
        committed = self.committed_steps()
        incomplete = [step for step in self.steps() if step < newest.step and step not in committed]
        for step in incomplete + steps_to_remove(committed, newest.step, newest.early_stopping.best_step, keep):
            (self.folder(step) / MANIFEST).delete()
            self.folder(step).delete_matching(SNAPSHOT_NAMES)
