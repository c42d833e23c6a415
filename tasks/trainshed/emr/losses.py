"""What an attempt keeps of its lost clusters and steps, to tell bad luck from a run that gets nowhere."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainshed.errors import TrainshedError
from trainshed.runs.run import Run
from trainshed.store import Location


@dataclass(frozen=True)
class Losses:
    run: Run

    def _file(self, kind: str, name: str) -> Location:
        return self.run.attempt_folder / kind / name

    def _read(self, kind: str, name: str) -> str | None:
        file = self._file(kind, name)
        return file.read().decode() if file.is_file() else None

    def note_progress(self, name: str) -> None:
        """Notes where the run stands as a step is added to the cluster `name`."""
        self._file("began-at", name).write(str(self.run.saved_steps()).encode())

    def pass_on_progress(self, cluster_id: str, step_id: str) -> None:
        self._file("began-at", step_id).write((self._read("began-at", cluster_id) or "").encode())

    def give_up(self, name: str, cause: str) -> None:
        """Records why a cluster or step was given up. Else it looks like a user's termination, which ends a run."""
        self._file("given-up", name).write(cause.encode())

    def cause_of(self, name: str) -> str | None:
        """Returns why trainshed gave a cluster or a step up, or None if it did not."""
        return self._read("given-up", name)

    def note_no_capacity(self, subnet: str) -> None:
        self._file("no-capacity", subnet).write(b"")

    def subnets_without_capacity(self) -> list[str]:
        return (self.run.attempt_folder / "no-capacity").children()

    def check_limit(self, lost: Sequence[str], cause: str) -> None:
        """Raises if too many of the `lost` clusters or steps, given oldest first, have saved nothing in a row."""
        allowed, saved, in_a_row = self.run.target.profile.limits.replacements, self.run.saved_steps(), 0
        for name in reversed(lost):
            if (began_at := self._read("began-at", name)) and int(began_at) < saved:
                break
            in_a_row += 1
        if in_a_row > allowed or not allowed:
            count = f"That makes {in_a_row} losses without progress, and " if allowed else ""
            raise TrainshedError(
                f"{cause}\n{count}emr.limits.replacements is {allowed}. "
                f"Resume run {self.run.id} later, or with more emr.instance_types or emr.subnets."
            )
