"""Where a table is prepared. The steps need only a parallel `map`, so they run on Spark or, on a sample, without."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainshed.config.recipe import Recipe
from trainshed.errors import InputError
from trainshed.store import Location


class Undecided(InputError):
    """The rows at hand leave something open that more rows might settle."""


@dataclass(frozen=True)
class Workspace:
    """A function given to `map` must not refer to this object, which cannot be sent to a task."""

    recipe: Recipe
    map: Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
    scratch: Location
    task_scratch: Callable[[], Path]
    piece_bytes: int
