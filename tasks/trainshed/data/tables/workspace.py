"""Where a table is prepared. The steps need only a parallel `map`, so they run on Spark or, on a sample, without."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainshed.data.plan import DataPlan
from trainshed.data.shards.placement import SHARD_BYTES
from trainshed.errors import InputError
from trainshed.store import Location


class Undecided(InputError):
    """The rows at hand leave something open that more rows might settle."""


@dataclass(frozen=True)
class Workspace:
    """A plan, with the means to carry it out. It cannot be sent to a task, so no task may refer to it."""

    plan: DataPlan
    map: Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
    scratch: Location
    task_scratch: Callable[[], Path]
    piece_bytes: int

    @classmethod
    def here(cls, plan: DataPlan, scratch: Path) -> "Workspace":
        """Returns a workspace that runs each task in this process."""
        return cls(
            plan, lambda task, items: list(map(task, items)), Location(str(scratch)), lambda: scratch, SHARD_BYTES
        )
